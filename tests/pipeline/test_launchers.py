import pytest

from tests.pipeline.test_sweeps import scores
from tests.support import DEMO


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local", "ray"])
def test_a_launcher_gives_the_scores_of_a_plain_sweep(cli, quick, tmp_path, launcher):
    arguments = ["train", "-m", *quick, *DEMO, "layer=1,2", "sweep.report=false"]
    parallel = cli(*arguments, f"launcher={launcher}", f"cache_dir={tmp_path / 'cache'}")
    assert parallel.status == 0, parallel.err
    found, expected = scores(parallel.folder), scores(cli(*arguments).folder)
    assert len(found) == 2
    for name, metrics in expected.items():
        assert found[name] == pytest.approx(metrics, abs=1e-4)
