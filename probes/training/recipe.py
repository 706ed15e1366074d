"""How a probe is optimised."""

from typing import Any, Literal, Self

from probes.core.errors import ProbesError
from probes.core.parts import Natural, Positive, Rate, Settings, later
from probes.data.examples import Batching


class Recipe(Settings):
    """The defaults are the fast recipe's, where neither the probe nor the target has its own."""

    label: str = "fast"
    # "linear" warms up and then decays to zero; "plateau" follows the dev loss and keeps the best.
    schedule: Literal["linear", "plateau"] = "linear"
    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: Rate = 4e-4
    epochs: Positive = 8
    min_steps: Natural = 600  # small corpora get more epochs
    max_steps: Positive | None = None
    warmup_steps: Natural = 20
    patience: Positive = 5
    stop_early: bool = later(False)  # set by giving `patience` with the linear schedule
    batch_words: Positive = 512
    batch_sentences: Positive | None = None  # if set, shuffled batches of this many instead
    scaling: Literal["standardise", "whiten", "none"] = "standardise"
    start: Literal["scaled", "uniform"] = "scaled"

    @classmethod
    def settle(cls, given: dict[str, Any], *suggestions: dict[str, Any]) -> Self:
        """Fill null settings from the suggestions; an earlier one wins over a later."""
        chosen = {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}
        idle = {"batch_words": "batch_sentences"} if "batch_sentences" in chosen else {}
        if chosen.get("schedule") == "plateau":
            idle["warmup_steps"] = "schedule"
        elif "patience" in chosen:
            chosen["stop_early"] = True
        for key, other in idle.items():
            if chosen.get(key):
                raise ProbesError(
                    f"recipe.{key} does nothing with recipe.{other}={chosen[other]}. Drop one."
                )
        for suggestion in suggestions:
            chosen = {k: v for k, v in suggestion.items() if k not in idle} | chosen
        return cls.parse(chosen, "recipe.")

    @property
    def follows_dev(self) -> bool:
        return self.schedule == "plateau" or self.stop_early

    @property
    def batching(self) -> Batching:
        return Batching(self.batch_words, self.batch_sentences)

    def total_steps(self, steps_per_epoch: int) -> int:
        steps = max(self.epochs * steps_per_epoch, self.min_steps)
        return min(steps, self.max_steps or steps)
