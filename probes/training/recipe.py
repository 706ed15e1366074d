"""How a probe is optimised."""

from typing import Any, Literal, Self

from probes.core.errors import ProbesError
from probes.core.parts import Natural, Positive, Rate, Settings, later
from probes.data.examples import Batching


class Recipe(Settings):
    """The `recipe` settings: the optimiser, its schedule, the batches and the input scaling.

    The defaults are those of `recipe=fast`, and apply unless the probe or the target has its own.
    """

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
        """Build a recipe, filling null settings from the suggestions; an earlier one wins.

        Raises if the user set a key that another of their settings would make ineffective.
        """
        chosen = {
            key: value
            for key, value in given.items()
            if value is not None or key not in cls.model_fields
        }
        unused = {}  # a key that has no effect -> the key that is the reason
        if "batch_sentences" in chosen:
            unused["batch_words"] = "batch_sentences"
        if chosen.get("schedule") == "plateau":
            unused["warmup_steps"] = "schedule"
        elif "patience" in chosen:
            chosen["stop_early"] = True
        for key, other in unused.items():
            if chosen.get(key):
                raise ProbesError(
                    f"recipe.{key} does nothing with recipe.{other}={chosen[other]}. Drop one."
                )
        for suggestion in suggestions:
            usable = {key: value for key, value in suggestion.items() if key not in unused}
            chosen = usable | chosen
        return cls.parse(chosen, "recipe.")

    @property
    def follows_dev(self) -> bool:
        """Whether the dev loss is measured after each epoch, to decide when to stop."""
        return self.schedule == "plateau" or self.stop_early

    @property
    def batching(self) -> Batching:
        """The size of training batches, in words or in sentences."""
        return Batching(self.batch_words, self.batch_sentences)

    def total_steps(self, steps_per_epoch: int) -> int:
        """The steps in `epochs` epochs, raised to `min_steps` and then cut to `max_steps`."""
        steps = max(self.epochs * steps_per_epoch, self.min_steps)
        return min(steps, self.max_steps or steps)
