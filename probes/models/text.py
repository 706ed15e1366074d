"""Any Hugging Face text model, encoder or decoder."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from probes.core.errors import ProbesError
from probes.core.files import digest
from probes.core.hardware import Hardware
from probes.core.parts import Positive, later
from probes.core.workspace import Workspace
from probes.data.sentence import Split
from probes.data.spacing import as_written
from probes.models.alignment import Aligner, Alignment
from probes.models.base import Chunk, pool, windows
from probes.models.blocks import is_encoder
from probes.models.network import count_positions, is_out_of_memory, read_config
from probes.models.pretrained import PretrainedEncoder, PretrainedModel
from probes.models.speech import SpeechEncoder, is_speech_model

log = logging.getLogger(__name__)

# Attention is quadratic, so models with no limit of their own get this one.
LONGEST_WINDOW = 4096
_SAMPLE = (
    "When the committee met again in March , nobody could remember why the old bridge had been "
    "closed . I do n't think that it matters much , but she asked us to send 12 copies of the "
    "report to London before Friday ."
)


class TextModel(PretrainedModel):
    window: Positive | None = None  # tokens read at once; None means the model's own limit
    batch_tokens: Positive = 2048
    start_token: Literal["auto"] | bool = later("auto")
    spacing: Literal["words", "text"] = later("words")

    def hears(self, workspace: Workspace) -> bool:
        return is_speech_model(self.checkpoint(workspace))

    def encoder(self, workspace: Workspace, hardware: Hardware) -> PretrainedEncoder:
        if self.hears(workspace):  # model=hf takes any id
            return SpeechEncoder(self, workspace, hardware, self.window)
        return TextEncoder(self, workspace, hardware)


class TextEncoder(PretrainedEncoder):
    """Batches hold sentences of one token count, so there is no padding to leak between them."""

    def __init__(self, model: TextModel, workspace: Workspace, hardware: Hardware) -> None:
        super().__init__(model, workspace, hardware)
        self.window, self.batch_tokens = model.window, model.batch_tokens
        self.start_token, self.spacing = model.start_token, model.spacing

    def settings(self) -> dict[str, Any]:
        start = "always" if self.start_token == "auto" else self.start_token
        spacing = {} if self.spacing == "words" else {"spacing": self.spacing}
        return super().settings() | {"window": self.window, "start_token": start} | spacing

    def fingerprint(self, split: Split) -> str:
        if self.spacing == "words":
            return split.text_digest
        return digest([as_written(sentence) for sentence in split.sentences])

    @cached_property
    def aligner(self) -> Aligner:
        config = read_config(self.checkpoint)
        wanted = not is_encoder(config) if self.start_token == "auto" else self.start_token
        aligner = Aligner(self.checkpoint, bool(wanted), self.spacing)
        if not self.start_token:
            aligner.prefix = []
        return aligner

    @cached_property
    def capacity(self) -> int:
        """How many of a sentence's tokens fit between the start and end tokens."""
        limits = (count_positions(self.checkpoint), self.aligner.tokenizer.model_max_length)
        limit = min(value for value in limits if value)
        added = len(self.aligner.prefix) + len(self.aligner.suffix)
        window = self.window or min(limit, LONGEST_WINDOW)
        if not added + 2 <= window <= limit:
            raise ProbesError(
                f"model.window={window} does not suit {self.name}. "
                f"Choose from {added + 2} to {limit}."
            )
        return int(window - added)

    def sample(self) -> dict[str, Tensor]:
        ids = self.aligner.tokenizer(_SAMPLE, verbose=False, add_special_tokens=False)["input_ids"]
        return self._inputs([ids[: self.capacity]])

    def encode(self, split: Split, layers: Sequence[int], counts: Counter[str]) -> Iterator[Chunk]:
        alignments = self.aligner.align(split.sentences, counts)
        by_length = defaultdict(list)
        for index, alignment in enumerate(alignments):
            by_length[len(alignment.ids)].append(index)
        # Longest first, so that a lack of memory shows at once.
        for length, waiting in sorted(by_length.items(), reverse=True):
            if length > self.capacity:
                counts["windowed_sentences"] += len(waiting)
            while waiting:
                size = min(len(waiting), max(1, self.batch_tokens // length))
                try:
                    vectors = self._word_vectors([alignments[i] for i in waiting[:size]], layers)
                except (RuntimeError, MemoryError) as error:
                    if not is_out_of_memory(error):
                        raise
                    self._halve_batch(size, length)
                    continue
                yield Chunk(waiting[:size], vectors)
                del waiting[:size]

    def _word_vectors(self, batch: list[Alignment], layers: Sequence[int]) -> dict[int, Tensor]:
        length = len(batch[0].ids)
        pieces: dict[int, list[Tensor]] = {layer: [] for layer in layers}
        for window in windows(length, self.capacity):
            inputs = self._inputs([each.ids[window.start : window.end] for each in batch])
            shift = len(self.aligner.prefix) - window.start
            for layer, states in self.states(inputs, layers).items():
                pieces[layer].append(states[:, window.keep_start + shift : window.keep_end + shift])
        starts = [row * length + i for row, each in enumerate(batch) for i in each.starts]
        ends = [row * length + i for row, each in enumerate(batch) for i in each.ends]
        spans = torch.tensor(starts), torch.tensor(ends)
        return {
            layer: pool(torch.cat(states, 1).flatten(0, 1), *spans, self.pooling)
            for layer, states in pieces.items()
        }

    def _inputs(self, rows: list[list[int]]) -> dict[str, Tensor]:
        ids = torch.tensor([self.aligner.prefix + row + self.aligner.suffix for row in rows])
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    def _halve_batch(self, size: int, length: int) -> None:
        if size == 1:
            raise ProbesError(
                f"Out of memory on one sentence of {length} tokens. "
                "Lower model.window, or use precision=bf16 or a larger device."
            )
        self.batch_tokens = size // 2 * length
        log.warning("Out of memory: going on with batches of %d tokens.", self.batch_tokens)
