"""Every metric and stored column, defined once. Schemas, checks, tables, the dataset and the leaderboard read this.

To add one, write its formula, add it to `COLUMNS` with `optional=True`, and name it in the tables at the end. The
formula of a text column goes in repetition.py, and that of a headline metric in transfer.py.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

import numpy as np

from legibench.metrics.bootstrap import Reals
from legibench.metrics.repetition import cue_words

HIGHER, LOWER, NEITHER = "Higher is better.", "Lower is better.", "Neither direction is better."
SHORTER = "Lower is quicker to read."


@dataclass(frozen=True)
class Metric:
    """A column without a label is stored for other metrics and for the flags, and is never shown."""

    label: str = ""
    about: str = ""
    direction: str = NEITHER
    full_name: str = ""
    digits: int = 3
    least: float = 0
    most: float = 1
    has_interval: bool = True
    # For a share that often lies at 0 or 1, where a bootstrap's interval is too narrow.
    wilson: bool = False
    # Its Arrow type, and whether one trace's value may be empty or zero.
    dtype: str = "float64"
    nullable: bool = False
    nonzero: bool = False
    # Results that were stored before the column was added lack it, and read as if it were empty.
    optional: bool = False
    # Set for a column that is computed from the thinking alone.
    formula: Callable[[str], float] | None = None

    @property
    def description(self) -> str:
        return " ".join(filter(None, (self.full_name and f"{self.full_name}.", self.about, self.direction)))

    @property
    def short_label(self) -> str:
        return self.label if self.label.isupper() else self.label.lower().removesuffix(" rate")

    def accepts(self, values: Reals) -> bool:
        """Return whether the traces' stored values are all valid. NaN stands for an empty cell."""
        valid = np.isfinite(values) & (values >= self.least) & (values <= self.most)
        if self.nonzero:
            valid &= values != 0
        if self.nullable or self.optional:
            valid |= np.isnan(values)
        return bool(valid.all())


COLUMNS = {
    "fotu": Metric(
        "FOTU",
        "How often the students solve a problem from a part of the trace, averaged from its start to its end.",
        HIGHER,
        "First-order transfer utility",
    ),
    "accuracy": Metric(
        "Accuracy", "The share of the suite's problems that the teacher itself got right.", HIGHER, wilson=True
    ),
    "sotu": Metric(
        "SOTU",
        "How evenly the points where students first succeed are spread along the traces.",
        "Higher is better: more evenly.",
        "Second-order transfer utility",
    ),
    "regression_rate": Metric("Regression rate", "How often reading on turns a student from right to wrong.", LOWER),
    "baseline": Metric("Baseline", "How often the students are right with no trace at all.", wilson=True),
    "lift": Metric("Lift", "FOTU minus the baseline: what the trace adds.", HIGHER, least=-1),
    "tokens": Metric(
        "Tokens",
        "The mean length of the thinking, in SmolLM2's tokens.",
        SHORTER,
        digits=0,
        most=inf,
        dtype="int32",
        nonzero=True,
    ),
    "steps": Metric("Steps", "The mean length of the thinking, in sentences.", SHORTER, digits=0, most=inf),
    "redundancy": Metric(
        "Redundancy", "The share of sentences that mean much the same as an earlier one.", LOWER, nullable=True
    ),
    "backtracking": Metric(
        "Backtracking",
        "Approaches given up or corrected in a trace, as a judge model counts them.",
        digits=2,
        most=inf,
        nullable=True,
    ),
    "cue_words": Metric(
        "Cue words",
        'Words like "wait" and "actually" in a trace, which is no count of backtracks.',
        digits=1,
        most=inf,
        dtype="int32",
        formula=cue_words,
    ),
    "fotu_common": Metric(
        "FOTU, common",
        "FOTU on one set of problems that the ranked teachers share, for a teacher that got them all right.",
        HIGHER,
    ),
    "fotu_length": Metric(
        "FOTU, length-controlled", "FOTU minus what a teacher of this length scores on this board.", HIGHER, least=-1
    ),
    "fotu_all": Metric(
        "FOTU, all problems",
        "FOTU with the teacher's wrong and missing problems of the track's sample counted as 0.",
        HIGHER,
    ),
    "at_512": Metric(
        "At 512 tokens", "How often the students are right after at most 512 tokens of a trace.", HIGHER, wilson=True
    ),
    "answer_position": Metric(
        "Answer position",
        "How far through its sentences the median trace first states the answer, if it does.",
        digits=2,
        has_interval=False,
        nullable=True,
    ),
    "overflow_share": Metric(
        "Overflow", "The share of probes whose prefix was too long to read whole.", LOWER, has_interval=False
    ),
    "first_bin": Metric(about="The bin of the first correct probe.", least=1, most=50, nullable=True),
    "second": Metric(about="The outcome of the probe after the first.", nullable=True),
    "first_half": Metric(about="The share of the tokens that lie in the first half of the steps."),
    "abrupt": Metric(about="Whether the trace opens in mid-working.", dtype="bool", nullable=True),
}
METRICS = {name: metric for name, metric in COLUMNS.items() if metric.label}
TEXT_FORMULAS = {name: metric.formula for name, metric in COLUMNS.items() if metric.formula}

# The stored columns of curves.parquet and of measures.parquet, in order.
PER_TRACE = ("fotu", "first_bin", "regression_rate", "baseline", "second", "at_512")
MEASURES = ("tokens", "first_half", "answer_position", "abrupt", *TEXT_FORMULAS, "redundancy")

# Every ranking shows these two.
HEADLINE = ("fotu", "accuracy")
# The metrics of each table, in order. The leaderboard shows its own until a visitor chooses others.
SHOWN_IN = {
    "score": ("accuracy", "fotu", "sotu", "regression_rate", "baseline", "lift"),
    "score text": ("tokens", "steps", "redundancy", "backtracking"),
    "ranking": (*HEADLINE, "sotu", "regression_rate", "tokens"),
    "companions": ("fotu", "fotu_common", "fotu_length", "fotu_all", "at_512", "baseline", "lift"),
    "efficiency": ("tokens", "steps", "redundancy", "cue_words", "answer_position", "overflow_share", "backtracking"),
    "comparison": ("fotu", "at_512", "regression_rate", "tokens", "redundancy", "backtracking", "accuracy", "fotu_all"),
    "leaderboard": (
        *("sotu", "regression_rate", "tokens", "redundancy", "backtracking"),
        *("fotu_common", "fotu_length", "fotu_all", "at_512"),
    ),
    "leaderboard comparison": ("fotu", "at_512", "regression_rate", "tokens", "redundancy"),
}
