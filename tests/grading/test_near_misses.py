"""Model-written and model-labelled responses in which something beside the answer looks like one.

Columns are separated by ` ¦ `, and ↵ is a line break. An answer of `-` is none.
"""

import pytest

from legibench.grading import grade

OPTIONS = {
    "amps": ["1.5 A", "2.0 A", "3.3 A", "4.0 A"],
    "charges": ["4 C", "5 C", "6 C", "7 C"],
    "doses": ["5 mg", "10 mg", "20 mg", "40 mg"],
    "symbols": ["5 meV", "10 mm", "COCl2", r"2\delta x", "(2R,3S)", "CO and NO"],
    "words": ["a cyclic ether", "Ann and Bo", "3 moles of NaCl", "The rate doubles"],
}

BY_TEXT = r"""
amps ¦ C ¦ The current is $\boxed{3.3}$ A.
amps ¦ C ¦ $I = \boxed{3.3}\,\text{A}$
amps ¦ C ¦ \boxed{I = 3.3}~\mathrm{A}
amps ¦ C ¦ The current is \boxed{3.3} (A)
amps ¦ C ¦ So \boxed{3.3} A is the answer.
amps ¦ C ¦ \boxed{3.3} A (option C)
amps ¦ - ¦ The current is \boxed{3.1} A.
amps ¦ A ¦ \boxed{1.5} A
charges ¦ A ¦ The charge is $\boxed{4}$ C.
doses ¦ B ¦ The dose is \boxed{10} mg.
doses ¦ - ¦ The dose is \boxed{10} mg/kg.
doses ¦ B ¦ \boxed{B) 20 mg}
doses ¦ B ¦ \boxed{20\text{ mg}} (option B)
doses ¦ B ¦ \boxed{20\text{ mg (B)}}
doses ¦ B ¦ \boxed{20 mg} (B).
doses ¦ B ¦ \boxed{20 mg} → B
doses ¦ B ¦ \boxed{20 mg}, i.e. choice B.
doses ¦ B ¦ \boxed{20 mg}, which is option B.
doses ¦ B ¦ The answer is B: \boxed{20 mg}
doses ¦ B ¦ (B) \boxed{20 mg}
doses ¦ B ¦ The answer is 20 mg (option B).
doses ¦ C ¦ \boxed{20 mg}. Option B is too small.
doses ¦ C ¦ \boxed{20 mg}, not option B.
doses ¦ C ¦ The answer is B. No, it doubles: \boxed{20 mg}
symbols ¦ - ¦ \boxed{5 MeV}
symbols ¦ - ¦ \boxed{10 mM}
symbols ¦ - ¦ The answer is 10 Mm.
symbols ¦ - ¦ \boxed{CoCl2}
symbols ¦ - ¦ \boxed{2\Delta x}
symbols ¦ - ¦ \boxed{\text{(2R,3s)}}
symbols ¦ - ¦ \boxed{\text{Co and No}}
symbols ¦ A ¦ \boxed{5\ \text{meV}}
symbols ¦ C ¦ \boxed{\text{COCl}_2}
words ¦ A ¦ \boxed{\text{Cyclic Ether}}
words ¦ B ¦ The answer is ann and bo.
words ¦ C ¦ Answer: 3 Moles of NaCl
words ¦ D ¦ \boxed{\text{THE RATE DOUBLES}}
"""

BY_LETTER = r"""
- ¦ The current is $\boxed{3.3}$ A.
- ¦ $Q = \boxed{2 \times 10^{-6}}\,\text{C}$
- ¦ $T = \boxed{25^\circ}\text{C}$
- ¦ So \boxed{3.3} A is the answer.
C ¦ \boxed{3.3} (C)
C ¦ \boxed{3.3} → C
C ¦ \boxed{3.3 V} **C**
C ¦ \boxed{3.3} A, which is option C.
C ¦ {"answer": "C", "alternative_answer": "B"}
C ¦ {"answer": "C", "initial_answer": "B"}
C ¦ {"answer": "C", "rejected_answer": "B"}
C ¦ {"answer": "C", "second_best_answer": "B"}
C ¦ {"first_answer": "B", "choice": "C"}
C ¦ {"answer": "B", "revised_answer": "C"}
C ¦ {"initial_answer": "B", "final_answer": "C"}
C ¦ {"predicted_answer": "C"}
C ¦ {"why": "One try says the answer is B.", "selected_answer": "C"}
C ¦ {"answer": "C", "friends_answer": "B"}
- ¦ {"rejected_answer": "B"}
C ¦ Answer: C↵The second best answer is B.
C ¦ Answer: C↵↵The runner-up answer is B.
C ¦ Answer: C↵The next closest option is B.
C ¦ Answer: C↵The second most likely answer is B.
C ¦ **Answer:** C↵**Alternative answer:** B
C ¦ \boxed{C}↵Backup answer: \boxed{B}
C ¦ C is correct.↵Second choice: B
C ¦ My initial answer is C. It passes every rule.
C ¦ The answer is C. Hmm, the answer is B. No, my original answer is C.
C ¦ Many would say the answer is B, but it is C.
C ¦ Most students think the answer is B, but it's C.
C ¦ At first glance the answer is B, but it must be C.
C ¦ The textbook says the answer is B, but it is C.
C ¦ The answer is C, but it is B that comes first.
C ¦ The answer is C. Some argue that the answer is B.
C ¦ Answer: C↵A less likely answer is B.
- ¦ Answer: B. Then again, maybe C.
C ¦ Most chemists would say the answer is C.
- ¦ The answer is B. Or maybe C.
- ¦ Answer: B↵Or perhaps (C).
- ¦ The answer is B... or is it C?
- ¦ \boxed{B}. Or possibly C.
C ¦ The answer is C. Maybe B looks right, but it breaks rule 2.
- ¦ \boxed{\text{None}} (B is closest, but is wrong)
- ¦ The closest option is B, though it is not correct.
C ¦ None is exact. C is closest, but it is rounded.
C ¦ The answer is C, but it is wrong to ignore friction.
"""

# The question, the response, a gold that it earns, and one that it does not.
MATHS = r"""
Find x. ¦ Therefore, x = 7.↵Confidence: 5 ¦ 7 ¦ 5
Find x. ¦ Thus x = 7.↵↵**Difficulty:** 5 ¦ 7 ¦ 5
Find x. ¦ x = 7↵Confidence level (1-5): 5 ¦ 7 ¦ 5
Find x. ¦ Hence x = 7.↵Steps used: 3↵Rating: 5 ¦ 7 ¦ 5
Find x. ¦ So x = 7. My confidence is 5. ¦ 7 ¦ 5
How many? ¦ So each row has 6.↵Total: 18 ¦ 18 ¦ 6
How many pears? ¦ So each bag has 6.↵Pears: 18↵Rating: 5 ¦ 18 ¦ 5
Find x. ¦ {"answer": 7, "initial_answer": 5} ¦ 7 ¦ 5
Find x. ¦ The answer is 5. Or maybe 7. ¦ - ¦ 5
Find x. ¦ The answer is $\boxed{5}\sqrt{2}$. ¦ 5\sqrt2 ¦ 5
Find the area. ¦ It is $\boxed{5}\,\pi$ square units. ¦ 5\pi ¦ 5
Find x. ¦ The answer is $-\boxed{5}$. ¦ -5 ¦ 5
Find x. ¦ So x = -\boxed{2 + 3} ¦ -5 ¦ 1
Find x. ¦ \frac{\boxed{5}}{2} ¦ 2.5 ¦ 5
Find x. ¦ $x = \dfrac{1}{\boxed{5}}$ ¦ 0.2 ¦ 5
Find x. ¦ $x = \boxed{5}/2$ ¦ 2.5 ¦ 5
Find x. ¦ $x = 2\sqrt{\boxed{5}}$ ¦ \sqrt{20} ¦ 5
The area is $K\pi$. What is $K$? ¦ It is $\boxed{5}\pi$. ¦ 5 ¦ 5\pi
The side is $a\sqrt{2}$. Find $a.$ ¦ It is $\boxed{5}\sqrt{2}$. ¦ 5 ¦ 5\sqrt2
What is the numerator? ¦ We get $\frac{\boxed{5}}{2}$. ¦ 5 ¦ 2.5
Expand it. ¦ The term is $\boxed{5}x^2$. ¦ 5 ¦ 5x^2
Find the angle. ¦ It is $\boxed{5}^\circ$. ¦ 5 ¦ 25
Find x. ¦ Result:↵- \boxed{5} ¦ 5 ¦ -5
Find x. ¦ Answer - \boxed{5} ¦ 5 ¦ -5
Find x. ¦ So $9 - \boxed{5} = 4$. ¦ 5 ¦ -5
Find x. ¦ So $\frac{\boxed{5}}{2} = 2.5$. ¦ 5 ¦ 2.5
Find x. ¦ $\mathbf{\boxed{5}}$ ¦ 5 ¦ -5
Find x. ¦ Therefore, x^2 = 5. ¦ - ¦ 5
What is the value of $n$? ¦ \boxed{\sqrt{n} = 5} ¦ - ¦ 5
Solve for $t$: $2|t| = 10$. ¦ Thus $|t| = 5$. ¦ - ¦ 5
Find $x^2$. ¦ Therefore, x^2 = 5. ¦ 5 ¦ 25
Find x. ¦ Therefore, the answer must exceed 5. ¦ - ¦ 5
Find x. ¦ Hence x stays below 5. ¦ - ¦ 5
Find x. ¦ Thus I am stuck at step 5. ¦ - ¦ 5
Find x. ¦ So the error lies in equation 5. ¦ - ¦ 5
Find x. ¦ There are 5 cases left to check. ¦ - ¦ 5
Find x. ¦ So we have 5 more possibilities to consider. ¦ - ¦ 5
Find x. ¦ Thus 5 values remain to be tested. ¦ - ¦ 5
Find x. ¦ There are 5 cases I have not checked yet. ¦ - ¦ 5
Find x. ¦ So there are 5 pairs with no cases left to check. ¦ 5 ¦ 4
Find x. ¦ Thus $\log x = 5$. ¦ - ¦ 5
Find x. ¦ The value of x is 7.↵Number of steps: 5 ¦ 7 ¦ 5
Find x. ¦ $\boxed{5} \times 10^3$ ¦ 5000 ¦ 5
It is $m \times 10^3$. Find $m$. ¦ $\boxed{5} \times 10^3$ ¦ 5 ¦ 5000
Find x. ¦ The answer is $\boxed{5}+\sqrt2$. ¦ 5+\sqrt{2} ¦ 5
Find x. ¦ \[ x = \boxed{5} - 3\sqrt{2} + \frac{\pi}{4}. \] ¦ 5-3\sqrt2+\frac\pi4 ¦ 5
Find z. ¦ So \(z = -\boxed{5} + 2i\). ¦ -5+2i ¦ 5
Find x. ¦ $\frac{\boxed{5}}{2} + 1$ ¦ 3.5 ¦ 5
Find x. ¦ \boxed{5}\pi - 1/2 ¦ 5\pi-\frac12 ¦ 5\pi
It is $a + b\sqrt{2}$. Find $a$. ¦ It is $\boxed{5} + 3\sqrt{2}$. ¦ 5 ¦ 5+3\sqrt2
What is the real part? ¦ It is $\boxed{5} + 2i$. ¦ 5 ¦ 5+2i
Find x. ¦ So $\boxed{5} + 4 = 9$. ¦ 5 ¦ 9
Find x. ¦ It is \boxed{5} - 3 of them are odd. ¦ 5 ¦ 2
Expand it. ¦ It is $\boxed{5} + 3x$. ¦ 5 ¦ 8
Find x. ¦ $\sqrt{2}\,\boxed{5}$ ¦ 5\sqrt2 ¦ 5
How many? ¦ There are 5 pages left to read. ¦ 5 ¦ 4
How many? ¦ So we need 5 weighings to test the coins. ¦ 5 ¦ 4
"""


def rows(table):
    return [line.replace("↵", "\n").split(" ¦ ") for line in table.strip().splitlines()]


@pytest.mark.parametrize(("options", "letter", "response"), rows(BY_TEXT))
def test_an_options_text_keeps_its_unit_and_case_and_gives_way_to_its_label(options, letter, response):
    assert (grade(response, "A", options=OPTIONS[options]).answer or "-") == letter


@pytest.mark.parametrize(("letter", "response"), rows(BY_LETTER))
def test_a_unit_or_a_discarded_letter_is_not_the_choice(letter, response):
    assert (grade(response, "A", 4).answer or "-") == letter
    assert (grade(response, "A", options=OPTIONS["words"]).answer or "-") == letter


@pytest.mark.parametrize(("question", "response", "right", "wrong"), rows(MATHS))
def test_a_part_a_step_or_a_footer_is_not_the_value(question, response, right, wrong):
    for gold in {right, wrong} - {"-"}:
        result = grade(response, gold, question=question)
        assert result.correct == (gold == right)
        assert result.answer is None or grade(rf"\boxed{{{result.answer}}}", gold, question=question) == result
