"""Made-up speech, in which each phone is a chord, and tiny speech models."""

import numpy as np
import soundfile
import torch

from probes.core.workspace import Workspace
from probes.data.corpora.base import Request
from probes.data.corpora.speech import SpeechFiles

PHONES = ["P", "B", "S", "M", "IY1", "AA1", "UW1", "AY1"]
PHONE_SECONDS = 0.08


def textgrid(tiers, short=False):
    """`tiers` maps a name to its intervals, each (start, end, label)."""
    end = max(interval[1] for intervals in tiers.values() for interval in intervals)

    def quoted(text):
        return '"' + text.replace('"', '""') + '"'

    rows = [("xmin = ", 0), ("xmax = ", end), ("tiers? ", "<exists>"), ("size = ", len(tiers))]
    for number, (name, intervals) in enumerate(tiers.items(), 1):
        rows += [(f"item [{number}]:\nclass = ", '"IntervalTier"'), ("name = ", quoted(name))]
        rows += [("xmin = ", 0), ("xmax = ", end), ("intervals: size = ", len(intervals))]
        for index, (start, stop, label) in enumerate(intervals, 1):
            rows += [(f"intervals [{index}]:\nxmin = ", start), ("xmax = ", stop)]
            rows.append(("text = ", quoted(label)))
    body = "".join(f"{'' if short else key}{value}\n" for key, value in rows)
    return f'File type = "ooTextFile"\nObject class = "TextGrid"\n\n{body}'


def evenly(labels, seconds):
    return [(round(i * seconds, 4), round((i + 1) * seconds, 4), x) for i, x in enumerate(labels)]


def chords(phones, rate):
    """The same band-limited sound at any rate."""
    time = np.arange(round(len(phones) * PHONE_SECONDS * rate)) / rate
    which = np.array([PHONES.index(p) if p in PHONES else 8 for p in phones])
    pitch = 200 + 150 * which[(time / PHONE_SECONDS).astype(int).clip(0, len(phones) - 1)]
    swell = np.sin(np.pi * time / PHONE_SECONDS) ** 2
    return 0.2 * swell * (np.sin(2 * np.pi * pitch * time) + np.sin(6 * np.pi * pitch * time))


def write_recording(path, phones=PHONES, words=None, rate=16000, grid=None):
    """Audio at `path`, and a TextGrid beside it or at `grid`."""
    grid = grid or path.with_suffix(".TextGrid")
    for file in (path, grid):
        file.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, chords(phones, rate), rate)
    words = words or ["dog", "runs"]
    word_seconds = len(phones) * PHONE_SECONDS / len(words)
    tiers = {"words": evenly(words, word_seconds), "phones": evenly(phones, PHONE_SECONDS)}
    grid.write_text(textgrid(tiers), encoding="utf-8")
    return path


def write_speakers(folder, speakers=3, recordings=3):
    random = np.random.default_rng(0)
    for speaker in range(speakers):
        for take in range(recordings):
            phones = random.permutation(PHONES * 2).tolist()
            write_recording(folder / f"s{speaker}" / f"{take}.wav", phones)
    return folder


def conllu(rows, comments=""):
    """`rows` are (id, form, upos, head, misc)."""
    lines = (
        f"{i}\t{form}\t_\t{tag}\t_\t_\t{head}\tdep\t_\t{misc}\n"
        for i, form, tag, head, misc in rows
    )
    return comments + "".join(lines) + "\n"


def load(target="phonemes", **settings):
    values = {key: str(value) for key, value in settings.items()}
    return SpeechFiles(**values).load(Request(Workspace.at(), target, "train" in settings))


def save_speech_model(folder, architecture="wav2vec2", **settings):
    from transformers import AutoConfig, AutoModel

    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32, "num_conv_pos_embeddings": 8}
    sizes |= {"conv_dim": (16, 16, 16), "conv_kernel": (40, 8, 4), "conv_stride": (20, 4, 2)}
    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.for_model(architecture, **sizes | settings)).save_pretrained(
        folder
    )
    return folder
