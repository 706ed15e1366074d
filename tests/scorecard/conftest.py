import pytest

from tests.analyses.conftest import language_model  # noqa: F401


@pytest.fixture(scope="session")
def tiny():
    """Settings for a scorecard that takes a second or two."""
    data = {"dataset": "demo", "dataset.sentences": 80, "rank": 4, "recipe.max_steps": 3}
    return data | {"analysis.suite": "agreement", "analysis.limit": 6, "precision": "fp32"}
