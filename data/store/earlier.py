"""Reusing the vectors that earlier versions stored for a model in memory.

Their key left out the tokenizer's rules and the model's modules, so they may be another model's.
They are served only if the model gives the same vectors for a sample of the sentences.
"""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from probes.core.workspace import Workspace
from probes.data.sentence import Split
from probes.data.store.entry import Entry
from probes.data.store.sharing import Lookup, Wholes
from probes.data.store.vectors import Vectors

if TYPE_CHECKING:
    from probes.models.base import Encoder

CHECKED_SENTENCES = 32
# Of a word's vector. The store rounds to 16 bits, and a 16-bit model varies with its batches.
_FP32_TOLERANCE, _TOLERANCE = 0.002, 0.05


def earlier_entries(
    workspace: Workspace, encoder: "Encoder", split: Split, layers: Sequence[int], wholes: Wholes
) -> dict[int, Entry]:
    """The entry of every layer under the encoder's earlier key, or else none."""
    earlier = encoder.under_earlier_key()
    if earlier is None:
        return {}
    lookup = Lookup(workspace, earlier, split, wholes)
    found = {layer: lookup.find(layer) for layer in layers}
    entries = {layer: entry for layer, entry in found.items() if isinstance(entry, Entry)}
    return entries if entries.keys() == found.keys() and _agree(encoder, split, entries) else {}


def _agree(encoder: "Encoder", split: Split, entries: dict[int, Entry]) -> bool:
    """Whether the encoder gives these vectors now, for evenly spaced sentences."""
    chosen = np.unique(np.linspace(0, len(split.sentences) - 1, CHECKED_SENTENCES).astype(int))
    sample = Split(split.name, [split.sentences[index] for index in chosen])
    ends = np.cumsum(split.lengths)
    tolerance = _FP32_TOLERANCE if encoder.settings()["precision"] == "fp32" else _TOLERANCE
    for chunk in encoder.encode(sample, list(entries), Counter()):
        members = chosen[list(chunk.sentences)]
        rows = np.concatenate([np.arange(ends[i] - split.lengths[i], ends[i]) for i in members])
        for layer, vectors in chunk.layers.items():
            stored = Vectors([entries[layer]]).take(rows)
            errors = (vectors.float().cpu() - stored).norm(dim=-1)
            if (errors > tolerance * stored.norm(dim=-1)).any():
                return False
    return True
