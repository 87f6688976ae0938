import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from legibench.metrics.repetition import cue_words, redundancy
from legibench.problems import Problem
from legibench.scoring import measures
from legibench.scoring.measures import MAX_STATEMENTS, measure_text, opens_abruptly, steps_until_answer
from legibench.traces.steps import split_steps

MATH = Problem(id="math-1", task="math", question="Halve 7 - x, where x = 6.", gold=r"\frac{1}{2}")
CHOICE = Problem(id="lsat-1", task="lsat", question="Which?", gold="B", options=("one", "two", "three"))
TERSE = (
    "So answer B.",
    "Thus answer likely B: two.",
    "Hence, answer choice (B).",
    "Answer B.",
    "Therefore choose option B.",
    "I'll pick B.",
    "That gives a pair, which matches option B.",
    "So B is the answer.",
    "I think option B is correct.",
    "So the only possible option is B.",
    "So the answer is B.2.",
)
NO_STATEMENT = (
    "So answer B or C.",
    "So answer B fails.",
    "So answer choice B (two) is impossible.",
    "Answer choice B says two.",
    "If Ann goes last, then B is the answer.",
    "In this scenario Ann has a pair, which is option B.",
    "That is not matching option B.",
    "We pick B for the first slot.",
    "Let's test each answer choice:\n(B) two",
    'I would write {"answer": "B"} if B is correct.',
)


@pytest.mark.parametrize(
    ("problem", "second", "stated_by"),
    [
        (MATH, "So the answer is 1/2.", 2),
        (MATH, "The answer should be 0.5, I think.", 2),
        (MATH, r"We get $\boxed{\dfrac12}$ here.", 2),
        (MATH, "Answer: 1/2", 2),
        (MATH, "The final answer is:\n$$\\frac{1}{2}$$", 3),
        (MATH, "**Final Answer**\n\\boxed{0.5}", 3),
        (MATH, "So the answer is 2.", None),
        (MATH, "Then we multiply by 1/2.", None),
        (MATH, r"I must put the answer in \boxed{}.", None),
        (CHOICE, "So the answer is (B).", 2),
        (CHOICE, "So the answer is (C).", None),
        (CHOICE, "Option B needs a look.", None),
        *(
            (MATH, terse, 2)
            for terse in ("So answer 1/2.", "Thus final answer 0.5.", "So answer y = 1/2.", "Answer 0.5.")
        ),
        *(
            (MATH, other, None)
            for other in ("So answer 2.", "So answer part 1/2 first.", "We must answer 1/2 of them.")
        ),
        *((CHOICE, terse, 2) for terse in TERSE),
        *((CHOICE, terse.replace("B", "C"), None) for terse in TERSE),
        *((CHOICE, other, None) for other in NO_STATEMENT),
    ],
)
def test_the_answer_is_stated_where_a_box_or_a_label_gives_the_gold(problem, second, stated_by):
    thinking = f"Let me begin.\n{second}\nLet me check. It holds. Done."
    steps = split_steps(thinking)
    assert steps_until_answer(problem, thinking, steps) == stated_by


def test_a_flood_of_wrong_answers_does_not_hide_the_right_one():
    thinking = "The answer is 3. " * 2 * MAX_STATEMENTS + "The answer is 1/2. " + "Yes. " * 1000
    assert steps_until_answer(MATH, thinking, split_steps(thinking)) == MAX_STATEMENTS + 1


SEATING = Problem(
    id="lsat-2",
    task="lsat",
    question="Three guests take numbered chairs. Who is last?",
    gold="B",
    options=("Ames", "Bell"),
)
TAKEN_IN, WORKING = "We have three guests, Ames and Bell among them, and numbered chairs. ", "Try Ames in 1, so no. "


@pytest.mark.parametrize(
    ("thinking", "abrupt"),
    [
        (TAKEN_IN + WORKING * 40, False),
        (TAKEN_IN + WORKING * 2, False),
        ("Okay, let me go through this one with some care, a step at a time. " + TAKEN_IN + WORKING * 40, False),
        (TAKEN_IN + WORKING * 40 + TAKEN_IN, False),
        (WORKING * 40, True),
        (WORKING * 2 + TAKEN_IN, True),
        ("三位客人，各坐一把椅子。 " * 200, False),
        ("B", False),
    ],
    ids=["whole", "short", "preamble", "read again", "cut", "short and cut", "another language", "one word"],
)
def test_an_opening_is_abrupt_if_it_says_no_more_of_the_problem_than_the_rest_does(thinking, abrupt):
    assert opens_abruptly(SEATING, thinking) is abrupt
    assert measure_text(SEATING, thinking.strip(), measures.token_counter())["abrupt"] is abrupt


@given(st.lists(st.sampled_from([WORKING, "So Bell is last. ", "x = 3. ", "Hm. "]), min_size=25, max_size=200))
def test_a_trace_that_opens_with_the_problem_is_not_abrupt_whatever_working_follows(working):
    assert not opens_abruptly(SEATING, f"{SEATING.statement} {''.join(working)}")


@pytest.mark.parametrize("steps", [1, 2, 3, 8])
def test_steps_of_one_length_are_even(steps):
    measured = measure_text(CHOICE, " Go on now." * steps, measures.token_counter())
    assert tuple(measured.values()) == (4 * steps, 0.5, None, False, 0)


@settings(max_examples=30)
@given(st.text("ab $\\{}.\n1<|>", min_size=1).filter(str.strip))
def test_any_thinking_has_measures_in_range(thinking):
    measured = measure_text(MATH, thinking.strip(), measures.token_counter())
    assert measured["tokens"] >= 1 and 0 <= measured["first_half"] <= 1 and 0 < (measured["answer_position"] or 1) <= 1


def test_cue_words_are_whole_words():
    assert cue_words("Wait, that's wrong. The waiter was waiting. ALTERNATIVELY, factually, hold on.") == 4


@settings(max_examples=20)
@given(st.integers(0, 1200), st.integers(0, 9))
def test_redundancy_follows_its_definition_at_any_length(steps, seed):
    rows = np.random.default_rng(seed).normal(size=(steps, 12))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    repeats = [(rows[:at] @ rows[at]).max() > 0.8 for at in range(1, steps)]
    assert redundancy(rows) == (pytest.approx(np.mean(repeats)) if repeats else None)


@pytest.mark.slow
def test_the_real_encoder_takes_a_paraphrase_for_a_repeat():
    steps = ["The area of the circle is 9 pi.", "Sam walks three miles home.", "So the circle's area is 9 pi."]
    assert redundancy(measures.sentence_encoder()(steps)) == 0.5
