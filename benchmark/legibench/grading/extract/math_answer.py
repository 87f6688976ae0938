"""Find the answer that a response to a mathematics problem commits to."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice, pairwise

from legibench.grading.compare.notation import normalise
from legibench.grading.compare.shapes import has_prose, list_items, quantity, split_outside_brackets
from legibench.grading.extract.boxes import Box, find_boxes
from legibench.grading.extract.closing import closing_phrases
from legibench.grading.extract.commitment import (
    LABEL,
    MAX_MENTIONS,
    PROSE_CHARS,
    Mention,
    Strength,
    corrects,
    last_group,
    standing,
)

# What a question asks for, where that decides how an answer is read.
_ASKS_FOR_A_LETTER = re.compile(
    r"(?i:\b(?:find|compute|determine|calculate|solve for|what is|what's)"
    r"(?: the(?: [a-z]{3,12}){0,3} (?:value of|number|integer)| the constant)?) "
    r"(?:\$|\\\()? ?([A-Za-z])(?:[.?]? ?(?:\$|\\\))|(?=[.?:]|$| (?:if|when|given|such)\b))(?!-| and\b|, ?(?:and )?\$)"
)
_ASKS_FOR_A_PART = re.compile(
    r"(?i)\b(?:coefficient|numerator|denominator|radicand|blank|what multiple|under the (?:radical|root)"
    r"|(?:real|rational|integer) part)\b"
)
_EQUALS = re.compile("=")


@lru_cache(maxsize=1024)
def _asked_letter(question: str) -> str | None:
    """Return the `x` of "Find x", if the question asks for just one letter."""
    letters = set(_ASKS_FOR_A_LETTER.findall(question))
    return letters.pop() if len(letters) == 1 else None


def _asks_for_a_part(question: str) -> bool:
    r"""Whether it asks for one number inside an expression: a numerator, or the `k` of `k\pi`."""
    if _ASKS_FOR_A_PART.search(question):
        return True
    letter = _asked_letter(question)
    pattern = (
        rf"(?<![A-Za-z\\]){letter} ?(?:(?:\\cdot|\\times) ?)?(?:10\^|\\pi|\\sqrt|[π√/])"
        rf"|(?<![A-Za-z\\]){letter} ?[-+] ?\w? ?(?:\\pi|\\sqrt|[π√]|i\b)"
        rf"|(?:frac|sqrt|\}})\{{{letter}\}}|[/√]{letter}\b"
    )
    return letter is not None and re.search(rf"{pattern}|[=$] ?-{letter}[.,]?\$", question) is not None


def is_unsolved(answer: str, gold: str, question: str) -> bool:
    """Whether it gives a function of the letter that is asked for, as `x^2 = 5` does for "Find x"."""
    letter = _asked_letter(question) if "=" in answer and "=" not in gold else None
    if letter is None:
        return False
    sides = split_outside_brackets(normalise(answer), _EQUALS)[0]
    function = rf"{letter} ?\^ ?\{{?[-\d/]+\}}?|\\sqrt(?:\[\d\])? ?\{{?{letter}\}}?|\| ?{letter} ?\||- ?{letter}"
    function += rf"|\\(?:log|ln|sin|cos|tan)(?:_\{{?\d+\}}?)? ?[({{]?{letter}[)}}]?"
    # Any power or root leaves 0 and 1 as they are.
    unchanged = sides[-1] in ("0", "1") and not re.match(r"\\(?!sqrt)", sides[0])
    return letter not in sides and not unchanged and re.fullmatch(function, sides[0]) is not None


# No real answer is longer, and the bound is what makes every later step cheap.
MAX_ANSWER_CHARS = 1000
_STATEMENT_CHARS = 300

_SHORT_WORD = re.compile(r"[A-Za-z]{2}[.!]?")
_PLACEHOLDER = re.compile(
    r"(?:\\(?:text\w{0,2}|math\w\w|[lc]?dots|square|phantom|underline)|[\W_]"
    r"|(?:your|the|my|final|insert|put|answer|ans|here|goes|result|value|number|solution)\b)*+",
    re.IGNORECASE,
)
_EMPTY_SET = re.compile(r"\\\{\s*\\\}|[∅∞]")
_LABEL = re.compile(
    rf"{LABEL}|(?m:^#### (?=\S+[ \t]*$))"
    r"|(?im:(?:^|(?<=\. ))[*# ]{0,6}final(?: (?:result|value|solution))?[* ]{0,3}(?:[:：=—→]|[-–] ))"
)
# "To check the answer:" announces a sum, where "the answer:" would announce the answer.
_CHECKS_THE = re.compile(
    r"(?i)\b(?:(?:check|test|verify|confirm|plug(?:ging)?|try)(?:ing)?"
    r"|(?:verific|confirm)ation|(?:substitut|validat)\w+)"
    r"(?: (?:of|on|for|in|back|with))*(?: (?:the|our|my|this|that|your))?(?: final)? $"
)
_AMENDMENT = re.compile(
    r"(?i)\b(?:wait|no|oops|sorry|actually|correction)[ ,.:!]{1,3}(?:I meant?|make that|it(?: should be| is|'s)) "
)
_BRACELESS_BOX = re.compile(r"\\boxed +([^\s{$\\][^\s$]{0,30})(?=\$|\s)")
_DISPLAY = re.compile(r"\$\$(.+?)\$\$|\\\[(.+?)\\\]", re.DOTALL)
_STATEMENT_END = re.compile(
    r"(?<![ap]\.m)(?<!\b[MD]r)(?<!\\)[.!](?=[\s*\"]|[A-Z][a-z ]|$)(?<![\d)}]!)|[\n。?]|<[/|]"
    r"| and (?:the|we|it|this|that)\b|(?:, ?)?\"|(?<!\\); [a-z]{2}| [-—–] [A-Za-z]{2}"
    r"|,? \(?(?:because|since|which|but|so|as|when|where|if|is|was|after|not|i\.e|I)\b"
    r"| \([A-Za-z]{2}|, (?:and )?[a-z]{3,} [a-z]"
)
# One last sentence that ends in a value: "the area is 12.", "there are 12 ways.", "x = 12."
_SENTENCE = (
    r"(?:(?!\. |\b(?:if|not|first|next|now|far)\b)[^\n=]){0,150}?"
    r"(?:\b(?:is|are|equals|has|costs|needs|takes)(?: equal to)?:? |(?= \$?[a-z] ?=))"
    r"(?P<value>(?:(?!\. )[^\n]){1,100})(?:\.|(?<=\S\$))\**\s*$"
)
_CLOSING_SENTENCE = re.compile(rf"(?=[A-Z]){_SENTENCE}")
_APPROXIMATELY = re.compile(r"(?:\\approx|≈|approximately|about|roughly)[\s$\\(]*$")
_OR_BEFORE = re.compile(r"\b(?:either|could be|might be|maybe) \$?(-?\d[\d./]*)\$?,? or (?:maybe )?\$?$")
_OR_AFTER = re.compile(
    r"\$?[,.]?\s\(?[Oo]r,? (?:maybe|perhaps|possibly|is it|it (?:could|might|may) be) \$?(-?\d+(?:[./]\d+)?)"
)
_CALCULATION = re.compile(r"[\d!)] ?(?:[-+*×]|\\times|\\cdot) ?[\d(]")
_CHAIN_GOES_ON = re.compile(r" ?= ?-?\d{1,30}(?:\.\d{1,30})?(?= ?(?:\$|\\[\])]|\.?(?:\n|$)|\. ))")
# The rest of a constant that a box stands in: a sign, a fraction or root around it, a root or pi after it.
_FACTOR = r"(?:(?: |\\[,!]|\\cdot|\\times){0,3}(?:\\pi(?![a-z])|π|\\sqrt(?:\[\d\])? ?(?:\{\d{1,9}\}|\d)|√\d{1,9}))"
_POWER_OF_TEN = r" ?(?:\\times|\\cdot|×) ?10\^(?:\{-?\d{1,3}\}|\d)"
_PART = rf"\{{\d{{0,9}}{_FACTOR}?\}}"
_CONSTANT_BEFORE = re.compile(
    r"(?:(?:(?<=[=$(\[])|(?<== ))- ?|(?<!\S)-)?"
    rf"(?:\\[dt]?frac(?:{_PART})?\{{|\d{{0,9}}\\sqrt\{{|\d{{1,9}}/|\\sqrt\{{\d{{1,9}}\}}(?: |\\,)?)?\Z"
)
_CONSTANT_AFTER = re.compile(rf"{_POWER_OF_TEN}|{_FACTOR}{{0,2}}(?:\}}(?:{_PART})?| ?/ ?\d{{1,9}})?{_FACTOR}{{0,2}}")
# More terms, if the mathematics ends with them: in prose, a minus may be a dash.
_TERM = rf"(?=[\d\\π√i])(?:\d{{1,9}}(?:[./]\d{{1,9}})?|\\[dt]?frac(?:{_PART}{_PART}|\d\d))?{_FACTOR}{{0,2}}i?"
_TERMS_AFTER = re.compile(rf"(?:(?: ?[-+] ?{_TERM}){{1,4}}(?<![-+ ])(?=\.? ?(?:\$|\\[\])]|\Z)))?")
_EXPRESSION_GOES_ON = re.compile(r" ?(?:[-+/^=(]|[a-z](?![a-z])|\\(?:cdot|times|equiv|pmod))")
_WORKING = re.compile(r"(?i)\b(?:let|try|suppose|assume|if)\b")
_UNFINISHED = re.compile(r"[-+*/=^_,(\\]$")


def math_answer(response: str, gold: str, question: str = "") -> str | None:
    """Return the answer's text. Only the gold's form is used: how many parts it has, and whether it is a word."""
    longest = max(MAX_ANSWER_CHARS, 2 * len(gold))
    boxes = (box for box in reversed(find_boxes(response)) if not box.is_empty and not _is_placeholder(box.content))
    mentions = []
    for box in islice(boxes, MAX_MENTIONS):
        value = _boxed_value(response, box, question) if len(box.content) <= longest else None
        mentions.append(Mention(value, box.start, box.end, Strength.BOXED))
    if len(mentions) == 1 and mentions[0].end - mentions[0].start == len(response):
        return mentions[0].value
    mentions += _labelled(response, gold)
    kept = standing(response, [*mentions, *_closing(response, gold, question, alone=not mentions)])
    if not kept:
        return None
    if len(kept) > 1 and _is_afterthought(response, kept[-2], kept[-1]):
        kept.pop()
    group = last_group(response, kept)
    group = _spread_parts(response, kept, gold) if len(group) == 1 < len(kept) else group
    values = [mention.value for mention in group]
    before = _OR_BEFORE.search(response, max(0, group[0].start - 60), group[0].start)
    after = _OR_AFTER.match(response, group[-1].end)
    values += [hedge[1] for hedge in (before, after) if hedge]
    if None in values:
        return None
    parts = [value for value in values if value]
    # "x = 2 and y = 2" is a pair, but a box that loops is one answer.
    if len(parts) != len(list_items(normalise(gold).strip("()"))):
        parts = list(dict.fromkeys(parts))
    answer = ", ".join(parts)
    return answer if len(answer) <= longest else None


def _boxed_value(response: str, box: Box, question: str) -> str:
    r"""Return the box's content, with a chain of equalities that goes on outside it, as in `\boxed{2 + 3} = 7`."""
    value = re.sub(r"(?<!\\)\\$", "", box.content.strip()).rstrip()  # a closing "\ " has lost its space
    if (whole := _whole_constant(response, box, value)) and not _asks_for_a_part(question):
        return whole
    goes_on = _CHAIN_GOES_ON.match(response, box.end) if _CALCULATION.search(value) else None
    inside_a_sum = re.search(r"(?:[-+*/]|\\times|\\cdot) ?$", response[max(0, box.start - 8) : box.start])
    return value + goes_on[0] if goes_on and not inside_a_sum else value


def _whole_constant(response: str, box: Box, value: str) -> str | None:
    r"""Return the constant of which the box holds only a part, as in `-\boxed{5}` and `\boxed{5} + \sqrt{2}`."""
    opening = _CONSTANT_BEFORE.search(response, max(0, box.start - 50), box.start)
    closing = _CONSTANT_AFTER.match(response, box.end)
    terms = closing and _TERMS_AFTER.match(response, closing.end())
    if not (opening and terms and (opening[0] or terms.end() > box.end)) or re.search(r"=|,(?!\d{3})", value):
        return None
    # In a longer expression or an equation, the box picks out a coefficient or fills a blank.
    after_a_term = re.search(r"[-+/^_{\d] ?\Z", response[max(0, opening.start() - 2) : opening.start()])
    if after_a_term or _EXPRESSION_GOES_ON.match(response, terms.end()):
        return None
    whole = opening[0] + (f"({value})" if re.search(r"[-+]", value) else value) + response[box.end : terms.end()]
    return whole if whole.count("{") == whole.count("}") else None


def _is_placeholder(content: str) -> bool:
    return _PLACEHOLDER.fullmatch(content) is not None and _EMPTY_SET.search(content[:100]) is None


def _is_afterthought(response: str, earlier: Mention, last: Mention) -> bool:
    """Whether the last mention only rounds the earlier one, or repeats it and is cut short by the token limit."""
    if last.start - earlier.end < 40 and _APPROXIMATELY.search(response, earlier.end, last.start):
        return True
    cut_off = last.strength < Strength.BOXED and last.end == len(response)
    return cut_off and (earlier.value or "").startswith(last.value or "")


def _spread_parts(response: str, kept: list[Mention], gold: str) -> list[Mention]:
    """Collect an answer's parts from "One root is [3]. The other is [8].", or else return the last mention."""
    distinct = sorted({part.value: part for part in kept}.values(), key=lambda part: part.start)
    spread = (
        len(distinct) == len(list_items(normalise(gold)))
        and all(len(list_items(normalise(part.value or ""))) == 1 for part in distinct)
        and not any(corrects(response, *pair) for pair in pairwise(distinct))
    )
    return distinct if spread else kept[-1:]


def _labelled(response: str, gold: str) -> Iterator[Mention]:
    start = max(0, len(response) - PROSE_CHARS)
    for box in _BRACELESS_BOX.finditer(response, start):
        yield Mention(box[1].rstrip("."), *box.span(), Strength.BOXED)
    for label in list(_LABEL.finditer(response, start))[-MAX_MENTIONS:]:
        mention = _statement(response, label.end(), gold)
        if mention is None:
            continue
        before = response[max(0, label.start() - 50) : label.start()]
        announces_a_sum = " is" not in label[0] and re.search(r"[=+*×/]|\\(?:times|cdot)", mention.value or "")
        if announces_a_sum and _CHECKS_THE.search(before):
            continue
        # "To be sure of the answer: 5^2 = 25" gives way to a conclusion after it.
        if announces_a_sum and "=" in (mention.value or "") and re.search(r"\w (?:the|our|my|this|that) $", before):
            mention = replace(mention, strength=Strength.IMPLIED)
        yield replace(mention, start=label.start())
    for amendment in list(_AMENDMENT.finditer(response, start))[-MAX_MENTIONS:]:
        if mention := _statement(response, amendment.end(), gold):
            yield mention


def _closing(response: str, gold: str, question: str, alone: bool) -> Iterator[Mention]:
    """Yield the value that the response ends on. After a labelled answer, only a conclusion counts."""
    for closing in closing_phrases(response, question):
        # In prose, two letters are a word such as "up" or "it", unless the gold too is only letters.
        if _SHORT_WORD.fullmatch(closing.phrase) and not gold.replace(" ", "").isalpha():
            continue
        if (alone or closing.concludes) and (value := _as_answer(closing.phrase, gold)):
            yield Mention(value, closing.start, closing.end, Strength.IMPLIED)
            return


def _statement(response: str, position: int, gold: str) -> Mention | None:
    """Read what follows a label, up to the end of its clause."""
    window = response[position : position + _STATEMENT_CHARS]
    rest = window.lstrip(" \t\r\n*_:\"'`")
    if "\n" in window[: len(window) - len(rest)] and re.match(r"- [^\n]*\s*\Z", rest):
        rest = rest[2:]  # a bullet, not a minus sign
    skipped = window[: len(window) - len(rest)]
    if "\n" in skipped and re.match(r"\d+[.)] +\**[A-Za-z]|#", rest):
        return None  # numbered working under an "Answer" heading
    if display := _DISPLAY.match(rest):
        length = display.end()
    else:
        end = _STATEMENT_END.search(rest)
        length = end.start() if end else len(rest)
    phrase = rest[:length].strip()
    if "!" not in gold and re.fullmatch(r"[-\d,.*]+!+", phrase):
        phrase = phrase.rstrip("!")  # outside mathematics it exclaims
    value = _as_answer(phrase[:-1] if phrase.endswith("}") and "{" not in phrase else phrase, gold)  # JSON's brace
    if value is None and (sentence := _CLOSING_SENTENCE.fullmatch(rest)) and position + len(window) == len(response):
        value, length = _as_answer(sentence["value"], gold), sentence.end("value")
    return Mention(value, position, position + len(skipped) + length, Strength.STATED) if value else None


def _as_answer(phrase: str, gold: str) -> str | None:
    """Return the phrase without its markup, if it is a value rather than prose or a fragment."""
    if "boxed" in phrase or "fbox" in phrase or phrase.count("{") != phrase.count("}"):
        return None
    value = re.sub(r"(?<!\\)\$|(?<!\\)\\[()\[\]]|(?<![\w)])\*\*|\*\*(?![\w(])|`", "", phrase)
    value = re.sub(r"^(?:[\s*_]|\.{2,}|\.(?!\d))+", "", value).rstrip(" \t\r\n*_.")  # the point of ".64" stays
    if _is_placeholder(value) or _UNFINISHED.search(value) or _WORKING.search(value):
        return None
    parts = list_items(normalise(value))
    if any(re.match(r"[A-Za-z]{3,} [a-z]{2,} [^=]*[+^][^=]*=", part) for part in parts):
        return None  # a sentence about an equation
    if any(has_prose(quantity(part.rpartition("=")[2].strip()).value) for part in parts):
        return value if has_prose(normalise(gold)) and len(value.split()) <= 4 else None
    return value if parts else None
