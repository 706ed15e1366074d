"""Each token's surprisal under a causal or masked LM, intact and under several edits at once."""

import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from probes.core.errors import ProbesError
from probes.data.sentence import Sentence
from probes.models.blocks import block_list, hooked
from probes.models.edits import Edit, edit_where, frame_tokens
from probes.models.loaded import Loaded
from probes.models.network import Network, is_out_of_memory
from probes.models.text import TextEncoder

# These know a token's place only by its position id and its attention mask, so many sentences can
# be read as one tree, in which a common prefix is run once.
TREE_FAMILIES = ("gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3")
_TREE_TOKENS = 128


@dataclass(frozen=True)
class Tokens:
    """A text without its start and end tokens."""

    ids: tuple[int, ...]
    words: tuple[int, ...]  # equal for the pieces of one word
    regions: tuple[int, ...]
    wanted: tuple[int, ...]  # the tokens to score


@dataclass(frozen=True)
class Donor:
    """The text whose vectors another takes in a swap."""

    tokens: Tokens  # its wanted tokens match the other's, one for one
    links: Sequence[tuple[int, int]]  # a token of the other, and the token here that it takes


@dataclass
class _Row:
    ids: list[int]
    # The position whose logits are read, the token that they score, its text and its place there.
    reads: list[tuple[int, int, int, int]] = field(default_factory=list)
    paths: list[list[int]] = field(default_factory=list)  # in a tree, each text's positions
    donor: list[int] = field(default_factory=list)
    links: Sequence[tuple[int, int]] = ()


class LanguageModel:
    """Masked models give pseudo-log-likelihood, with a word's later pieces masked too."""

    def __init__(self, encoder: TextEncoder) -> None:
        self.encoder, self.aligner, self.counts = encoder, encoder.aligner, Counter[str]()
        self.masked = self.network.head == "masked"
        if self.masked and self.aligner.tokenizer.mask_token_id is None:
            raise ProbesError(f"The tokenizer of {encoder.name} has no mask_token. Give it one.")
        self._frame = torch.tensor(frame_tokens(self.aligner), dtype=torch.long)
        self._can_replay: bool | None = None
        self._check_head()

    @property
    def network(self) -> Network:
        try:
            return self.encoder.network(head=True)
        except ProbesError as error:
            if "would be random" not in str(error):
                raise
            raise self._untrained(str(error).partition(". Check")[0]) from None

    def _untrained(self, cause: str) -> ProbesError:
        return ProbesError(
            f"This model has no trained LM head: {cause}. Use a probe on a checkpoint that was "
            "saved with its head, such as gpt2 or bert-base."
        )

    def _check_head(self) -> None:
        model = self.network.model
        saved_as = " ".join(model.config.architectures or ())
        if saved_as and not re.search("LM|PreTraining|Generation", saved_as):
            # transformers gives a caller's model a fresh head, and only warns of it.
            body = set(map(id, self.network.blocks[0].stack.parameters()))
            fresh = any(w.ndim > 1 and id(w) not in body for w in model.parameters())
            if fresh and isinstance(self.encoder.checkpoint, Loaded):
                raise self._untrained(f"it was loaded from a {saved_as}")
        if not self.masked:
            ids = self.encoder.sample()["input_ids"][0, :6].tolist()
            rows = [_Row([*ids[:3], last], [(2, ids[3], 0, 0)]) for last in ids[3:5]]
            first, *others = (self._run([row], [None], 0, None)[0] for row in rows)
            if not all(np.allclose(first, other, rtol=0.02) for other in others):
                raise ProbesError(
                    f"{self.encoder.name} looks at later tokens, so its outputs are not the "
                    "probabilities of next words. Use a causal or a masked model."
                )

    def tokenize(self, regions: Sequence[str], wanted: Collection[int] | None = None) -> Tokens:
        """The regions that are not empty, joined by spaces. A space goes with what follows it."""
        tokenizer, text = self.aligner.tokenizer, " ".join(filter(None, regions))
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        if tokenizer.is_fast:
            found = tokenizer(text, return_offsets_mapping=True, **options)
            ids, words = found["input_ids"], found.word_ids()
            lasts = [max(start, end - 1) for start, end in found["offset_mapping"]]
        else:  # it has no offsets, so each word ends where the tokens of the text so far do
            ends = [word.end() for word in re.finditer(r"\w+|\S", text)]
            sizes = [len(tokenizer(text[:end], **options)["input_ids"]) for end in ends[:-1]]
            ids = tokenizer(text, **options)["input_ids"]
            words = [bisect_right(sizes, index) for index in range(len(ids))]
            lasts = [ends[word] - 1 for word in words]
        bounds = [end - 1 for end in accumulate(len(r) + bool(r) for r in regions)]
        homes = [bisect_right(bounds, last) for last in lasts]
        if tokenizer.unk_token_id in ids:
            self.counts["texts_with_unknown_tokens"] += 1
        return self._tokens(ids, words, homes, wanted)

    def tokenize_words(self, sentences: Sequence[Sentence]) -> list[Tokens]:
        """A corpus's sentences, in the tokens from which the probe's vectors come."""
        found = []
        for each in self.aligner.align(sentences, Counter()):
            words = [bisect_right(each.ends, index) for index in range(len(each.ids))]
            found.append(self._tokens(each.ids, words, [0] * len(words), None))
        return found

    def _tokens(
        self, ids: list[int], words: list[int], regions: list[int], wanted: Collection[int] | None
    ) -> Tokens:
        first = 0 if self.masked or self.aligner.prefix else 1  # nothing predicts a first token
        scored = (i for i in range(first, len(ids)) if wanted is None or regions[i] in wanted)
        return Tokens(tuple(ids), tuple(words), tuple(regions), tuple(scored))

    def bits(
        self,
        texts: Sequence[Tokens],
        edits: Sequence[Edit | None] = (None,),
        layer: int = 0,
        goal: Tensor | Sequence[Donor] | None = None,
    ) -> list[np.ndarray]:
        """-log2 p of each text's wanted tokens and 0 for the rest, (edits, tokens). None is intact.

        Edits move `layer` towards `goal`: one vector for all words, or a donor for each text.
        """
        donors = goal if isinstance(goal, Sequence) else None
        mean = None if isinstance(goal, Sequence) else goal
        if donors is None and len(distinct := list(dict.fromkeys(texts))) < len(texts):
            # Scored once, equal texts tie exactly.
            known = dict(zip(distinct, self.bits(distinct, edits, layer, goal), strict=True))
            return [known[text] for text in texts]
        found = [np.zeros((len(edits), len(text.ids))) for text in texts]
        for batch in self._batches(texts, donors):
            values = self._run_within_memory(batch, edits, layer, mean)
            reads = (read for row in batch for read in row.reads)
            for (*_, text, token), column in zip(reads, values.T, strict=True):
                found[text][:, token] = column
        return found

    def _batches(
        self, texts: Sequence[Tokens], donors: Sequence[Donor] | None
    ) -> Iterator[list[_Row]]:
        """Only trees are padded. Other rows are batched with those of their own length."""
        order = [index for index, text in enumerate(texts) if text.wanted]
        if donors is None and self._reads_trees:
            rows = self._trees(texts, sorted(order, key=lambda index: texts[index].ids))
        else:
            plain = (self._rows(i, texts[i], donors[i] if donors else None) for i in order)
            rows = sorted((row for some in plain for row in some), key=_shape)
        for _, alike in groupby(rows, _shape):
            group = list(alike)
            size = max(1, self.encoder.batch_tokens // max(len(row.ids) for row in group))
            yield from (group[start : start + size] for start in range(0, len(group), size))

    @cached_property
    def _reads_trees(self) -> bool:
        config, checkpoint = self.network.model.config, self.encoder.checkpoint
        window = getattr(config, "sliding_window", None) or math.inf
        return (
            config.model_type in TREE_FAMILIES
            and config._attn_implementation in ("sdpa", "eager")
            and window > self.encoder.capacity
            and not (isinstance(checkpoint, Loaded) and checkpoint.is_altered())
        )

    def _trees(self, texts: Sequence[Tokens], order: list[int]) -> list[_Row]:
        """Sorted texts, each of which adds only what it does not share with the one before."""
        prefix, rows = self.aligner.prefix, list[_Row]()
        for index in order:
            text = texts[index]
            ids, path = [*prefix, *text.ids[: text.wanted[-1]]], []
            for token, position in zip(ids, rows[-1].paths[-1] if rows else (), strict=False):
                if rows[-1].ids[position] != token:
                    break
                path.append(position)
            if not rows or len(rows[-1].ids) + len(ids) - len(path) > _TREE_TOKENS:
                rows.append(_Row([]))
                path = []
            row, new = rows[-1], ids[len(path) :]
            row.paths.append(path := [*path, *range(len(row.ids), len(row.ids) + len(new))])
            row.ids += new
            row.reads += [(path[len(prefix) + i - 1], text.ids[i], index, i) for i in text.wanted]
        return rows

    def _rows(self, index: int, text: Tokens, donor: Donor | None) -> list[_Row]:
        prefix, suffix, first = self.aligner.prefix, self.aligner.suffix, len(self.aligner.prefix)
        mask = self.aligner.tokenizer.mask_token_id

        def inputs(tokens: Tokens) -> list[list[int]]:
            ids, words = tokens.ids, tokens.words
            if not self.masked:
                return [[*prefix, *ids[: tokens.wanted[-1]]]]
            hidden = (
                (mask if i >= at and words[i] == words[at] else t for i, t in enumerate(ids))
                for at in tokens.wanted
            )
            return [[*prefix, *each, *suffix] for each in hidden]

        reads = [(first + i - (not self.masked), text.ids[i], index, i) for i in text.wanted]
        shares = [[read] for read in reads] if self.masked else [reads]
        rows = [_Row(ids, own) for ids, own in zip(inputs(text), shares, strict=True)]
        if donor:
            for row, ids in zip(rows, inputs(donor.tokens), strict=True):
                row.donor, row.links = ids, [(first + a, first + b) for a, b in donor.links]
        return rows

    def _run_within_memory(self, rows: list[_Row], *rest: Any) -> np.ndarray:
        try:
            return self._run(rows, *rest)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            if len(rows) == 1:
                raise ProbesError(
                    f"Out of memory on {len(rows[0].ids)} tokens. "
                    "Use precision=bf16 or a larger device."
                ) from None
        halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        return np.hstack([self._run_within_memory(half, *rest) for half in halves])

    def _run(
        self, rows: list[_Row], edits: Sequence[Edit | None], layer: int, goal: Tensor | None
    ) -> np.ndarray:
        """The bits of each read under each edit, (edits, reads)."""
        network, inputs = self.network, _inputs(rows)
        chosen = ~torch.isin(inputs["input_ids"], self._frame)
        if rows[0].donor:
            chosen, goal = self._donated(rows, layer)
        reads = torch.tensor([(r, *read[:2]) for r, row in enumerate(rows) for read in row.reads])
        places, place_of = reads[:, :2].unique(dim=0, return_inverse=True)

        def score(edit: Edit | None) -> Tensor:
            calls = []

            def apply(states: Tensor) -> Tensor:
                assert edit is not None
                assert goal is not None
                calls.append(edit)
                return edit_where(chosen, edit, states, goal)

            with ExitStack() as hooks:
                if edit:
                    hooks.enter_context(hooked(network.blocks, layer, apply))
                logits = _logits_at(network, inputs, places)
            if edit and not calls:
                raise ProbesError(f"Layer {layer} of {self.encoder.name} cannot be edited.")
            nats = logits.logsumexp(-1)[place_of] - logits[place_of, reads[:, 2]]
            return nats.cpu().double() / math.log(2)

        found = self._each_edit(score, edits, layer)
        if not found.isfinite().all():
            raise ProbesError(
                f"{self.encoder.name} gives probabilities that are not finite in "
                f"{network.hardware.precision}. Use precision=fp32, or check its weights."
            )
        return found.numpy()

    def _each_edit(
        self, score: Callable[[Edit | None], Tensor], edits: Sequence[Edit | None], layer: int
    ) -> Tensor:
        """The blocks below the edit are run once, and then repeat their results."""
        network = self.network
        blocks = list(block_list(network.model) or ()) if len(edits) > 1 else []
        # A site inside a block needs that block to run.
        whole = any(network.blocks[layer].module is block for block in blocks)
        below = blocks[: max(0, layer - (not whole))]
        if below and self._can_replay is None:  # some blocks hand on more than they return
            with _replayed(below):
                first = score(None)
                try:
                    self._can_replay = torch.allclose(first, score(None), atol=1e-4)
                except ProbesError:
                    self._can_replay = False
        with _replayed(below if self._can_replay else []):
            return torch.stack([score(edit) for edit in edits])

    def _donated(self, rows: list[_Row], layer: int) -> tuple[Tensor, Tensor]:
        """Which tokens take a donor's vector, and those vectors, (batch, tokens, width)."""
        states = self.network(_inputs([_Row(row.donor) for row in rows]), [layer])[layer]
        links = [(r, *link) for r, row in enumerate(rows) for link in row.links]
        member, own, theirs = torch.tensor(links).T
        chosen = torch.zeros(len(rows), len(rows[0].ids), dtype=torch.bool)
        goal = torch.zeros(*chosen.shape, states.shape[2])
        chosen[member, own], goal[member, own] = True, states[member, theirs].float().cpu()
        return chosen, goal


def _shape(row: _Row) -> tuple[int, int]:
    """Equal for rows that may share a batch."""
    return max(len(row.ids), _TREE_TOKENS if row.paths else 0), len(row.donor)


def _inputs(rows: list[_Row]) -> dict[str, Tensor]:
    size = max(len(row.ids) for row in rows)
    ids = torch.tensor([row.ids + row.ids[:1] * (size - len(row.ids)) for row in rows])
    if not rows[0].paths:
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    sees = np.tile(np.eye(size, dtype=bool), (len(rows), 1, 1))
    for own, row in zip(sees, rows, strict=True):
        for path in row.paths:
            own[np.ix_(path, path)] = np.tri(len(path), dtype=bool)
    mask = torch.from_numpy(np.where(sees, 0, -np.inf).astype("f4"))[:, None]
    positions = torch.from_numpy(sees.sum(2) - 1)
    return {"input_ids": ids, "attention_mask": mask, "position_ids": positions}


def _logits_at(network: Network, inputs: dict[str, Tensor], places: Tensor) -> Tensor:
    """The LM head is given only these (row, position)s, (places, 2) -> (places, vocabulary)."""
    (row, position), narrowed = places.T, []

    def narrow(_: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor] | None:
        if len(args) != 1 or args[0].shape[:-1] != inputs["input_ids"].shape:
            return None
        narrowed.append(True)
        return (args[0][row, position][None],)

    with (network.model.get_output_embeddings() or nn.Identity()).register_forward_pre_hook(narrow):
        logits = network.run(inputs, return_dict=True).logits
    return (logits[0] if narrowed else logits[row, position]).float()


@contextmanager
def _replayed(blocks: Sequence[nn.Module]) -> Iterator[None]:
    """Each block runs once, and gives that result again in every later pass."""
    results: dict[nn.Module, Any] = {}

    def once(block: nn.Module, forward: Callable[..., Any], *args: Any, **named: Any) -> Any:
        if block not in results:
            results[block] = forward(*args, **named)
        return results[block]

    own = [vars(block).get("forward") for block in blocks]  # accelerate sets one
    try:
        for block in blocks:
            vars(block)["forward"] = partial(once, block, block.forward)
        yield
    finally:
        for block, forward in zip(blocks, own, strict=True):
            vars(block).pop("forward", None)
            if forward:
                vars(block)["forward"] = forward
