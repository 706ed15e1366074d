"""The one table of kinds: what each name in a YAML or a stored run stands for, imported on use."""

import importlib
import inspect
import os
import sys
import sysconfig
from importlib.machinery import PathFinder
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from probes.core.errors import ProbesError, first_line, suggest

BASES = {
    "model": "probes.models.base:Model",
    "dataset": "probes.data.corpora.base:Dataset",
    "target": "probes.data.targets.base:Target",
    "probe": "probes.methods.base:Method",
    "geometry": "probes.geometry.base:Geometry",
    "scorer": "probes.scoring.base:Scorer",
    "control": "probes.controls:Control",
    "analysis": "probes.analyses.base:Analysis",
}
# Stored runs hold these names, so none is ever changed or removed.
KINDS = {
    "model": {
        "hdf5": "probes.models.hdf5:StoredVectors",
        "speech": "probes.models.speech:SpeechModel",
        "text": "probes.models.text:TextModel",
    },
    "dataset": {
        "bracketed": "probes.data.corpora.published:PublishedBrackets",
        "conllu": "probes.data.corpora.files:ConlluFiles",
        "demo": "probes.data.corpora.published:DemoCorpus",
        "hf": "probes.data.corpora.hf:HubTreebank",
        "librispeech": "probes.data.corpora.speech:LibriSpeech",
        "ptb": "probes.data.corpora.files:BracketFiles",
        "speech": "probes.data.corpora.speech:SpeechFiles",
        "text": "probes.data.corpora.files:RawText",
        "treebank": "probes.data.corpora.published:PublishedTreebank",
        "treebanks": "probes.data.corpora.treebanks:Treebanks",
    },
    "target": {
        "constituency": "probes.data.targets.constituency:ConstituencyTarget",
        "dependency": "probes.data.targets.dependency:DependencyTarget",
        "enhanced": "probes.data.targets.graphs:EnhancedTarget",
        "matrix": "probes.data.targets.graphs:MatrixTarget",
        "phonemes": "probes.data.targets.phonemes:PhonemeTarget",
        "wordnet": "probes.data.targets.wordnet:WordNetTarget",
    },
    "probe": {
        "bracket_tags": "probes.methods.classifiers:BracketTags",
        "depth": "probes.methods.distance:Depth",
        "distance": "probes.methods.distance:Distance",
        "incremental": "probes.methods.incremental:Incremental",
        "offset": "probes.methods.offset:Offset",
        "perceptron": "probes.methods.perceptron:Perceptron",
        "polar": "probes.methods.distance:Polar",
        "pos": "probes.methods.classifiers:PartOfSpeech",
        "span_label": "probes.methods.classifiers:SpanLabel",
    },
    "geometry": {
        "euclidean": "probes.geometry.base:Euclidean",
        "gnomonic": "probes.geometry.ball:Gnomonic",
        "hyperboloid": "probes.geometry.ball:Hyperboloid",
        "poincare": "probes.geometry.ball:Poincare",
        "poincare_squared": "probes.geometry.ball:PoincareSquared",
        "squared": "probes.geometry.base:Squared",
    },
    "scorer": {
        "bracket_tags": "probes.scoring.classifiers:BracketTagScorer",
        "constituency": "probes.scoring.constituency:ConstituencyScorer",
        "dependency": "probes.scoring.dependency:DependencyScorer",
        "enhanced": "probes.scoring.graphs:EnhancedScorer",
        "matrix": "probes.scoring.graphs:MatrixScorer",
        "pairs": "probes.scoring.pairs:PairScorer",
        "phonemes": "probes.scoring.pairs:PhonemeScorer",
        "pos": "probes.scoring.classifiers:TagScorer",
        "span_label": "probes.scoring.classifiers:SpanScorer",
        "wordnet": "probes.scoring.pairs:WordNetScorer",
    },
    # In the order of a table's rows.
    "control": {
        "none": "probes.controls:NoControl",
        "linear": "probes.controls:Linear",
        "embeddings": "probes.controls:Embeddings",
        "decay": "probes.controls:Decay",
        "projection": "probes.controls:RandomProjection",
        "random_init": "probes.controls:RandomInit",
        "gold_tags": "probes.controls:GoldTags",
        "log_mel": "probes.controls:LogMel",
        "shuffled": "probes.controls:Shuffled",
        "control_task": "probes.controls:ControlTask",
    },
    "analysis": {
        "basis": "probes.analyses.basis:Basis",
        "behaviour": "probes.analyses.behaviour:Behaviour",
        "codelength": "probes.analyses.codelength:Codelength",
        "erase": "probes.analyses.erase:Erase",
        "swap": "probes.analyses.swap:Swap",
        "directions": "probes.analyses.directions:Directions",
        "homogeneity": "probes.analyses.homogeneity:Homogeneity",
        "jabberwocky": "probes.analyses.jabberwocky:JabberwockyAnalysis",
        "nested": "probes.analyses.nested:NestedAnalysis",
        "substitution": "probes.analyses.substitution:Substitution",
    },
}


def find(group: str, kind: str) -> Any:
    """A built-in class, or a user's own: `package.module:Class`, or a module with just one."""
    if "." not in kind and kind not in KINDS[group]:
        raise ProbesError(f"The {group} kind {kind} is not known. {suggest(kind, KINDS[group])}")
    if kind in KINDS[group]:
        return resolve_name(KINDS[group][kind])
    base, (home, _, wanted) = resolve_name(BASES[group]), kind.partition(":")
    try:
        module = importlib.import_module(home)
    except (ImportError, TypeError) as error:
        raise ProbesError(
            f"The {group} kind {kind} cannot be imported ({first_line(error)}). "
            "Install it, or put its folder on PYTHONPATH."
        ) from None
    found = [
        member
        for name, member in inspect.getmembers(module, inspect.isclass)
        if issubclass(member, base) and (name == wanted if wanted else member.__module__ == home)
    ]
    if len(found) != 1:
        raise ProbesError(
            f"The {group} kind {kind} must name exactly one subclass of {base.__name__}, and "
            f"names {len(found)}."
        )
    return found[0]


def refuse_enclosed_code(name: str, folder: Path) -> None:
    """Refuse a dotted kind that would import a file that came with the run in `folder`.

    That is one in the folder, or in a package around it that is not installed or on PYTHONPATH.
    """
    name = name.partition(":")[0]
    folder, search, parts = folder.resolve(), sys.path, name.split(".")
    listed = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    chosen, installed = {Path(each).resolve() for each in listed}, sysconfig.get_path("purelib")
    for depth, part in enumerate(parts if len(parts) > 1 and name not in sys.modules else ()):
        spec = PathFinder.find_spec(part, search)  # finds it without running it
        if spec is None:
            return
        search = list(spec.submodule_search_locations or ())
        for place in (Path(each).absolute() for each in (spec.origin, *search) if each):
            real = place.resolve()
            inside = any(each.is_relative_to(folder) for each in (place, real))
            around = not depth and folder.is_relative_to(real) and real.parent not in chosen
            if part == "__main__" or ((inside or around) and not place.is_relative_to(installed)):
                raise ProbesError(
                    f"{folder}: this run names the module {name}, whose code ({place}) came with "
                    "it and is not run. If you trust it, move it away from the run and put it on "
                    "PYTHONPATH."
                )
