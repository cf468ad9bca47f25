"""Each dialect's official form: how calls are written in it, and which tags a text has if it is undamaged."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple


class Data(str):
    """The text of a value. Whatever else a writer yields is markup."""


class Name(str):
    """A tool's name."""


class Form(NamedTuple):
    model: str
    # Yields the parts of one call, given the call and its index.
    parts_of: Callable
    # Patterns by letter: W opens the wrapper, C a call and K a value. The small letters close them.
    tags: dict
    # No value has this, unless the model meant it as data.
    token: str = "(?!)"
    # What stands before, between and after the calls.
    around: tuple = ("", "", "")
    # Whether a text is well-formed arguments, where a call has one body and no tags for its values.
    is_body: Callable | None = None
    # Arrays and objects are nested elements.
    nests: bool = False

    def write(self, calls):
        before, between, after = self.around
        return before + between.join("".join(self.parts_of(call, n)) for n, call in enumerate(calls)) + after


def _json(value):
    return Data(json.dumps(value, ensure_ascii=False))


def _raw(value):
    return Data(value) if isinstance(value, str) else _json(value)


def _dsml(space, wrapper):
    marker = "｜DSML｜" + space

    def parts_of(call, _):
        yield from (f'<{marker}invoke name="', Name(call["name"]), '">\n')
        for key, value in call["arguments"].items():
            stated = json.dumps(isinstance(value, str))
            yield from (f'<{marker}parameter name="{key}" string="{stated}">', _raw(value), f"</{marker}parameter>\n")
        if not call["arguments"]:
            yield "\n"
        yield f"</{marker}invoke>"

    tags = _pair("W", f"<{marker}{wrapper}>", f"</{marker}{wrapper}>")
    tags |= _pair("C", rf'<{marker}invoke name="[^"\n｜]+">', f"</{marker}invoke>")
    tags |= _pair("K", rf'<{marker}parameter name="[^"\n｜]+" string="(?:true|false)">', f"</{marker}parameter>")
    around = (f"<{marker}{wrapper}>\n", "\n", f"\n</{marker}{wrapper}>")
    return Form("deepseek-flash", parts_of, tags, "｜DSML｜", around)


def _qwen(call, _):
    yield from ("<tool_call>\n<function=", Name(call["name"]), ">\n")
    for key, value in call["arguments"].items():
        yield from (f"<parameter={key}>\n", _raw(value), "\n</parameter>\n")
    yield "</function>\n</tool_call>"


def _hermes(call, _):
    yield from ('<tool_call>\n{"name": "', Name(call["name"]), '", "arguments": ', _json(call["arguments"]))
    yield "}\n</tool_call>"


def _glm(call, _):
    yield from ("<tool_call>", Name(call["name"]))
    for key, value in call["arguments"].items():
        yield from (f"<arg_key>{key}</arg_key><arg_value>", _raw(value), "</arg_value>")
    yield "</tool_call>"


def _minimax(call, _):
    yield from ('<invoke name="', Name(call["name"]), '">\n')
    for key, value in call["arguments"].items():
        yield from (f'<parameter name="{key}">', _raw(value), "</parameter>\n")
    yield "</invoke>\n"


def _m3(call, _):
    yield from (f'{_M3}<invoke name="', Name(call["name"]), '">')
    yield from _m3_value(call["arguments"])
    yield f"{_M3}</invoke>\n"


def _m3_value(value):
    if not isinstance(value, dict | list):
        yield _raw(value)
        return
    for key, member in value.items() if isinstance(value, dict) else [("item", each) for each in value]:
        yield from (f"{_M3}<{key}>", *_m3_value(member), f"{_M3}</{key}>")


def _kimi(call, index):
    yield from ("<|tool_call_begin|>functions.", Name(call["name"]), f":{index}<|tool_call_argument_begin|>")
    yield from (_json(call["arguments"]), "<|tool_call_end|>")


def _k3(call, index):
    types = {str: "string", int: "number", float: "number", bool: "boolean", dict: "object", list: "array"}
    yield from ('<|open|>call tool="', Name(call["name"]), f'" index="{index + 1}"<|sep|>')
    for key, value in call["arguments"].items():
        yield f'<|open|>argument key="{key}" type="{types.get(type(value), "null")}"<|sep|>'
        yield from (_raw(value), "<|close|>argument<|sep|>")
    yield "<|close|>call<|sep|>"


def _gemma(call, _):
    yield from ("<|tool_call>call:", Name(call["name"]), *_gemma_value(call["arguments"]), "<tool_call|>")


def _gemma_value(value):
    if isinstance(value, str):
        yield from ('<|"|>', Data(value), '<|"|>')
    elif isinstance(value, dict):
        yield "{"
        for number, key in enumerate(sorted(value)):
            yield from (f",{key}:" if number else f"{key}:", *_gemma_value(value[key]))
        yield "}"
    elif isinstance(value, list):
        yield "["
        for number, member in enumerate(value):
            yield from ("," if number else "", *_gemma_value(member))
        yield "]"
    else:
        yield _json(value)


def _is_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def _is_envelope(text):
    return _is_object(text) and json.loads(text).keys() == {"name", "arguments"}


def _is_gemma_object(text):
    without_strings = re.sub(r'<\|"\|>.*?<\|"\|>', '""', text, flags=re.DOTALL)
    return _is_object(re.sub(r"([\w.-]+):", r'"\1":', without_strings))


def _pair(letter, opener, closer):
    return {letter: opener, letter.lower(): closer}


_N = r"[\w.:-]+"
_M3 = "]<]minimax[>["
_M = re.escape(_M3)
_KIMI_CALL = rf"<\|tool_call_begin\|>functions\.{_N}:\d+<\|tool_call_argument_begin\|>"
# V3.2, V4 and V4.1.
DSML_FORMS = (_dsml("", "function_calls"), _dsml("", "tool_calls"), _dsml(" ", "calls"))
WRITTEN = {
    "qwen": Form(
        "Qwen3-Coder-480B-A35B-Instruct",
        _qwen,
        _pair("W", "<tool_call>", "</tool_call>")
        | _pair("C", f"<function={_N}>", "</function>")
        | _pair("K", rf"<parameter={_N}>\n", r"\n</parameter>"),
        around=("", "\n", ""),
    ),
    "hermes": Form(
        "Hermes-4-70B", _hermes, _pair("C", "<tool_call>", "</tool_call>"), around=("", "\n", ""), is_body=_is_envelope
    ),
    "glm": Form(
        "GLM-4.7",
        _glm,
        _pair("C", rf"<tool_call>\s*{_N}", "</tool_call>")
        | _pair("K", rf"<arg_key> *{_N} *</arg_key>\s*<arg_value>", "</arg_value>"),
        token="</?arg_(?:key|value)>",
    ),
    "minimax": Form(
        "MiniMax-M2",
        _minimax,
        _pair("W", "<minimax:tool_call>", "</minimax:tool_call>")
        | _pair("C", f'<invoke name="{_N}">', "</invoke>")
        | _pair("K", f'<parameter name="{_N}">', "</parameter>"),
        around=("<minimax:tool_call>\n", "", "</minimax:tool_call>"),
    ),
    "minimax-m3": Form(
        "MiniMax-M3",
        _m3,
        _pair("W", f"{_M}<tool_call>", f"{_M}</tool_call>")
        | _pair("C", f'{_M}<invoke name="{_N}">', f"{_M}</invoke>")
        | _pair("K", f"{_M}<{_N}>", f"{_M}</{_N}>"),
        token=_M,
        nests=True,
        around=(f"{_M3}<tool_call>\n", "", f"{_M3}</tool_call>"),
    ),
    "kimi": Form(
        "Kimi-K2-Instruct",
        _kimi,
        _pair("W", r"<\|tool_calls_section_begin\|>", r"<\|tool_calls_section_end\|>")
        | _pair("C", _KIMI_CALL, r"<\|tool_call_end\|>"),
        token=r"<\|tool_call\w+\|>",
        around=("<|tool_calls_section_begin|>", "", "<|tool_calls_section_end|>"),
        is_body=_is_object,
    ),
    "kimi-k3": Form(
        "Kimi-K3",
        _k3,
        _pair("W", r"<\|open\|>tools<\|sep\|>", r"<\|close\|>tools<\|sep\|>")
        | _pair("C", rf'<\|open\|>call tool="{_N}" index="\d+"<\|sep\|>', r"<\|close\|>call<\|sep\|>")
        | _pair(
            "K",
            rf'<\|open\|>argument key="{_N}" type="(?:string|number|boolean|null|object|array)"<\|sep\|>',
            r"<\|close\|>argument<\|sep\|>",
        ),
        token=r"<\|(?:open|close|sep)\|>",
        around=("<|open|>tools<|sep|>", "", "<|close|>tools<|sep|>"),
    ),
    "gemma": Form(
        "gemma-4-31B-it",
        _gemma,
        _pair("C", rf"<\|tool_call>call:{_N}", r"<tool_call\|>"),
        token=r"<\|tool_call>",
        is_body=_is_gemma_object,
    ),
}
