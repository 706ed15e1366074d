"""`Network.run` and `editing`, against plain passes of transformers on tiny models."""

import copy
from functools import cache

import pytest
import torch
from torch import nn
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForMaskedLM

from probes.core.errors import ProbesError
from probes.models.edits import Edit, editing
from probes.models.network import Network, Start
from probes.models.sites import Site
from tests.support import tiny_tokenizer
from tests.support.families import DEPTH, WIDTH, save_family

MASKED = ["bert", "roberta", "xlm-roberta", "distilbert", "electra", "albert", "deberta-v2"]
MASKED += ["longformer", "xlm"]
CAUSAL = ["gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3", "opt", "mixtral"]
CAUSAL += ["gemma3n_text", "mamba", "falcon_mamba", "rwkv", "xlnet"]
ENCODERS = ["t5", "t5gemma", "clip", "fsmt"]
FAMILIES = MASKED + CAUSAL + ENCODERS
WITHOUT_HEADS = ["mamba", "falcon_mamba", "rwkv", "xlnet", "xlm"]
BASE = {"input_ids": torch.tensor([[2, 40, 41, 42, 43, 3], [2, 50, 51, 52, 53, 3]])}
SOURCE = {"input_ids": torch.tensor([[2, 60, 41, 62, 43, 3], [2, 70, 71, 52, 73, 3]])}
LAST = Site(DEPTH)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    tokenizer = tiny_tokenizer()

    @cache
    def make(family):
        auto = AutoModelForMaskedLM if family in MASKED else AutoModelForCausalLM
        auto = AutoModel if family in ENCODERS else auto
        folder = save_family(tmp_path_factory.mktemp("model"), family)
        model = auto.from_config(AutoConfig.from_pretrained(folder))
        model.config.use_cache = False
        return Network.of(model.eval(), tokenizer)

    return make


def result(network, edits=(), **options):
    """The logits, or the last layer of a model that has none."""
    if network.head:
        return network.run(BASE, edits, logits=True, **options).logits
    return network.run(BASE, edits, [LAST], **options).vectors[LAST]


def taken_from_source(network, sites):
    vectors = network.run(SOURCE, reads=sites).vectors
    return [
        Edit(site, lambda states, site=site: vectors[site][:, : states.shape[1]]) for site in sites
    ]


@pytest.mark.parametrize("family", FAMILIES)
def test_an_edit_that_changes_nothing_gives_the_intact_logits(network, family):
    network = network(family)
    sites = [Site(layer) for layer in range(DEPTH + 1)]
    if family not in WITHOUT_HEADS:
        sites += [Site(2, "attention"), Site(2, "mlp"), Site(3, "heads"), Site(3, "heads", 1)]
    intact = result(network)
    assert result(network, [Edit(site, torch.clone) for site in sites]).equal(intact)
    if network.head:
        assert network.model(**BASE).logits.equal(intact)
    for site in sites:
        assert not torch.allclose(result(network, taken_from_source(network, [site])), intact), site


@pytest.mark.parametrize("family", FAMILIES)
def test_starting_from_stored_vectors_equals_a_whole_pass(network, family):
    network = network(family)
    for layer in range(DEPTH + 1):
        start = Start(layer, network.run(BASE, reads=[Site(layer)]).vectors[Site(layer)])
        edit = Edit(Site(min(layer + 1, DEPTH)), lambda states: states.flip(1))
        assert result(network, start=start).equal(result(network))
        assert result(network, [edit], start=start).equal(result(network, [edit]))
    assert not any("forward" in vars(module) for module in network.model.modules())


@pytest.mark.parametrize("family", ["bert", "gpt2", "gpt_neox", "llama", "opt", "mamba"])
def test_the_blocks_below_a_start_are_not_run(network, family):
    network, ran = network(family), []
    start = Start(2, network.run(BASE, reads=[Site(2)]).vectors[Site(2)])
    assert network.can_skip_to(2)
    inner = [next(block.children()) for block in network.layers.blocks]
    hooks = [part.register_forward_hook(lambda module, *_: ran.append(module)) for part in inner]
    result(network, start=start)
    for hook in hooks:
        hook.remove()
    assert ran == inner[2:]
    with pytest.raises(ProbesError, match=r"does not reach layer 2 \(mlp\)"):
        network.run(BASE, reads=[Site(2, "mlp")], start=start)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name not in WITHOUT_HEADS])
def test_all_heads_together_equal_the_attention(network, family):
    network = network(family)
    heads = [Site(2, "heads", head) for head in range(network.layers.heads(2))]
    together = result(network, taken_from_source(network, heads))
    attention = result(network, taken_from_source(network, [Site(2, "attention")]))
    torch.testing.assert_close(together, attention)
    assert not torch.allclose(result(network, taken_from_source(network, heads[:1])), together)


@pytest.mark.parametrize("family", WITHOUT_HEADS)
def test_a_family_whose_heads_cannot_be_told_apart_is_refused_by_name(network, family):
    with pytest.raises(ProbesError, match=f"{family} model has no attention heads"):
        network(family).run(BASE, reads=[Site(1, "heads", 0)])


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "llama", "opt"])
def test_a_block_is_its_input_plus_its_attention_and_its_mlp(network, family):
    sites = [Site(1), Site(2, "attention"), Site(2, "mlp"), Site(2)]
    *parts, block = map(network(family).run(BASE, reads=sites).vectors.get, sites)
    torch.testing.assert_close(sum(parts), block)


def test_one_head_is_its_own_values_whatever_its_size(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(save_family(tmp_path, "qwen3", head_dim=24))
    edit = Edit(Site(2, "heads", 1), torch.zeros_like)
    found = result(Network.of(model, tiny_tokenizer()), [edit])
    model.model.layers[1].self_attn.v_proj.weight.data[24:] = 0
    torch.testing.assert_close(found, model(**BASE).logits)


def test_several_edits_act_on_their_own_tokens_in_order(network):
    network = network("gpt2")
    third = torch.arange(6) == 2
    edits = [
        Edit(Site(3, "mlp"), torch.zeros_like, lambda ids: ids == 52),
        Edit(Site(1), lambda states: states + 1, third),
        Edit(Site(1), lambda states: states * 2, third),
    ]

    def first(_, args, output):
        output[:, 2] = 2 * (output[:, 2] + 1)

    def second(_, args, output):
        output[1, 3] = 0

    blocks = network.model.transformer.h
    with blocks[0].register_forward_hook(first), blocks[2].mlp.register_forward_hook(second):
        wanted = network.model(**BASE).logits
    assert result(network, edits).equal(wanted)
    with editing(network.model, edits):
        assert network.model(**BASE).logits.equal(wanted)
    places = torch.tensor([[0, 4], [1, 3]])
    found = network.run(BASE, edits, logits=places).logits
    torch.testing.assert_close(found, wanted[[0, 1], [4, 3]])


def test_mistakes_in_an_edit_are_named(network):
    network = network("gpt2")
    with pytest.raises(ProbesError, match="one vector for each token"):
        result(network, [Edit(Site(1), lambda states: states[0])])
    with pytest.raises(ProbesError, match="boolean mask"):
        result(network, [Edit(Site(1), torch.clone, torch.tensor([1, 2]))])
    with pytest.raises(ZeroDivisionError):
        result(network, [Edit(Site(1), lambda states: 1 / 0)])
    with pytest.raises(ProbesError, match="from 0 to 4"):
        result(network, [Edit(Site(5), torch.clone)])
    with pytest.raises(ProbesError, match="from 0 to 1"):
        result(network, [Edit(Site(1, "heads", 2), torch.clone)])
    with pytest.raises(ProbesError, match="Choose a layer from 1"):
        Site(0, "mlp")


class Shift(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.step = nn.Parameter(torch.zeros(width))

    def forward(self, states):
        return states + self.step


@pytest.mark.parametrize("family", ["bert", "gpt2", "llama"])
@pytest.mark.parametrize("site", [Site(1), Site(2, "mlp"), Site(2, "heads", 1)], ids=str)
def test_gradients_match_finite_differences_and_leave_the_model_alone(network, family, site):
    model = copy.deepcopy(network(family).model).train()
    network = Network.of(model, tiny_tokenizer())
    shift = Shift(WIDTH if site.head is None else 16)
    start = Start(1, network.run(BASE, reads=[Site(1)]).vectors[Site(1)])

    def run(**options):
        return network.run(BASE, [Edit(site, shift)], [site], logits=True, start=start, **options)

    with torch.inference_mode():  # the caller's own mode does not matter
        assert not run().logits.requires_grad
    output = run(gradients=True)
    output.vectors[site].retain_grad()
    output.logits[:, -1, 7].sum().backward()
    gradient = shift.step.grad
    torch.testing.assert_close(output.vectors[site].grad.sum((0, 1)), gradient)
    scores = []
    for sign in (1, -1):
        shift.step.data = sign * 1e-3 * gradient / gradient.norm()
        scores.append(run().logits[:, -1, 7].sum().item())
    assert (scores[0] - scores[1]) / 2e-3 == pytest.approx(gradient.norm().item(), rel=0.02)
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())
    assert all(module.training for module in model.modules())
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


@pytest.mark.parametrize("family", ["llama", "opt"])
def test_a_callers_hidden_states_show_nested_edits_in_order(network, family):
    model = copy.deepcopy(network(family).model)
    intact = model(**BASE, output_hidden_states=True).hidden_states[2]
    words = lambda ids: ids > 3  # noqa: E731
    with (
        editing(model, [Edit(Site(2), lambda states: states + 1, words)]),
        editing(model, [Edit(Site(2), lambda states: states * 2, words)]),
    ):
        for _ in range(2):
            edited = model(**BASE, output_hidden_states=True).hidden_states[2]
            assert edited[:, 1:-1].equal(2 * (intact[:, 1:-1] + 1))
            assert edited[:, 0].equal(intact[:, 0])


def test_a_compiled_model_is_edited(network):
    model = copy.deepcopy(network("llama").model)
    edits = [Edit(Site(2), torch.neg)]
    wanted = result(network("llama"), edits)
    compiled = torch.compile(model, backend="eager")
    compiled(**BASE)
    with editing(compiled, edits):
        assert compiled(**BASE).logits.equal(wanted)
    assert result(Network.of(compiled, tiny_tokenizer()), edits).equal(wanted)


@pytest.mark.parametrize("reentrant", [True, False])
def test_gradient_checkpointing_gives_right_gradients_or_is_refused(network, reentrant):
    model = copy.deepcopy(network("llama").model).train()

    def gradient(site):
        model.zero_grad()
        with editing(model, [Edit(site, torch.neg)]):
            loss = model(**BASE, labels=BASE["input_ids"]).loss
        loss.backward()
        return model.get_input_embeddings().weight.grad.clone()

    wanted = gradient(Site(2))
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    torch.testing.assert_close(gradient(Site(2)), wanted)
    with pytest.raises(ProbesError, match="gradient_checkpointing_disable"):
        gradient(Site(2, "mlp"))
