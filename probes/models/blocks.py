"""Reading and editing the layers of any loaded transformers model, with or without a head.

Layer 0 is the input of the first block and layer k the output of block k, before any final norm.
With a site, layer k is instead the output of the module of that name within block k.
`hidden_states` is not used, because families number and norm it in different ways.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from probes.core.errors import ProbesError

View = Callable[[Tensor], Tensor]

# No layer's vectors pass through these, and many checkpoints lack them.
UNUSED_WEIGHTS = ("pooler.", "masked_spec_embed")


@dataclass(frozen=True)
class Site:
    """Where one layer's states pass."""

    stack: nn.Module  # called once in each forward pass
    module: nn.Module
    view: View = lambda states: states  # of the module's own layout, as (batch, tokens, width)
    is_input: bool = False
    turn: int = 0  # which of a shared module's calls in that pass


@contextmanager
def hooked(
    blocks: Sequence[Site], layer: int, function: Callable[[Tensor], Tensor | None]
) -> Iterator[None]:
    """Call `function` on a layer's states, (batch, tokens, width), in every forward pass.

    If it returns states, the model goes on with those. Models that pad their own input, such as
    Longformer, show that padding after the last token.

        with hooked(find_blocks(model), 7, lambda states: states - states @ projection):
            logits = model(**inputs).logits
    """
    site, calls = blocks[layer], 0

    def restart(*_: Any) -> None:
        nonlocal calls
        calls = 0

    def visit(value: Any) -> Any:
        nonlocal calls
        calls += 1
        if calls != site.turn + 1:
            return value
        states = _states_in(value)
        if (replacement := function(site.view(states))) is None:
            return value
        edited = states.clone()
        site.view(edited).copy_(replacement)
        return _swapped(value, states, edited)

    with (
        site.stack.register_forward_pre_hook(restart, prepend=True),
        site.module.register_forward_pre_hook(lambda _, *given: visit(given), with_kwargs=True)
        if site.is_input
        else site.module.register_forward_hook(lambda _, args, output: visit(output)),
    ):
        yield


def _states_in(value: Any) -> Any:
    """Among a block's arguments or results, the one called hidden_states, or else the first."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, dict):
        return value.get("hidden_states", next(iter(value.values())))
    if hasattr(value, "hidden_states"):
        return value.hidden_states
    return _states_in(next(part for part in value if len(part)))


def _swapped(value: Any, old: Tensor, new: Tensor) -> Any:
    if isinstance(value, dict):
        return {key: new if part is old else part for key, part in value.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(_swapped(part, old, new) for part in value)
    return new if value is old else value


def find_blocks(model: nn.Module, site: str = "block") -> list[Site]:
    """The site of each layer, from 0. Of an encoder-decoder, these are the encoder's.

    `site` is "block", or the name of a module within each block, such as "mlp". Layer 0 is the
    input of the first block in either case.
    """
    stack, config = _stack_of(model)
    family, depth = config.model_type, config.num_hidden_layers
    if family in ("xlm", "flaubert", "squeezebert"):
        _check_site(site, [], family)
    if family in ("xlm", "flaubert"):  # a block's parts lie in four lists
        return [Site(stack, norm) for norm in (stack.layer_norm_emb, *stack.layer_norm2)]
    if family == "squeezebert":  # its blocks are run without their hooks
        ends = [Site(stack, block.output, lambda s: s.mT) for block in stack.encoder.layers]
        return [Site(stack, stack.encoder, is_input=True), *ends]
    if family == "albert":
        groups = stack.encoder.albert_layer_groups
        blocks = [groups[index * len(groups) // depth] for index in range(depth)]
    elif family == "hrm_text":
        cycle = [*stack.L_module.layers] * config.L_cycles + [*stack.H_module.layers]
        blocks = cycle * config.H_cycles
    elif family == "funnel":
        stages = zip(stack.encoder.blocks, config.block_repeats, strict=True)
        blocks = [block for stage, times in stages for block in stage for _ in range(times)]
    else:
        blocks = list(block_list(model) or ())
    if not blocks:
        raise ProbesError(
            f"{type(stack).__name__} has no single stack of {depth} blocks to read. "
            "Choose another model, or bring its vectors in with model=hdf5."
        )
    views: dict[str, View] = {
        "xlnet": lambda states: states.transpose(0, 1),
        "fsmt": lambda states: states.transpose(0, 1),
        "cpmant": lambda states: states[:, config.prompt_length :],
        "gemma3n_text": lambda states: states[config.altup_active_idx],  # what attention reads
    }
    view = views.get(family, lambda states: states)
    sites = [Site(stack, b, view, turn=blocks[:k].count(b)) for k, b in enumerate(blocks)]
    if site != "block":
        _check_site(site, blocks, family)
        inner = [block.get_submodule(site) for block in blocks]  # blocks may share one
        sites = [Site(stack, m, view, turn=inner[:k].count(m)) for k, m in enumerate(inner)]
    elif family == "deberta-v2" and stack.encoder.conv is not None:  # it ends the first block
        sites[0] = Site(stack, stack.encoder.conv)
    return [Site(stack, blocks[0], view, is_input=True), *sites]


def _check_site(site: str, blocks: Sequence[nn.Module], family: str) -> None:
    inner = [
        [
            name
            for name, module in block.named_modules(remove_duplicate=False)
            if name and not isinstance(module, nn.ModuleList | nn.ModuleDict | nn.Dropout)
        ]
        for block in blocks
    ]
    shared = [name for names in inner[:1] for name in names if all(name in n for n in inner)]
    if site not in ("block", *shared):
        # The numbered experts of a mixture would fill the screen.
        listed = ["block", *(name for name in shared if not re.search(r"experts\.", name))]
        raise ProbesError(
            f"model.site={site} is not a module of every {family} block. "
            f"Choose from: {', '.join(listed)}."
        )


def block_list(model: nn.Module) -> nn.ModuleList | None:
    """The one list that has a module for each layer, if there is one."""
    stack, config = _stack_of(model)
    lists = lists_of(stack, config.num_hidden_layers)
    own = [lists[name] for name in lists if not re.search("audio|image|vision", name)]
    return own[0] if len(own) == 1 else None


def lists_of(model: nn.Module, length: int) -> dict[str, nn.ModuleList]:
    """The outermost lists of `length` modules, by name, but for those of convolutions."""
    found: dict[str, nn.ModuleList] = {}
    for name, module in model.named_modules():
        inside = any(name.startswith(f"{outer}.") for outer in found)
        if isinstance(module, nn.ModuleList) and len(module) == length and not inside:
            found[name] = module
    return {name: module for name, module in found.items() if "conv" not in name}


def is_encoder(config: Any) -> bool:
    """Whether it is an encoder-decoder, or the encoder of one saved alone."""
    alone = any(name.endswith("EncoderModel") for name in config.architectures or ())
    return bool(config.is_encoder_decoder or alone)


def stack_config(config: Any) -> Any:
    """The part of a model's config that describes the blocks that are read."""
    if is_encoder(config) and "encoder" in config.sub_configs:
        return config.encoder.get_text_config()
    return config if config.is_encoder_decoder else config.get_text_config()


def reader_of(model: Any) -> Any:
    """The part of a model that can be run on text alone, or on audio alone."""
    if is_encoder(model.config):
        return model.get_encoder()
    return getattr(model, "text_model", model) if hasattr(model, "get_text_features") else model


def _stack_of(model: Any) -> tuple[Any, Any]:
    """The module that runs the blocks, without adapter, head or other towers, and its config."""
    model = model.get_base_model() if hasattr(model, "get_base_model") else model
    config, reader = stack_config(model.config), reader_of(model)
    towers = (part for part in reader.modules() if type(getattr(part, "config", 0)) is type(config))
    stack = next(towers, reader)
    return getattr(stack, "base_model", stack), config
