"""Every way in which a tag may be spelled. All patterns derive from these tables, those for streaming too.

A row is a regular expression with no group or alternation, so that the pattern of its beginnings follows from it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from functools import cache
from itertools import groupby

MARKER = "｜DSML｜"
BARS = "｜|‖│丨"
_BAR = f"[{BARS}]"
# Every repeat is bounded, so the start of a tag is never held back for long.
_MORE = f"[{BARS} ]{{0,9}}+"
_GAP = r"\s{0,8}+"
LONGEST_HEAD = 128


def _misspelled(bar: str) -> list[str]:
    """DSML between bars, with one letter dropped, replaced, added or moved."""
    word, letter = "DSML", "[^<>\n]"
    replaced = [f"{word[:at]}{letter}?{word[at + 1 :]}" for at in range(4)]
    added = [f"{word[:at]}[^<>\n|｜]{word[at:]}" for at in range(1, 5)]
    moved = [word[:at] + word[at + 1] + word[at] + word[at + 2 :] for at in range(3)]
    return [f"{bar}{bar}?{each}{bar}{bar}? ?" for each in replaced + added + moved]


# Traces of the marker, which show where a tag stands whatever became of its brackets. The first that fits counts.
TRACES = [
    *_misspelled("｜"),
    f"{_BAR}{_MORE}/?DSML:?{_MORE}",
    f"DSML ?{_BAR}{_MORE}",
    "D｜SML｜",
    "｜DSM｜L",
]
# These are too like ordinary text to count with no `<` before them.
TRACES_AFTER_BRACKET = [
    r"[^\x00-\x7f]{0,2}[^\x00-\x7f｜]DSML[^\x00-\x7f]{1,3}",
    r"[!#$%*+@^~\[{(]{1,2}DSML[!#$%*+@^~\]})]{1,2}",
    *_misspelled(r"\|"),
    f"parameter{MARKER}",
]
# What else is left of a marker counts as none, because LDAP's XML is spelled that way.
REMNANTS = [f"{_MORE}[Dd][Ss][Mm][Ll][:_-]?{_MORE}", ""]


class Role(Enum):
    WRAPPER = auto()
    INVOKE = auto()
    PARAMETER = auto()
    SEPARATOR = auto()
    END_TOKEN = auto()
    OTHER = auto()
    # A trace that makes no tag.
    DEBRIS = auto()
    # What stands where no tag does.
    JSON = auto()
    TEXT = auto()
    NOTHING = auto()


# The official words, and those of other models' forms.
WORDS = {
    Role.WRAPPER: ("tool_calls", "function_calls", "calls", "tool_call", "toolcall", "function_call"),
    Role.INVOKE: ("invoke", "function"),
    Role.PARAMETER: ("parameter",),
}
ROLES = {word: role for role, words in WORDS.items() for word in words}
OFFICIAL_WRAPPERS = WORDS[Role.WRAPPER][:3]
GROUPS = frozenset({"tool_params", "parameters", "params", "arguments", "args"})
NAME_ELEMENTS = frozenset({"tool_method", "tool_name", "method"})
COMMAND_ELEMENTS = frozenset({"tool_command", "command"})
ENVELOPES = frozenset({"tool_call", "toolcall", "function_call", "function", "call", "tool", "call_tool", "tool_use"})
NAMELESS_COMMAND = "_command"
# The tokens of V3 and V3.1, as the tags that they amount to.
TOKENS = {
    "tool calls begin": ("calls", Role.WRAPPER, False),
    "tool calls end": ("calls", Role.WRAPPER, True),
    "tool call begin": ("invoke", Role.INVOKE, False),
    "tool call end": ("invoke", Role.INVOKE, True),
    "tool sep": ("sep", Role.SEPARATOR, False),
    "end of sentence": ("end", Role.END_TOKEN, True),
}

_ATOM = re.compile(r"(?:\[(?:\\.|[^\]\\])+\]|\\.|.)(?:(?:[?*+]|\{[\d,]+\})\+?)?", re.DOTALL)
LEAD = f"<{_GAP}/{{0,2}}{_GAP}"
_TOKEN_WORDS = [name.replace(" ", "[▁_ ]") for name in TOKENS]
_TOKEN_ROWS = [row for word in _TOKEN_WORDS for row in (f"{_BAR}{_MORE}{word}{_MORE}", f"{word} ?{_BAR}{_MORE}")]
# With no marker a block starts with a known word, or with any word that a parameter follows.
_PLAIN_ROWS = [
    *(f"{remnant}{word}" for remnant in REMNANTS for word in ROLES),
    "[a-z_]{1,32}calls",
    *(rf"[\w.-]{{1,64}}+>{_GAP}< ?{start}" for start in ("parameter", _BAR)),
]
_IN_PROSE = [row for row in TRACES if row.startswith("｜")]


def any_of(rows: Iterable[str]) -> str:
    """Neighbours that start alike get a group, so that `re` tries their common start once."""
    groups = ("|".join(alike) for _, alike in groupby(rows, key=lambda row: row[:1]))
    return f"(?:(?:{')|(?:'.join(groups)}))"


def beginnings(rows: Iterable[str]) -> str:
    """Matches a text that ends before one of the rows does. It is a tree, so that a shared start is tried once."""
    rests = defaultdict(list)
    for row in rows:
        if first := _ATOM.match(row):
            rests[first[0]].append(row[first.end() :])
    return any_of([*(atom + beginnings(rest) for atom, rest in rests.items()), r"\Z"])


def finder(first: str, pattern: str) -> re.Pattern[str]:
    """Matches the first character of the pattern. `re` skips to one of a set far faster than it tries a pattern."""
    return re.compile(f"{first}(?<=(?={pattern})[\\s\\S])")


def _in_json(row: str) -> str:
    """Any character but a letter may be written as an escape, whole or broken off."""
    escape = r"\\(?:u[0-9a-fA-F]{4}|/|(?:u[0-9a-fA-F]{0,3})?\Z)"
    atoms = (re.split(r"(?<=[^\\])(?=(?:[?*+]|\{[\d,]+\})\+?\Z)", atom, maxsplit=1) for atom in _ATOM.findall(row))
    spelled = (one if one.isalpha() else f"(?:{escape}|{one}){''.join(repeat).rstrip('+')}" for one, *repeat in atoms)
    return "\0".join(spelled)


TRACE = any_of(TRACES)
BRACKETED_TRACE = any_of(TRACES_AFTER_BRACKET + TRACES)
TOKEN = any_of(_TOKEN_ROWS)
REMNANT = any_of(REMNANTS)
_MARKED_ROWS = TRACES + TRACES_AFTER_BRACKET + _TOKEN_ROWS
_STARTS = any_of(["<", *dict.fromkeys(_ATOM.findall(row)[0] for row in TRACES)])
MARKED = finder(_STARTS, f"{LEAD}{any_of(_MARKED_ROWS)}|{TRACE}")

# A tool's name as text. V3 puts the call's type before it.
BARE_NAME = re.compile(r"(?:function(?=<)[^>]{0,32}>)?([\w.:-]++)(?=[ \t]*+[\r\n<{`])")
# What is left of a call's tag when its marker and its brackets are not.
RESIDUE = re.compile(
    r"""nvoke\W.{0,20}name|name ?=\W{0,2}[\w.:-]+\W{0,2}(?:>\s*<\W*DSML| ?string)|string ?=\W{0,2}(?:true|false)"""
    r"""|"(?:arguments|args)" ?:|name ?="[\w.:-]+">\s*\Z"""
)

# In prose a block can start only at one of these characters.
ALARMS = "<｜"
_HEADS = _MARKED_ROWS + _PLAIN_ROWS


@cache
def heads(*others: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Finders for where a block may start, and for where a text ends in the middle of that. `others` add to DSML's."""
    bare = [*_IN_PROSE, *others]
    whole, partial = f"{LEAD}{any_of(_HEADS)}|{any_of(bare)}", rf"(?:{LEAD}{beginnings(_HEADS)}|{beginnings(bare)})\Z"
    return finder(f"[{ALARMS}]", whole), finder(f"[{ALARMS}]", partial)


# The same inside a JSON string. A line break before a tag is layout, which a mend removes.
_JSON_LEAD = r"(?:<|\\u003[cC]) ?(?:\\?/)? ?"
_JSON_ROWS = [_in_json(row).split("\0") for row in TRACES + TRACES_AFTER_BRACKET]
JSON_HEAD = re.compile(rf"(?:\\n)?{_JSON_LEAD}{any_of(map(''.join, _JSON_ROWS))}")

# Letters that survive any escaping: those of a call's tags, and those of any markup at all.
CALL_WORD = "nvoke"
# Apart, since `re` is far faster at a pattern that starts with plain letters.
_CALL_TAGS = [re.compile(r"calls?(?:[>\\&]|[_ ](?:begin|end))"), re.compile("parameter[= ]")]


def may_hold_call(text: str, closers: Iterable[str]) -> bool:
    """A quick test for long texts. It holds for markup in any spelling, and with these closers, however escaped."""
    words = ("DSML", CALL_WORD, "▁", *(re.sub(r"\W", "", closer) for closer in closers))
    return any(word in text for word in words) or any(tag.search(text) for tag in _CALL_TAGS)
