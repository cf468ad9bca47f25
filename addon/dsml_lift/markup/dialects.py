"""Each model family's tags, as a table for the one reader.

A row is a regular expression for a tag and the part that it plays. Its groups are `name` for a tool or a key, and
`type` for a value's type. A row with no `name` is glue. DSML's own tags are too varied for rows: see tags.py.
tags.py finds only a tag that starts with `<` or `]`, and a marked one only if it holds one of the `_CORES` there.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from dsml_lift.markup.object_bodies import read_gemma, read_json
from dsml_lift.request.request import Request


class Role(Enum):
    """What a tag opens or closes, by its word alone."""

    WRAPPER = auto()
    CALL = auto()
    VALUE = auto()
    # The token that ends a turn.
    END = auto()
    OTHER = auto()


class Row(NamedTuple):
    pattern: str
    role: Role
    word: str = ""
    closes: bool = False


@dataclass(frozen=True, eq=False)
class Dialect:
    name: str
    # Markup that shows it, and the names of the models that are known to write it, as regular expressions.
    sign: str = "(?!)"
    models: str = "(?!)"
    rows: tuple[Row, ...] = ()
    # How its tags begin, so that a stream can be held from there.
    heads: tuple[str, ...] = ()
    # What is left of one of its tags when no row fits. It refuses the call that it stands in.
    trace: str = ""
    # What is left of a call in prose when its tags are gone. {tool} stands for any offered tool.
    residue: str = ""
    # Its tags are special tokens, which a model does not write as data.
    is_marked: bool = False
    # Its tags are common XML, so even a call with no damage must fit its schema.
    is_common_xml: bool = False
    # One line break at each end of a value is layout.
    frames_values: bool = False
    # Arrays and objects are nested elements.
    nests_values: bool = False
    read_body: Callable[[str, int], tuple[Any, int]] = read_json
    # The form of a call's id, if the model's template shows ids to the model.
    id_form: str = ""

    @property
    def is_deepseek(self) -> bool:
        """True of DSML and of V3, which reports also call dsml."""
        return self.name == "dsml"

    @property
    def has_json_bodies(self) -> bool:
        return self.read_body is read_json


_NAME = r"(?P<name>[\w.:-]{1,128})"
# Such as `$ref`, `@type` and `ids[]`.
_KEY = r"(?P<name>[$@#]?[\w.:-]{1,128}(?:\[\])?)"
_GLM_CALL = r"<tool_call>\s*[\w.:-]+\s*<(?:arg_|/tool_call>)"
# Qwen's models write both of these forms, in one wrapper.
_QWEN_OR_HERMES = rf"(?!{_GLM_CALL})</?tool_call>|<function=|<parameter="
WRAPPER, CALL, VALUE, END, OTHER = Role


def _pair(opener: str, closer: str, role: Role, word: str) -> tuple[Row, Row]:
    return Row(opener, role, word), Row(closer, role, word, closes=True)


def _v3(words: str) -> str:
    """A token of DeepSeek V3, with a bar on at least one side."""
    spelled = words.replace(" ", "[▁_ ]")
    return rf"< ?(?:[｜|]{{1,2}} ?{spelled} ?[｜|]{{0,2}}|{spelled} ?[｜|]{{1,2}}) ?>"


def _k3(token: str, inside: str) -> str:
    """A tag of Kimi K3, which is two tokens with words between them."""
    return rf"<\|{token}\|> ?{inside} ?(?:<\|sep\|>|\Z)"


_TOOL_CALL = _pair("<tool_call>", "</tool_call>", WRAPPER, "tool_call")
_M3 = re.escape("]<]minimax[>[")

DSML = Dialect("dsml")
# The tokens of DeepSeek V3 and V3.1, which are always read.
V3 = Dialect(
    "dsml",
    rows=(
        Row(rf"{_v3('tool call begin')}\s*function{_v3('tool sep')}{_NAME}", CALL, "call"),
        *_pair(rf"{_v3('tool call begin')}\s*{_NAME}\s*{_v3('tool sep')}", _v3("tool call end"), CALL, "call"),
        *_pair(_v3("tool calls begin"), _v3("tool calls end"), WRAPPER, "calls"),
        Row(_v3("end of sentence"), END, closes=True),
    ),
    # In plain ASCII, the first of these is Kimi's.
    trace=r"(?!<\|tool_call_begin\|>)" + _v3("tool (?:call begin|sep)"),
    is_marked=True,
)
# It has no tags: see named_objects.py.
JSON = Dialect("json")
_TAGGED = (
    Dialect(
        "glm",
        sign=rf"{_GLM_CALL}|</?arg_(?:key|value)>",
        models="glm",
        rows=(
            *_pair(rf"<tool_call>\s*{_NAME}(?=\s*<)", "</tool_call>", CALL, "tool_call"),
            *_pair(rf"<arg_key> *{_KEY} *(?:</arg_key>\s*)+<arg_value>", "</arg_value>", VALUE, "arg_value"),
        ),
        trace="</?arg_(?:key|value)>?|<tool_call>",
        residue=r"(?:<tool|call>)\S{0,32}?{tool}(?![\w-])|{tool}\S{0,32}?(?:</?tool|call>|<arg_)|(?<=\w)tool_call>",
        is_marked=True,
    ),
    Dialect(
        "qwen",
        sign=_QWEN_OR_HERMES,
        models="qwen",
        rows=(
            *_pair(f"<function={_NAME}>", "</function>", CALL, "function"),
            *_pair(f"<parameter={_KEY}>", "</parameter>", VALUE, "parameter"),
            *_TOOL_CALL,
        ),
        residue=r"(?<!<)function={tool}|(?<!<function)={tool}>",
        frames_values=True,
    ),
    Dialect(
        "hermes",
        sign=_QWEN_OR_HERMES,
        models="hermes|qwen|qwq",
        rows=_TOOL_CALL,
        residue=r'name\W{1,5}{tool}",\s*"arguments"|(?:[<>]|call)\S{0,16}\s*(?=\{"name": ?"{tool}")',
    ),
    Dialect(
        "minimax",
        sign="minimax:tool_call",
        models="minimax",
        rows=(
            *_pair(f'<invoke name="{_NAME}">', "</invoke>", CALL, "invoke"),
            *_pair(f'<parameter name="{_KEY}">', "</parameter>", VALUE, "parameter"),
            *_pair("<minimax:tool_call>", "</minimax:tool_call>", WRAPPER, "minimax:tool_call"),
        ),
        residue=r'name="{tool}">|(?<!<)(?<!</)minimax:tool|<minimax:tool_call(?!>)',
        is_common_xml=True,
    ),
    Dialect(
        "minimax-m3",
        sign=r"\]minimax\[",
        models="minimax",
        rows=(
            *_pair(f"{_M3}<tool_call>", f"{_M3}</tool_call>", WRAPPER, "tool_call"),
            *_pair(f'{_M3}<invoke name="{_NAME}">', f"{_M3}</invoke>", CALL, "invoke"),
            *_pair(f"{_M3}<{_KEY}>", f"{_M3}</{_KEY}>", VALUE, ""),
        ),
        heads=("]<]minimax[>[",),
        trace=r"\]?<\]minimax\[?>?\[?|\]minimax\[>?\[?",
        is_marked=True,
        nests_values=True,
    ),
    Dialect(
        "kimi",
        sign=r"<\|tool_calls?_",
        models="kimi|moonshot",
        rows=(
            *_pair(
                r"<\|tool_call_begin\|>\s*(?:functions\.(?=[\w.-]+:\d)|(?!functions\.))"
                r"(?P<name>[\w.-]+)(?::\d+)?\s*<\|tool_call_argument_begin\|>",
                r"<\|tool_call_end\|>",
                CALL,
                "call",
            ),
            *_pair(r"<\|tool_calls?_section_begin\|>", r"<\|tool_calls?_section_end\|>", WRAPPER, "calls"),
        ),
        heads=("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", "<|tool_call_argument_begin|>"),
        trace=r"<\|tool_call\w*\|?>?",
        residue=r"functions\.{tool}:\d",
        is_marked=True,
        id_form="functions.{name}:{index}",
    ),
    Dialect(
        "kimi-k3",
        sign=r"<\|(?:open|close)\|>",
        models="kimi|moonshot",
        rows=(
            *_pair(_k3("open", rf'call tool="{_NAME}" index="\d+"'), _k3("close", "call"), CALL, "call"),
            *_pair(
                _k3("open", rf'argument key="{_KEY}" type="(?P<type>string|number|boolean|null|object|array)"'),
                _k3("close", "argument"),
                VALUE,
                "argument",
            ),
            *_pair(_k3("open", "tools"), _k3("close", "tools"), WRAPPER, "tools"),
            *_pair(_k3("open", 'json(?: type="object")?'), _k3("close", "json"), OTHER, "json"),
            *_pair(_k3("open", "response"), _k3("close", "(?:response|message)"), WRAPPER, "response"),
            Row(r"<\|end_of_msg\|>", END, closes=True),
        ),
        heads=("<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"),
        # The thought's own tags are no part of a call.
        trace=r"<\|(?:open|close)\|>(?! ?think)|(?<!think)<\|sep\|>",
        is_marked=True,
    ),
    Dialect(
        "gemma",
        sign=r'<\|tool_call>|<tool_call\|>|<\|"\|>',
        models="gemma",
        rows=(
            *_pair(rf"<\|tool_call>\s*call:{_NAME}", r"<tool_call\|>", CALL, "call"),
            Row(r"<turn\|>|<\|tool_response>", END, closes=True),
        ),
        heads=("<|tool_call>", "<tool_call|>", '<|"|>'),
        trace=r'<\|tool_call>|<\|"\|>',
        residue=r"call:{tool}[{(]|{tool}\{(?:\w+:|\})",
        is_marked=True,
        read_body=read_gemma,
    ),
)
# Every sign holds one of these. `in` rules a long text out many times faster than the patterns do.
_SIGN_WORDS = ("<tool_call", "/tool_call>", "arg_", "<function=", "<parameter=", "minimax", "<|")
DIALECTS = {dialect.name: dialect for dialect in (*_TAGGED, JSON)}


def turned_on(request: Request) -> tuple[Dialect, ...]:
    choice = request.settings.dialects
    return tuple(each for each in DIALECTS.values() if choice == "auto" or each.name in choice.split(","))


def known_for(models: list[str]) -> set[Dialect]:
    return {each for each in _TAGGED if any(re.search(each.models, name, re.IGNORECASE) for name in models)}


def shown_first(text: str) -> set[Dialect]:
    """The dialect whose markup comes first. Any later one's may be a value of its call."""
    if not any(word in text for word in _SIGN_WORDS):
        return set()
    signs = {each: found.start() for each in _TAGGED if (found := re.search(each.sign, text))}
    return {each for each, start in signs.items() if start == min(signs.values())}
