import pytest

from probes.core.errors import ProbesError
from probes.data.stimuli.contrasts import parse_contrast

CONDITIONS = ["a", "b", "no-comma", "no", "very long", "2", "a+"]


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("a-b", {"a": 1, "b": -1}),
        ("A − B", {"a": 1, "b": -1}),
        ("(a - b) - (no-comma - no)", {"a": 1, "b": -1, "no-comma": -1, "no": 1}),
        ("(a + very long) / 2 - 2", {"a": 0.5, "very long": 0.5, "2": -1}),
        ("-a + 2 * b - b * 0.5", {"a": -1, "b": 1.5}),
        ("a+ - a", {"a+": 1, "a": -1}),
    ],
)
def test_a_contrast_gives_each_condition_a_weight(text, weights):
    assert parse_contrast(text, CONDITIONS) == weights


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a - nocomma", "no condition nocomma. Did you mean no-comma"),
        ("a > b", "no condition >"),
        ("a - a", "no condition counts"),
        *((text, "cannot be read") for text in ("a * b", "a + 1", "(a - b", "a b", "a / 0", "")),
    ],
)
def test_a_bad_contrast_is_named(text, message):
    with pytest.raises(ProbesError, match=message):
        parse_contrast(text, CONDITIONS)
