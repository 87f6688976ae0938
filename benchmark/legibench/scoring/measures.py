"""What is measured on a trace's own text, whatever the track: its length and its redundancy."""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import pyarrow as pa

from legibench.grading import GRADER_VERSION, grade_problem
from legibench.grading.extract.commitment import ADVERBS, LABEL
from legibench.metrics.columns import TEXT_FORMULAS
from legibench.metrics.repetition import SAME_MEANING, redundancy
from legibench.models.download import ModelRef, download_model
from legibench.models.engines import open_encoder
from legibench.models.engines.jobs import Encoder
from legibench.models.tokenizer import ModelTokenizer
from legibench.problems import Problem
from legibench.results.formats import MEASURES_SCHEMA
from legibench.results.outcomes import Attempt, Teacher
from legibench.scoring.store import Save, Store
from legibench.traces.steps import SPLITTER_VERSION, Span, split_steps

# Raise this with any change to a value below, so that stored ones are measured again.
VERSION = 3
# The order of a stored row, after its gold answer. A new column goes at the end.
TEXT_COLUMNS = ("tokens", "first_half", "answer_position", "abrupt", *TEXT_FORMULAS)
OPENING_WORDS = 50
# Each costs a comparison. A trace that has stated this many answers counts as having stated its own.
MAX_STATEMENTS = 200

_STATES_AN_ANSWER = re.compile(rf"{LABEL}|\\boxed|\\fbox")
_LEADS_ON = re.compile(r"(?i:[:=]|\bis|\bbe|answer)[\s*_]*\Z")
# A label that states nothing: the heading of a list of options, or an example of the reply's format.
_FALSE_LABEL = re.compile(
    r'(?is)\b(?:each|every) answer(?: choice| option)?[*_]*:[\s*_]*\Z|\A(?=.*\bif\b)(?=.*\{"answer")'
)

# Thinking is terser than the replies that the grader is made for, so `_restated` rewrites these forms for it.
_SO = rf"(?i:\b(?:so|thus|hence|therefore|likely),?{ADVERBS}) "
_OPTION = r"(?i:option|(?:answer )?choice|answer) "
# A letter that opens no clause: "option B fails" is not a choice of B.
_LETTER = r"\(?[A-J]\b(?!['’-]|\)?\** (?!because|since|as\b)[a-z]+(?: [a-z]|s\b))"
# "So answer D.", "Thus final answer 27.", or a step that is only "Answer D."
_NO_VERB = re.compile(
    rf"(?:{_SO}(?:the |final |correct )*|\b[Ff]inal |\b[Tt]he (?=answer (?:likely|probably)))answer{ADVERBS} "
    rf"(?:(?:choice |option |letter )?(?={_LETTER})|(?!\(?[A-J]\b|[a-z]{{2,}}\b(?![(/=])))"
    r"|\AAnswer (?:choice (?=\(?[A-J]\)?\.\Z)|(?=\S+\.\Z))"
)
# "Thus choose C.", "That matches option B.", "So the only valid option is D."
_CHOOSES = re.compile(
    rf"(?:(?:{_SO}|\b(?:I|[Ww]e|[Ll]et)(?:['’](?:ll|d|s)| will| would)? )(?:answer|choose|pick|select|go with) "
    rf"(?:{_OPTION}|(?=\(?[A-J]\)?(?:\.?\Z|:)))"
    rf"|(?<!not )(?<!n't )(?i:\b(?:match(?:es|ing)|correspond(?:s|ing) to|(?:which|that|this)(?: is|['’]s))) {_OPTION}"
    r"|\b(?:correct|right|best|only (?:valid|possible|remaining)) (?:option|choice) is (?:option )?)"
    rf"(?={_LETTER})"
)
# "So A is the answer.", "Option C is correct."
_CHOSEN = re.compile(
    rf"(?:(?P<named>\b{_OPTION})|(?<![\w(-]))\(?(?P<letter>[A-J])\)? (?:is|(?:must|would|should) be|seems to be)"
    rf"{ADVERBS} (?:the (?:correct |right |best )?answer\b"
    r"|(?(named)(?:the )?correct(?: one| choice| option)?(?=[.,])|(?!)))"
)
# The grader takes "C.1" for a name, and after a label it is option C with its text.
_LETTER_THEN_TEXT = re.compile(r"(\banswer (?:is|\w+ be) [A-J]\.)(?=\d)")
# A step that only tries an option out, or passes a verdict on it.
_TRIES_AN_OPTION = re.compile(
    r"(?i)\b(?:if|whether|suppose|in (?:this|that|the above) (?:case|scenario|schedule)|(?:im)?possible(?! [oc])"
    r"|invalid|(?:is|be) (?:true|false))\b"
)

_WORD = re.compile(r"[^\W_]+")


def measure_text(problem: Problem, thinking: str, tokenizer: ModelTokenizer) -> dict[str, Any]:
    """Return the `TEXT_COLUMNS` of one trace."""
    steps = split_steps(thinking)
    ends, n = [0, *(end for _, end in steps)], len(steps)
    # The middle step of an odd number is shared between the halves.
    _, (before, after, tokens) = tokenizer.prefixes(thinking, [ends[n // 2], ends[-(-n // 2)], ends[n]], keep=0)
    stated_by = steps_until_answer(problem, thinking, steps)
    return {
        "tokens": tokens,
        "first_half": (before + after) / 2 / max(tokens, 1),
        "answer_position": stated_by and stated_by / n,
        "abrupt": opens_abruptly(problem, thinking),
        **{name: formula(thinking) for name, formula in TEXT_FORMULAS.items()},
    }


def steps_until_answer(problem: Problem, thinking: str, steps: Sequence[Span]) -> int | None:
    """Count the steps until the gold answer is stated: in a box, after "the answer is", or as in "So answer D"."""
    statements = 0
    for at, (start, end) in enumerate(steps):
        step = thinking[start:end]
        if _FALSE_LABEL.search(step):
            continue
        last, readings = at, []
        if _STATES_AN_ANSWER.search(step + "\n"):
            last = min(at + 1, len(steps) - 1) if _LEADS_ON.search(step) else at
            readings.append(thinking[start : steps[last][1]])
        if (restated := _restated(step, problem)) != step:
            readings.append(restated)
        if readings:
            statements += 1
            if statements > MAX_STATEMENTS or any(grade_problem(text, problem).correct for text in readings):
                return last + 1
    return None


def _restated(step: str, problem: Problem) -> str:
    """Rewrite each terse statement of an answer as "the answer is ..."."""
    if not problem.options:
        return _NO_VERB.sub(" the answer is ", step)
    if _TRIES_AN_OPTION.search(step):
        return step
    step = _CHOOSES.sub(" the answer is ", _NO_VERB.sub(" the answer is ", step))
    return _LETTER_THEN_TEXT.sub(r"\1 ", _CHOSEN.sub(r"the answer is (\g<letter>)", step))


def opens_abruptly(problem: Problem, thinking: str) -> bool:
    """Detect a trace whose start was cut off. A whole one takes in the problem first, and then moves away from it.

    The opening is held against the rest of its own trace, so a terse teacher and a wordy one are judged alike.
    """
    asked = {word for word in _WORD.findall(problem.statement.lower()) if len(word) > 3}
    words = _WORD.findall(thinking.lower())
    width = min(OPENING_WORDS, len(words) // 2)
    if not width:
        return False
    opening, *later = (
        len(asked.intersection(words[at : at + width])) for at in range(0, len(words) - width + 1, width)
    )
    # A stretch with none of the problem's words shows nothing: the trace may be all symbols, or in another language.
    return sum(count >= max(opening, 1) for count in later) > len(later) / 4


COUNTER = ModelRef(model="HuggingFaceTB/SmolLM2-135M-Instruct", revision="12fd25f77366fa6b3b4b768ec3050bf629380bac")
ENCODER = ModelRef(model="sentence-transformers/all-MiniLM-L6-v2", revision="1110a243fdf4706b3f48f1d95db1a4f5529b4d41")
_TOKENIZER_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
_ENCODER_FILES = ("modules.json", "sentence_bert_config.json", "1_Pooling/config.json", "model.safetensors")


@cache
def token_counter() -> ModelTokenizer:
    return ModelTokenizer(COUNTER, download_model(COUNTER, role="tokenizer", weights=False, files=_TOKENIZER_FILES))


def sentence_encoder() -> Encoder:
    return open_encoder(download_model(ENCODER, role="sentence encoder", files=_TOKENIZER_FILES + _ENCODER_FILES))


REDUNDANCY = f"redundancy {ENCODER.revision} {SAME_MEANING}, splitter {SPLITTER_VERSION}"
# The work grows with the square of the steps. Real traces have a tenth of these at most.
MAX_STEPS_COMPARED = 20_000
_SAVED_AT_ONCE = 50


def measures_table(attempts: Sequence[Attempt], teacher: Teacher, store: Store) -> pa.Table:
    """Build measures.parquet, measuring the text that is not stored. Redundancy is null where it is not stored."""

    def measure(attempt: Attempt) -> list[Any]:
        values = measure_text(attempt.problem, teacher.thinking(attempt), token_counter())
        return [_golds(attempt), *(values[name] for name in TEXT_COLUMNS)]

    def is_valid(attempt: Attempt, stored: list[Any]) -> bool:
        # A corrected gold answer can move the step where it is first stated, and a shorter row lacks a newer column.
        return bool(stored[0] == _golds(attempt) and len(stored[1:]) == len(TEXT_COLUMNS))

    kind = f"text {VERSION}, splitter {SPLITTER_VERSION}, grader {GRADER_VERSION}"
    texts = store.cached(kind, attempts, _key, partial(_in_batches, measure), is_valid=is_valid)
    redundancies = store.load(REDUNDANCY)
    rows = [
        {"problem": attempt.key, "trace_hash": _key(attempt), "redundancy": redundancies.get(_key(attempt))}
        | dict(zip(TEXT_COLUMNS, texts[_key(attempt)][1:], strict=True))
        for attempt in attempts
    ]
    return pa.Table.from_pylist(rows, MEASURES_SCHEMA)


def measure_redundancy(
    attempts: Sequence[Attempt], teacher: Teacher, store: Store, load_encoder: Callable[[], Encoder]
) -> None:
    """Store the redundancy of the traces that have none. `load_encoder` is called for each, so it must cache."""

    def measure(attempt: Attempt) -> float | None:
        thinking = teacher.thinking(attempt)
        steps = [thinking[start:end] for start, end in split_steps(thinking)[:MAX_STEPS_COMPARED]]
        return redundancy(load_encoder()(steps))

    store.cached(REDUNDANCY, attempts, _key, partial(_in_batches, measure), label="traces checked for redundancy")


def _in_batches(measure: Callable[[Attempt], Any], attempts: Sequence[Attempt], save: Save) -> None:
    for start in range(0, len(attempts), _SAVED_AT_ONCE):
        save({_key(attempt): measure(attempt) for attempt in attempts[start : start + _SAVED_AT_ONCE]})


def _key(attempt: Attempt) -> str:
    return str(attempt.trace_hash)


def _golds(attempt: Attempt) -> str:
    return " or ".join(attempt.problem.golds)
