"""Random bracketed trees, and what NLTK makes of them."""

from collections import Counter

from hypothesis import strategies as st
from nltk import Tree

LABELS = ("S", "NP", "VP", "ADVP", "PRT")
TAGS = ("NN", "DT", "VB", ",", ".")


@st.composite
def tree_texts(draw, binary=False, tags=None):
    """Any tree in a ROOT wrapper, with flat nodes and unary chains unless it is `binary`."""
    tags = tags or draw(st.lists(st.sampled_from(TAGS), min_size=1, max_size=12))

    def build(start, end):
        if end - start == 1:
            text = f"({tags[start]} w{start})"
        else:
            places = st.integers(start + 1, end - 1)
            cuts = [start, *sorted(draw(st.sets(places, min_size=1, max_size=1 if binary else 4)))]
            text = " ".join(build(a, b) for a, b in zip(cuts, [*cuts[1:], end], strict=True))
        # The wrapper may hold several children itself, as some of GUM's do.
        least = int(1 < end - start < len(tags))
        for label in draw(st.lists(st.sampled_from(LABELS), min_size=least, max_size=2)):
            text = f"({label} {text})"
        return text

    return f"(ROOT {build(0, len(tags))})"


def nltk_brackets(text, deleted=()):
    """(label, start, end) of each phrase, parent first, once words with `deleted` tags are gone."""

    def visit(node, start):
        if isinstance(node[0], str):
            return [], start + (node.label() not in deleted)
        found, end = [], start
        for child in node:
            inner, end = visit(child, end)
            found += inner
        own = [(node.label(), start, end)] if end > start and node.label() != "ROOT" else []
        return own + found, end

    return visit(Tree.fromstring(text), 0)


def nltk_parseval(gold_text, predicted_text):
    """(matched, gold, predicted), unlabelled and labelled, by EVALB's rules."""
    spans, labelled = [], []
    for text in (gold_text, predicted_text):
        found, size = nltk_brackets(text, {",", ":", ".", "``", "''"})
        spans.append({(a, b) for _, a, b in [*found, ("", 0, size)] if b - a > 1})
        labelled.append(Counter((name.replace("PRT", "ADVP"), a, b) for name, a, b in found))
    return (
        (len(spans[0] & spans[1]), len(spans[0]), len(spans[1])),
        ((labelled[0] & labelled[1]).total(), labelled[0].total(), labelled[1].total()),
    )
