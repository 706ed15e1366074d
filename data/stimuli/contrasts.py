"""A contrast between conditions, such as `(a - b) - (c - d)`, as a weight for each condition."""

import ast
import re
from collections.abc import Sequence

import numpy as np

from probes.core.errors import ProbesError, suggest

MAX_CHARACTERS = 500

_SYNTAX = "Write a sum or difference of conditions, such as (a - b) - (c - d) or (a + b) / 2 - c."


def parse_contrast(text: str, conditions: Sequence[str]) -> dict[str, float]:
    """The weight of each condition that counts in `text`. Names may hold hyphens and spaces."""
    try:
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"it is over the limit of {MAX_CHARACTERS} characters.")
        tree = ast.parse(_as_python(text, conditions), mode="eval")
        weights = _weights(tree.body, len(conditions))
        if not isinstance(weights, np.ndarray) or not weights.any():
            raise ValueError(f"no condition counts in it. {_SYNTAX}")
    except SyntaxError:
        raise ProbesError(f"analysis.contrasts: {text:.100} cannot be read. {_SYNTAX}") from None
    except ValueError as error:
        raise ProbesError(f"analysis.contrasts: in {text:.100}, {error}") from None
    named = zip(conditions, weights.tolist(), strict=True)
    return {condition: weight for condition, weight in named if weight}


def _as_python(text: str, conditions: Sequence[str]) -> str:
    """The contrast with c0, c1 and so on for the conditions."""
    number = r"\d+\.?\d*|\.\d+"
    names = "|".join(map(re.escape, sorted(conditions, key=len, reverse=True)))
    # A factor comes before a name, since a condition may be called 2.
    tokens = re.compile(
        rf"(?P<factor>/\s*(?:{number})|(?:{number})\s*\*)|(?P<name>{names})(?!\w)"
        rf"|(?P<sign>[-+*()\s]|(?:{number})(?!\w))|(?P<unknown>\w+|.)",
        re.IGNORECASE,
    )

    def translate(token: re.Match[str]) -> str:
        if token["unknown"]:
            hint = suggest(token["unknown"], conditions)
            raise ValueError(f"there is no condition {token['unknown']}. {hint:.300}")
        if not token["name"]:
            return token[0]
        if token["name"] in conditions:
            return f" c{conditions.index(token['name'])} "
        return f" c{[name.lower() for name in conditions].index(token['name'].lower())} "

    plain = text.translate(str.maketrans("−–", "--")) if not re.search("[−–]", names) else text
    return tokens.sub(translate, plain).strip()


def _weights(node: ast.expr, size: int) -> np.ndarray | float:
    """A weight for each condition, (size,), or else a plain number."""
    match node:
        case ast.Name(id=name):
            return np.eye(1, size, int(name[1:]))[0]
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return _weights(operand, size) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left=left_node, op=sign, right=right_node):
            left, right = _weights(left_node, size), _weights(right_node, size)
            numbers = isinstance(left, float) + isinstance(right, float)
            if isinstance(sign, ast.Add | ast.Sub) and numbers != 1:
                return left + right if isinstance(sign, ast.Add) else left - right
            if isinstance(sign, ast.Mult) and numbers:
                return left * right
            if isinstance(sign, ast.Div) and isinstance(right, float) and right:
                return left / right
    raise SyntaxError
