"""Real Stanza models, tiny, trained on the demo grammar and laid out as a download is."""

import contextlib
import io
import json
import logging

import torch

from probes.data.readers import conll
from probes.data.stimuli.grammar import sentences

TRAINING = sorted(sentences(300, 5), key=len)[:120]
COMMON = "--lang en --shorthand en_tiny --save_name tiny.pt --cpu"
RECURRENT = (
    "--no_pretrain --no_char --hidden_dim 24 --deep_biaff_hidden_dim 16 --word_emb_dim 16 "
    "--tag_emb_dim 8 --num_layers 1 --word_cutoff 1 --dropout 0 --word_dropout 0 --lr 0.02 "
    "--no_second_optim --augment_nopunct 0"
)


def running_text(some):
    return " ".join(" ".join(sentence.forms).replace(" .", ".") for sentence in some)


def bracketed(sentence):
    pieces = []
    for index, (form, tag) in enumerate(zip(sentence.forms, sentence.xpos, strict=True)):
        pieces += [f"({label}" for label, start, _ in sentence.brackets if start == index]
        pieces.append(f"({tag} {form})" + ")" * sum(b[2] == index + 1 for b in sentence.brackets))
    return f"(ROOT {' '.join(pieces)})"


def tiny_stanza_dir(tmp_path_factory):
    """A folder for `dataset.stanza_dir` with a language "en"; made once for each test session."""
    folder = tmp_path_factory.getbasetemp() / "stanza"
    if (folder / "resources.json").exists():
        return folder
    work = tmp_path_factory.mktemp("stanza-training")
    (work / "train.conllu").write_text("".join(map(conll.write, TRAINING)))
    (work / "dev.conllu").write_text("".join(map(conll.write, TRAINING[:5])))
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            _train_tokenizer(folder / "en", work)
            _train_tagger_and_parser(folder / "en", work)
            _build_constituency(folder / "en", work)
    finally:
        logging.disable(logging.NOTSET)
    names = ("tokenize", "pos", "depparse", "constituency")
    english = {name: {"tiny": {}} for name in names}
    english["constituency"]["tiny"]["dependencies"] = [{"model": "pretrain", "package": "tiny"}]
    english["packages"] = {"default": dict.fromkeys(names, "tiny") | {"lemma": "identity"}}
    resources = {"en": english, "english": {"alias": "en"}}
    (folder / "resources.json").write_text(json.dumps(resources))
    return folder


def _train_tokenizer(models, work):
    from stanza.models import tokenizer

    # A label for each character: 1 ends a token, and 2 a sentence.
    paragraphs = [running_text(TRAINING[start::24]) for start in range(24)]
    labels = [
        "".join(
            "2" if here == "." else "1" if after in " ." else "0"
            for here, after in zip(text, text[1:] + " ", strict=True)
        )
        for text in paragraphs
    ]
    (work / "train.txt").write_text("\n\n".join(paragraphs) + "\n\n")
    (work / "train.labels").write_text("\n\n".join(labels) + "\n\n")
    (work / "mwt.json").write_text("[]")
    options = f"{COMMON} --steps 60 --eval_steps 60 --batch_size 8 --max_seqlen 100 --lr0 0.02"
    options += " --emb_dim 8 --hidden_dim 16 --dropout 0 --unit_dropout 0 --feat_unit_dropout 0"
    paths = {"mwt_json_file": work / "mwt.json", "save_dir": models / "tokenize"}
    for prefix in ("", "dev_"):
        paths[f"{prefix}txt_file"] = work / "train.txt"
        paths[f"{prefix}label_file"] = work / "train.labels"
    tokenizer.main(_arguments(options, paths))


def _train_tagger_and_parser(models, work):
    from stanza.models import parser, tagger

    paths = {"train_file": work / "train.conllu", "eval_file": work / "dev.conllu"}
    options = f"{COMMON} {RECURRENT} --max_steps 60 --eval_interval 60"
    tagger.main(_arguments(f"{options} --batch_size 30", paths | {"save_dir": models / "pos"}))
    options += " --batch_size 200 --no_checkpoint --no_use_arc_embedding --optim adam"
    parser.main(_arguments(options, paths | {"save_dir": models / "depparse"}))


def _build_constituency(models, work):
    """Left with random weights, because Stanza needs Java to train this model."""
    from stanza.models import constituency_parser
    from stanza.models.common.foundation_cache import FoundationCache
    from stanza.models.common.pretrain import Pretrain, PretrainedWordVocab
    from stanza.models.constituency import parser_training, tree_reader

    vectors = models / "pretrain" / "tiny.pt"
    vocabulary = PretrainedWordVocab(["the", "that"])
    Pretrain(vocab=vocabulary, emb=torch.eye(len(vocabulary))).save(str(vectors))
    trees = tree_reader.read_trees("\n".join(map(bracketed, TRAINING)))
    options = f"{COMMON} --no_retag --no_multistage --hidden_size 16 --delta_embedding_dim 8"
    paths = {"wordvec_pretrain_file": vectors, "save_dir": models / "constituency"}
    settings = constituency_parser.parse_args(_arguments(options, paths))
    built = parser_training.build_trainer(settings, trees, trees[:1], [], FoundationCache(), None)
    (models / "constituency").mkdir(exist_ok=True)
    built[0].save(str(models / "constituency" / "tiny.pt"), save_optimizer=False)


def _arguments(options, paths):
    return options.split() + [f"--{name}={path}" for name, path in paths.items()]
