"""All that the leaderboard (`legiboard`) uses of legibench. It is not part of the public surface.

A `Leaderboard` has a `BoardSlot` for each track and suite, and a slot has a `Teacher` for each entry.
Nothing here loads a model library, and no message that it returns names a folder of this machine.
"""

from legibench.api.boards import BoardSlot, FrontPage, Row, Teacher, formula_spans, metric_parts
from legibench.api.leaderboard import Leaderboard
from legibench.errors import counted
from legibench.files.hub import check_repo_id
from legibench.files.writing import scratch_folder
from legibench.metrics.columns import HEADLINE, METRICS, SHOWN_IN
from legibench.metrics.flags import RULES
from legibench.publishing.addresses import addresses_of
from legibench.publishing.release import Space
from legibench.ranking.overview import TASK_SUITES
from legibench.ranking.plots import MAX_NAMED, Plot
from legibench.ranking.render import one_line
from legibench.ranking.scores import MIN_SHARE, MIN_TRACES, WHOLE, View
from legibench.ranking.tables import ABOUT_CPU, number, parts
from legibench.studies.importance.results import CAPTION as STEPS_CAPTION
from legibench.submitting.form import CARD_CONTROLS, MORE_CARD_CONTROLS, READING_CONTROLS
from legibench.submitting.intake import Claim, SubmissionHandler, prompts_of, public_suites
from legibench.traces.card import slugify

__all__ = [
    "ABOUT_CPU",
    "CARD_CONTROLS",
    "HEADLINE",
    "MAX_NAMED",
    "METRICS",
    "MIN_SHARE",
    "MIN_TRACES",
    "MORE_CARD_CONTROLS",
    "READING_CONTROLS",
    "RULES",
    "SHOWN_IN",
    "STEPS_CAPTION",
    "TASK_SUITES",
    "WHOLE",
    "BoardSlot",
    "Claim",
    "FrontPage",
    "Leaderboard",
    "Plot",
    "Row",
    "Space",
    "SubmissionHandler",
    "Teacher",
    "View",
    "addresses_of",
    "check_repo_id",
    "counted",
    "formula_spans",
    "metric_parts",
    "number",
    "one_line",
    "parts",
    "prompts_of",
    "public_suites",
    "scratch_folder",
    "slugify",
]
