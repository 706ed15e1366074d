"""Tiny models, and trees for property tests."""

import json
import struct
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from hypothesis import strategies as st

from probes.data.readers import conll
from probes.data.sentence import Sentence
from probes.data.stimuli.grammar import sentences

ROOT = Path(__file__).resolve().parents[2]
CASES = ROOT / "tests" / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())

DEMO = ["dataset=demo", "dataset.sentences=120"]


def cases(file_format, outcome):
    """Names of the case files of one format that are to be "read" or to "refuse"."""
    return [n for n, case in EXPECTED.items() if case["format"] == file_format and outcome in case]


def assert_names_the_place(message, name):
    """The message starts with the path and the line that expected.json gives."""
    expected = EXPECTED[name]["refuse"]
    assert message.startswith(f"{CASES / name}:")
    first, last = expected.get("lines") or (expected["line"],) * 2
    if first is not None:
        assert first <= int(message.removeprefix(f"{CASES / name}:").split(":")[0]) <= last


@st.composite
def trees(draw, smallest=1, largest=12):
    """0-based parents of any tree, with -1 at the root."""
    order = draw(st.permutations(range(draw(st.integers(smallest, largest)))))
    parents = [-1] * len(order)
    for place, node in enumerate(order[1:], 1):
        parents[node] = order[draw(st.integers(0, place - 1))]
    return parents


def tiny_tokenizer():
    """WordPiece with the demo grammar's words, and single letters for all others."""
    from transformers import BertTokenizer

    words = sorted({form for sentence in sentences(400, 0) for form in sentence.forms})
    letters = [chr(code) for code in range(33, 127)]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *words]
    pieces += [f"##{letter}" for letter in letters]
    vocabulary = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    return BertTokenizer(vocab=vocabulary, do_lower_case=False)


def save_tiny_model(folder, architecture, tokenizer=None, seed=0, **settings):
    import torch
    from transformers import AutoConfig, AutoModel

    tokenizer = tokenizer or tiny_tokenizer()
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    sizes |= {"vocab_size": len(tokenizer), "intermediate_size": 64, "pad_token_id": 0}
    if architecture not in ("t5", "xlnet"):
        sizes["max_position_embeddings"] = 128
    torch.manual_seed(seed)
    config = AutoConfig.for_model(architecture, **sizes | settings)
    AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def write_treebank(path, count=60, seed=0):
    """A CoNLL-U file of sentences from the demo grammar."""
    path.write_text("".join(map(conll.write, sentences(count, seed))), encoding="utf-8")
    return path


def sentence(words, heads=None, **fields):
    """A chain unless `heads` is given."""
    forms = tuple(words.split(" ") if isinstance(words, str) else words)
    return Sentence(forms, tuple(heads or range(len(forms))), **fields)


@contextmanager
def loopback_server(files):
    """Serve `files`, a dict from path to bytes, and yield the base URL and the paths asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            content = files.get(self.path)
            # A pair is the declared length and what is really sent.
            length, content = content if isinstance(content, tuple) else (None, content)
            self.send_response(404 if content is None else 200)
            self.send_header("Content-Length", str(length or len(content or b"")))
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def wandb_runs(folder):
    """What each offline W&B run under `folder` logged, read back from its own log file."""
    from wandb.proto.wandb_internal_pb2 import Record

    runs = []
    for path in sorted(folder.rglob("run-*.wandb")):
        run = {"config": {}, "history": [], "exit": None}
        for payload in _log_records(path.read_bytes()):
            record = Record.FromString(payload)
            if record.HasField("run"):
                run |= {"group": record.run.run_group, "project": record.run.project}
                run["config"] |= {i.key: json.loads(i.value_json) for i in record.run.config.update}
            elif record.HasField("history"):
                items = record.history.item
                run["history"].append(
                    {i.key or ".".join(i.nested_key): json.loads(i.value_json) for i in items}
                )
            elif record.HasField("exit"):
                run["exit"] = record.exit.exit_code
        runs.append(run)
    return runs


def _log_records(data):
    """LevelDB's log format: 32 KiB blocks of pieces, each with a 7-byte header."""
    at, pending = 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) in range(1, 7):
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):  # a whole record, or its last piece
            yield pending
            pending = b""
