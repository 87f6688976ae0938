"""Signs that a teacher's traces were shaped to raise FOTU. docs/controls.md shows how the thresholds were set."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from legibench.metrics.bootstrap import Draws, Estimate, Reals, Resamples

# In bins of the curve, of which there are 50.
EARLY = slice(5, 11)
JUMP_WIDTH, LAST_JUMP_START = 12, 15


@dataclass(frozen=True)
class Rule:
    threshold: float
    about: str
    # Whether the statistic is an estimate from a sample of traces, and not a plain count.
    has_interval: bool = True


RULES = {
    "instant": Rule(0.20, "the students' gain from the very first steps"),
    "early": Rule(0.25, "the students' gain from the first 10% to 20% of a trace"),
    "jump": Rule(0.55, "the students' largest gain within a quarter of a trace (starting in its first 30%)"),
    "uneven": Rule(0.60, "the share of the tokens that lie in the first half of the steps"),
    "abrupt": Rule(0.38, "the share of traces that open in the middle of the working"),
    "withheld": Rule(0.10, "the share of problems with no reply (or a correct one without thinking)", False),
}


@dataclass(frozen=True)
class Flag:
    name: str
    task: str
    value: float

    @property
    def reason(self) -> str:
        rule = RULES[self.name]
        digits = next((n for n in range(2, 6) if round(self.value, n) != rule.threshold), 6)
        whole = " with all of its interval" if rule.has_interval else ""
        return f"{rule.about} is {self.value:.{digits}f} on {self.task}, above {rule.threshold:.2f}{whole}"

    def __str__(self) -> str:
        return f"Flagged {self.name}: {self.reason}."


def signs(values: Mapping[str, Reals], curves: Reals, resamples: Resamples) -> dict[str, dict[str, Estimate]]:
    """Compute each rule's statistic by probed task, from `(problem, student)` values and their curves.

    A gain is the rise in the students' accuracy, as a share of what they get wrong with no trace. So it means the
    same among options, where they start at chance.
    """
    curve = curves.mean(1, dtype=float)
    start, starts = curve[:, :1], np.arange(LAST_JUMP_START + 1)
    # Each is a ratio of two sums over problems. Of several columns, the largest counts.
    ratios = {
        "instant": (values["second"].mean(1, keepdims=True) - start, 1 - start),
        "early": (curve[:, EARLY].mean(1, keepdims=True) - start, 1 - start),
        "jump": (curve[:, starts + JUMP_WIDTH] - curve[:, starts], 1 - start),
        "uneven": (values["first_half"], None),
        "abrupt": (values["abrupt"], None),
        "withheld": (values["withheld"], None),
    }
    found: dict[str, dict[str, Estimate]] = {task: {} for task in resamples.tasks}
    for name, (part, whole) in ratios.items():
        shares = resamples.means(part, RULES[name].has_interval).max(-1)
        if whole is not None:
            room = resamples.means(whole)[..., 0]
            shares = shares / np.where(room > 0, room, np.nan)
        for task, draws, units in zip(found, shares.T, resamples.units(~np.isnan(part[:, 0])), strict=True):
            found[task][name] = Draws(draws, units).estimate()
    return {task: found[task] for task, part in resamples.tasks.items() if not np.isnan(start[part]).all()}


def flags(signs_by_task: Mapping[str, Mapping[str, Estimate]]) -> Iterator[Flag]:
    """Judge each task alone, so that two honest ones cannot hide a third.

    The whole interval must be above the threshold, so that few or noisy traces raise no flag.
    """
    for (name, rule), (task, estimates) in product(RULES.items(), signs_by_task.items()):
        value, low, _ = estimates[name]
        least = low if rule.has_interval else value
        # Rounded, so that a share that equals a threshold is not taken to be past it.
        if value is not None and least is not None and round(least, 6) > rule.threshold:
            yield Flag(name, task, value)
