"""Checks finished calls against the text that they were read from, and knows nothing of how they were read.

It repairs nothing, and shares only the spellings with the reader. A wrong call has to get past both.
"""

import re
from collections.abc import Callable, Iterator
from itertools import accumulate, chain

from dsml_lift.markup.pieces import Encoding, Evidence, RawCall
from dsml_lift.markup.spelling import BRACKETED_TRACE, MARKED, MARKER, TRACE
from dsml_lift.recoveries import Recovery

_TAG = re.compile(
    rf"<\s?(/?)\s?{BRACKETED_TRACE}(/?)(?:[^<>\n]{{0,200}}?(/?)>)?|{TRACE}(?:parameter|invoke|\w*calls)\b"
)
# These two run on a value in which each tag has become one \0.
_QUOTED = re.compile(r"""(["`]|(?<!\w\w)')(?:\\.|(?!\1)[^\\\n])*+\1|(?<=\S )\0++(?=[.,;:)]| \S)""")
_RUNS_ON = re.compile(r"(?:</think>|<｜end▁of▁sentence｜>)[^\0]{0,2000}+\0")
_SPILLED = re.compile(
    r"""\n?(?:[^<>\n]{0,60}?(?:\b(?:string|name) ?=[^<>\n]{0,40}|(?:true|false)["”]?)|[^<>\n]{0,12}="\w*\W?"|["“”'])>"""
)
_LIKE_CLOSER = re.compile(r"(?:</(?P<word>[\w.:-]*+)>|(?:</|aram|meter|｜)(?:(?!</).){0,40}+|<)\s*+\Z", re.DOTALL)
_NAMELESS_THEN_TAG = re.compile(r"</(?i:dsml)?:?>\s*+<")
_NO_CLOSER = re.compile(r"""</\w++>(?= ++\S)|(["'`])<[^<>\n]*+>\1""")
_CLOSER = re.compile(
    rf"<\s?/?\s?{BRACKETED_TRACE}(?![^<>\n]{{0,16}}(?:nvoke|calls))(?![^<>\n]*=)|</\s?{TRACE}[^<>\n]*="
    r"|\s*+</?(?![\w :]*(?:invoke|calls|name))[\w :.-]++(?:>|\s)"
)
_SWALLOWED = re.compile(r'(?:(?!<parameter).)*?</ ?parameter>\s*+<[^<>]*name="([^"\n]{1,80})" string=', re.DOTALL)
_SWALLOWED_CALL = re.compile(
    r'(?:(?!<[\w: ]*parameter).)*?</[\w: ]*parameter>(?:\s*+</[^<>]*+>)*+\s*+<[^<>]*invoke name="([^"\n]{1,80})"',
    re.DOTALL,
)
_PARAMETER = re.compile(rf"<(/?)(?:{TRACE}|dsml:)? ?parameter\b[^<>\n]*+>?(?=(\s*+</[^<>\n]*+>\s*+(?:<|\Z))?)")
_LOOSE_PARAMETER = re.compile(r"(?:\s*+<[^<>=]*+>)*+\s*+[^>`]{0,32}?(?:parameter ?name|name=[^<>]{0,80}string=)")
_MAY_SWALLOW = {Recovery.LOST_MARKER, Recovery.MARKUP_IN_VALUE}
_PLAIN_NAME = re.compile(r"[\w.:-]+")


def objections(text: str, calls: list[RawCall], evidence: Evidence) -> Iterator[tuple[RawCall, str]]:
    """Each call that must not be sent, and why."""
    following = [call.start for call in calls[1:]] + [len(text)]
    surplus = False
    for call, end in zip(reversed(calls), reversed(following), strict=False):
        rest = text[call.end : end]
        surplus = surplus or _ends_again(rest)
        after = {
            "a later closer may be the true end of a value": surplus,
            "a parameter follows the call's closer": _LOOSE_PARAMETER.match(rest),
        }
        within = (why for why, check in _CHECKS.items() if check(call, evidence))
        if why := next(chain((why for why, holds in after.items() if holds), within), ""):
            yield call, why


def suspect_value(value: str) -> str:
    """For a value that a server's parser read: "runs-on", "stray-marker", or nothing if it is harmless."""
    if not MARKED.search(value):
        return ""
    masked = _QUOTED.sub("", _TAG.sub("\0", value))
    return "runs-on" if _RUNS_ON.search(masked) else "stray-marker" * _has_stray_tag(value)


def _has_stray_tag(value: str) -> bool:
    """Whether its tags, apart from those in quotes or a sentence, fail to balance."""
    if not MARKED.search(value):
        return False
    steps = [0 if tag[3] else -1 if tag[1] or tag[2] else 1 for tag in _TAG.finditer(value)]
    masked = _QUOTED.sub(lambda quote: "\1" * quote[0].count("\0"), _TAG.sub("\0", re.sub("[\0\1]", " ", value)))
    marks = re.findall("[\0\1]", masked)
    depths = [0, *accumulate(step for step, mark in zip(steps, marks, strict=True) if mark == "\0")]
    return min(depths) < 0 or depths[-1] > 0


def _texts(call: RawCall) -> list[str]:
    """The values that stand in the markup as they are. A JSON string shows its own ends."""
    is_json = {Recovery.JSON_BODY, Recovery.LEGACY_TOKENS, Recovery.NAME_IN_BODY} & call.recoveries
    return [each.text for each in call.arguments if not (is_json and f">{each.text}" not in call.markup)]


def _holds_stray_tag(call: RawCall, _: Evidence) -> bool:
    return any(_has_stray_tag(each.text) for each in call.arguments if each.encoding is not Encoding.JSON)


def _starts_inside_tag(call: RawCall, _: Evidence) -> bool:
    spills = (
        _SPILLED.match(text) and not re.search(f'string="(?:true|false)"[^<>]*>{re.escape(text[:80])}', call.markup)
        for text in _texts(call)
    )
    lacks_quote = (text.count('"') % 2 and f'"">{text}' in call.markup for text in _texts(call))
    return any(chain(spills, lacks_quote))


def _ends_inside_tag(call: RawCall, _: Evidence) -> bool:
    for text in _texts(call):
        tail = _LIKE_CLOSER.search(_NO_CLOSER.sub(" ", text[-96:]))
        is_balanced = tail and tail["word"] not in (None, "parameter") and _opens_each(tail["word"], text)
        nameless = _NAMELESS_THEN_TAG.search(text)
        closes_nothing = nameless and "<>" not in text[: nameless.start()]  # JSX opens a fragment so.
        if (not tail or is_balanced) and not closes_nothing:
            continue
        rests = call.markup.split(f">{text}" if f">{text}" in call.markup else text)[1:]
        lead = f"</{MARKER}" if text.endswith(("<", "</")) else ""
        if not any(rest.startswith(lead) and _starts_with_closer(rest, call) for rest in rests):
            return True
    return False


def _starts_with_closer(rest: str, call: RawCall) -> bool:
    """That of a value. The tag that has the tool's name closes the call."""
    closer = _CLOSER.match(rest)
    return bool(closer) and not re.match(rf"\s*+<[^<>]*\b{re.escape(call.name)}>", rest)


def _opens_each(word: str, text: str) -> bool:
    """Whether the text has an opener for each closer of this word. The `<` of `a < b` opens no JSX fragment."""
    openers = [f"<{word}>", f"<{word} "] if word else ["<>"]
    return sum(map(text.count, openers)) >= text.count(f"</{word}>")


def _lacks_argument(call: RawCall, evidence: Evidence) -> bool:
    found = (_SWALLOWED.match(text) for text in _texts(call) if "parameter>" in text)
    missing = {each[1] for each in found if each} - {each.key for each in call.arguments}
    return any(evidence.declares(call.name, key) for key in missing)


def _holds_next_call(call: RawCall, evidence: Evidence) -> bool:
    """With no marker, only the name of an offered tool tells the next call from data."""
    texts = _texts(call) if Recovery.LOST_MARKER in call.recoveries else []
    found = (_SWALLOWED_CALL.match(text) for text in texts if "invoke name=" in text)
    return any(evidence.offers(each[1]) for each in found if each)


def _is_guessed_and_unfit(call: RawCall, evidence: Evidence) -> bool:
    """An unknown tool or key goes to the agent only if it is sure that the model wrote it so."""
    is_mixed = Recovery.LOST_MARKER in call.recoveries and "parameter>" in call.markup and MARKED.search(call.markup)
    names = [call.name, *(each.key for each in call.arguments if each.key)]
    doubts = (
        Recovery.GARBLED_TAG in call.recoveries,
        Recovery.FOREIGN_FORM in call.recoveries,  # No quotes show where its names end.
        any(f"name={name}" in call.markup for name in names),  # Nor here.
        is_mixed and re.search("</ ?parameter>", call.markup),
        call.recoveries & _MAY_SWALLOW and any("parameter name=" in text for text in _texts(call)),
        not all(map(_PLAIN_NAME.fullmatch, names)),
    )
    return any(doubts) and not evidence.fits(call.name, call.arguments)


def _ends_again(rest: str) -> bool:
    """Whether the text after a call closes a parameter that it does not open, and then a call."""
    depth = 0
    for tag in _PARAMETER.finditer(rest):
        depth = max(depth, 0) + (-1 if tag[1] else 1)
        if depth < 0 and tag[2] and re.sub(r"<[^<>]*>", "", rest[: tag.start()]).strip():
            return True
    return False


_CHECKS: dict[str, Callable[[RawCall, Evidence], bool]] = {
    "a value holds a tag that is neither quoted nor balanced": _holds_stray_tag,
    "a value starts with the rest of a tag": _starts_inside_tag,
    "a value ends in what may be its damaged closer": _ends_inside_tag,
    "a parameter stands in the call and is not among its arguments": _lacks_argument,
    "a value may hold its own closer and the next call": _holds_next_call,
    "a garbled call does not fit its tool's schema": _is_guessed_and_unfit,
}
