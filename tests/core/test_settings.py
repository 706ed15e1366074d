import pytest

from probes.core.errors import ProbesError
from probes.core.parts import Positive, Settings, build_part
from tests.support import DEMO


class Example(Settings):
    sizes: tuple[Positive, ...] = ()
    names: list[str] | None = None
    either: str | tuple[str, ...] = ()


def test_one_value_stands_for_a_list_of_one():
    parsed = Example.parse({"sizes": 8, "names": 1, "either": "a"})
    assert (parsed.sizes, parsed.names, parsed.either) == ((8,), ["1"], "a")
    assert Example.parse({"names": None}).names is None
    with pytest.raises(ProbesError, match="sizes=0 is not valid"):
        Example.parse({"sizes": 0})


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [("basis", "sizes", 8), ("erase", "curve", 0.5), ("behaviour", "paradigms", 1)],
)
def test_an_analysis_takes_one_value_for_a_list(kind, key, value):
    one, listed = (build_part("analysis", {"kind": kind, key: v}) for v in (value, [value]))
    assert one == listed


@pytest.mark.parametrize("setting", ["rank=1000000000", f"rank={10**30}", f"seed={2**64}"])
def test_a_huge_number_is_refused_by_name(cli, quick, setting):
    cli("train", *quick, *DEMO, setting).refused(setting)
