"""The claim that a structure lies along the model's own axes."""

from collections.abc import Sequence
from dataclasses import replace

from probes.metrics.names import display_name
from probes.report.claims import ALIGNED, Gain, Verdict, beats_controls, closest, train_command
from probes.report.decodable import needs_word_order, word_order_baseline, word_order_command
from probes.report.runs import SEEDS, Run, compare_seeds, same_except
from probes.report.table import RunTable


def aligned_verdict(
    seeds: Sequence[Run], table: RunTable, metric: str, top_key: str, gain_key: str
) -> Verdict:
    """From the score of the top neurons, `top_key`, and its gain over rotated axes, `gain_key`.

    A few neurons of any layer give the words' positions, and so beat rotated axes. So the top
    neurons must also beat word order, and their gain must beat the same gain at layer 0.
    """
    run = seeds[0]
    label = display_name(metric)
    test = f"{label} on the top neurons, less that on the top rotated axes"
    (over_rotated,) = beats_controls(seeds, ALIGNED, {gain_key: test})
    if over_rotated.holds is None:
        return over_rotated
    if run["layer"] == 0:
        return replace(over_rotated, holds=False, test=f"Layer 0 is itself the control. {test}")

    score_key = f"{top_key.rpartition('/')[0]}/{metric}"
    linear = word_order_baseline(run, table, score_key)
    at_input = _same_at_layer_0(run, table)
    commands = {}
    if not linear and needs_word_order(run, metric):
        commands["linear"] = word_order_command(run)
    if not at_input:
        then = f"python evaluate.py run=THAT_FIT analysis={run['analysis']}"
        commands["the same at layer 0"] = f"{train_command(run, layer=0)}; {then}"
    if commands:
        needs = f"{test}. Needs {' and '.join(commands)}: {'; '.join(commands.values())}"
        return replace(over_rotated, holds=None, test=needs)
    if not over_rotated.holds:
        return over_rotated

    test = f"Gain in {label} of the top neurons over rotated axes, less that at layer 0"
    tests = {test: compare_seeds(seeds, gain_key, at_input)}
    if linear:
        test = f"{label} on the top neurons, less that of control=linear"
        tests[test] = compare_seeds(seeds, top_key, [linear], score_key)
    gains = [Gain(test, metric, found) for test, found in tests.items() if found]
    if len(gains) < len(tests):
        return Verdict(ALIGNED, None, "Its scores cannot be paired with those of its controls")
    return closest(ALIGNED, gains)


def _same_at_layer_0(run: Run, table: RunTable) -> list[Run]:
    """The seeds of the same analysis of the same probe, on the model's input."""
    free = ("layer", "precision", *SEEDS)
    experiment = same_except(run, *free)
    at_input = (other for other in table if other["layer"] == 0 and other not in table.outdated)
    return [other for other in at_input if same_except(other, *free) == experiment]
