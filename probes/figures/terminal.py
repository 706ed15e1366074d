"""Trees in box-drawing characters, with one word a line in the sentence's order."""

from collections import defaultdict

from probes.core.errors import visible
from probes.data.sentence import Sentence
from probes.figures.drawing import columns, shown_relations

UP, DOWN, LEFT, RIGHT = 1, 2, 4, 8
_BOXES = " │││─┘┐┤─└┌├─┴┬┼"  # indexed by the sides that a cell joins


def text(tree: Sentence) -> str:
    """A dependency or constituency tree as lines for a terminal."""
    lines = _arcs(tree) if tree.heads else _phrases(tree)
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _arcs(tree: Sentence) -> list[str]:
    levels = _levels(tree.heads)
    width = 2 * max(levels.values(), default=0) + 1
    cells = [[0] * width for _ in tree.forms]
    for word, level in levels.items():
        top, bottom = sorted((word, tree.heads[word] - 1))
        column = width - 1 - 2 * level
        for row in range(top, bottom):
            cells[row][column] |= DOWN
            cells[row + 1][column] |= UP
        for row in (top, bottom):
            cells[row][column] |= RIGHT
            for place in range(column + 1, width):
                cells[row][place] |= LEFT | RIGHT
    words = [visible(form) for form in tree.forms]
    relations = shown_relations(tree)
    # Crossing arcs can be read in two ways, so each word's head is named too.
    heads = [f"← {words[head - 1]}" if head else "" for head in tree.heads]
    arcs = [
        "".join(_BOXES[cell] for cell in row) + (">" if head else "─")
        for row, head in zip(cells, tree.heads, strict=True)
    ]
    rows = zip(arcs, _padded(words), _padded(relations), heads, strict=True)
    return [" ".join(row) for row in rows]


def _levels(heads: tuple[int, ...]) -> dict[int, int]:
    """Each arc lies outside those that it overlaps, and outside those that leave its dependent."""
    dependents = defaultdict(list)
    for word, head in enumerate(heads):
        dependents[head - 1].append(word)
    order = [*dependents[-1]]
    for head in order:  # breadth first, the furthest dependent first
        order += sorted(dependents[head], key=lambda word: -abs(word - head))
    levels: dict[int, int] = {}
    skyline = [0] * len(heads)
    for word in reversed(order[1:]):
        left, right = sorted((word, heads[word] - 1))
        inner = skyline[left:right] + [levels[dependent] for dependent in dependents[word]]
        levels[word] = max(inner) + 1
        skyline[left:right] = [levels[word]] * (right - left)
    return levels


def _padded(texts: list[str]) -> list[str]:
    widest = max(map(columns, texts))
    return [text + " " * (widest - columns(text) + 1) for text in texts]


def _phrases(tree: Sentence) -> list[str]:
    opening = defaultdict(list)
    for label, start, end in tree.brackets:
        opening[start].append((label, end))
    lines: list[str] = []
    above: list[tuple[int, str]] = []  # each open phrase's end, and the margin of its children
    for word, form in enumerate(tree.forms):
        above = [phrase for phrase in above if phrase[0] > word]
        for label, end in (*opening[word], (form, word + 1)):
            branch = margin = ""
            if above:
                parent_end, inherited = above[-1]
                last = end == parent_end
                branch = inherited + ("└─ " if last else "├─ ")
                margin = inherited + ("   " if last else "│  ")
            lines.append(branch + visible(label))
            above.append((end, margin))
    return lines
