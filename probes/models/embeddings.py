"""Vectors made from a text model's input embeddings alone, for the baselines."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from probes.core.errors import ProbesError
from probes.core.hardware import seeded
from probes.data.sentence import Split
from probes.models.alignment import Alignment
from probes.models.base import Chunk, Encoder, Shape, pool
from probes.models.text import TextEncoder

_BATCH_WORDS = 4096


class WordEmbeddings(Encoder):
    """Pooled input embeddings, without positions. There is one layer, numbered 0."""

    separable = True

    def __init__(self, model: Encoder) -> None:
        if not isinstance(model, TextEncoder):
            raise ProbesError(
                f"This control needs word embeddings, which {model.name} does not have. Use a "
                "Hugging Face text model, or layer=0, or for speech control=log_mel."
            )
        self.model, self.name = model, model.name

    def mix(self, words: Tensor) -> Tensor:
        """What is made of each sentence's embeddings, (batch, n, width) -> the same."""
        return words

    def weights(self) -> dict[str, Any]:
        return self.model.weights()

    def settings(self) -> dict[str, Any]:
        return self.model.settings() | {"control": "embeddings"}

    def fingerprint(self, split: Split) -> str:
        return self.model.fingerprint(split)

    def shape(self) -> Shape:
        # Some models embed words in fewer dimensions than their layers have.
        key = ["embedding width", self.weights()]
        return Shape(self.model.workspace.remember(key, lambda: self._embed([0]).shape[1]), 0)

    def encode(self, split: Split, layers: Sequence[int], counts: Counter[str]) -> Iterator[Chunk]:
        alignments = self.model.aligner.align(split.sentences, counts)
        by_length = defaultdict(list)
        for index, sentence in enumerate(split.sentences):
            by_length[len(sentence)].append(index)
        for length, members in by_length.items():
            size = max(1, _BATCH_WORDS // length)
            for start in range(0, len(members), size):
                some = members[start : start + size]
                # One lookup for the batch, since each waits for the device.
                own = [alignments[index] for index in some]
                tokens = self._embed([token for each in own for token in each.ids])
                words = list(map(self._pooled, own, tokens.split([len(each.ids) for each in own])))
                yield Chunk(some, {0: self.mix(torch.stack(words)).flatten(0, 1)})

    def count(self, split: Split) -> Counter[str]:
        counts: Counter[str] = Counter()
        self.model.aligner.align(split.sentences, counts)
        return counts

    def release(self) -> None:
        self.model.release()

    def _pooled(self, alignment: Alignment, tokens: Tensor) -> Tensor:
        starts, ends = torch.tensor(alignment.starts), torch.tensor(alignment.ends)
        return pool(tokens, starts, ends, self.model.pooling)

    @torch.no_grad()
    def _embed(self, ids: list[int]) -> Tensor:
        network: Any = self.model.network(0).model
        vectors: Tensor = network.get_input_embeddings()(
            torch.tensor(ids, device=self.model.hardware.device)
        )
        return vectors.cpu()


class DecayedEmbeddings(WordEmbeddings):
    """h_i = sum_j 2^-|i - j| e_j / sum_j 2^-|i - j|."""

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"control": "decay"}

    def mix(self, words: Tensor) -> Tensor:
        positions = torch.arange(words.shape[1])
        weights = torch.exp2(-(positions[:, None] - positions).abs().float())
        return weights / weights.sum(1, keepdim=True) @ words


class ProjectedEmbeddings(WordEmbeddings):
    """An untrained one-layer BiLSTM over the embeddings, half the width in each direction."""

    def __init__(self, model: Encoder, seed: int) -> None:
        super().__init__(model)
        self.seed = seed
        self._lstm: nn.LSTM | None = None

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"control": "projection", "seed": self.seed}

    @torch.no_grad()
    def mix(self, words: Tensor) -> Tensor:
        width = words.shape[-1]
        if self._lstm is None:
            with seeded(self.seed):
                self._lstm = nn.LSTM(width, (width + 1) // 2, batch_first=True, bidirectional=True)
        states: Tensor = self._lstm(words)[0]
        return states[..., :width]
