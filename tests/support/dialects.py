"""Writes calls in each dialect's official form, and tells the blind generator where its tags are.

python -m tests.support.dialects [COUNT [SEED]]    prints how each dialect's damaged turns came out
"""

import json
import re
import sys
from collections.abc import Callable
from typing import NamedTuple

from tests.support.blind import Form, measure


def _raw(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _each(call, template):
    return "".join(template.format(key, _raw(value)) for key, value in call["arguments"].items())


def _qwen(calls):
    body = "<parameter={}>\n{}\n</parameter>\n"
    return "\n".join(f"<tool_call>\n<function={c['name']}>\n{_each(c, body)}</function>\n</tool_call>" for c in calls)


def _hermes(calls):
    return "\n".join(f"<tool_call>\n{_raw(call)}\n</tool_call>" for call in calls)


def _glm(calls):
    body = "<arg_key>{}</arg_key><arg_value>{}</arg_value>"
    return "".join(f"<tool_call>{call['name']}{_each(call, body)}</tool_call>" for call in calls)


def _minimax(calls):
    body = '<parameter name="{}">{}</parameter>\n'
    invokes = "".join(f'<invoke name="{call["name"]}">\n{_each(call, body)}</invoke>\n' for call in calls)
    return f"<minimax:tool_call>\n{invokes}</minimax:tool_call>"


def _kimi(calls):
    each = "<|tool_call_begin|>functions.{}:{}<|tool_call_argument_begin|>{}<|tool_call_end|>"
    body = "".join(each.format(call["name"], index, _raw(call["arguments"])) for index, call in enumerate(calls))
    return f"<|tool_calls_section_begin|>{body}<|tool_calls_section_end|>"


class Written(NamedTuple):
    model: str
    write: Callable
    # Each tag, with the layout after it unless a value follows.
    tags: str
    # A whole block, with its white space as loose as the dialects may have it.
    official: str


_N = r" *[\w.:-]+ *"
WRITTEN = {
    "qwen": Written(
        "Qwen3-Coder-480B-A35B-Instruct",
        _qwen,
        r"<parameter=\w+>|</parameter>\n(?=<parameter=|</function>)|</?(?:tool_call|function)(?:=\w+)?>\n?",
        rf"(?:<tool_call>\s*<function={_N}>\s*(?:<parameter={_N}>\n(?:(?!<parameter=|</function>).)*\n</parameter>\s*)*"
        r"</function>\s*</tool_call>\s*)+",
    ),
    "hermes": Written(
        "Hermes-4-70B",
        _hermes,
        r'<tool_call>\n\{"name": "\w+", "arguments": |\}\n</tool_call>\n?',
        rf'(?:<tool_call>\s*\{{\s*"name"\s*:\s*"{_N}"\s*,\s*"arguments"\s*:\s*(?P<json>\{{[^\n]*?\}})\s*\}}'
        r"\s*</tool_call>\s*)+",
    ),
    "glm": Written(
        "GLM-4.7",
        _glm,
        r"<tool_call>\w+|</tool_call>|<arg_key>\w+</arg_key><arg_value>|</arg_value>",
        rf"(?:<tool_call>\s*{_N}\s*(?:<arg_key>{_N}</arg_key>\s*<arg_value>(?:(?!arg_key>|arg_value>).)*</arg_value>\s*)*"
        r"</tool_call>\s*)+",
    ),
    "minimax": Written(
        "MiniMax-M2",
        _minimax,
        r'(?m)</?minimax:tool_call>\n?|^<invoke name="\w+">\n|^</invoke>\n|^<parameter name="(?!depth|next)\w+">'
        r'|</parameter>\n(?=<parameter name="(?!next)|</invoke>)',
        rf'<minimax:tool_call>\s*(?:<invoke\s+name="{_N}">\s*(?:<parameter\s+name="{_N}">(?P<value>.*?)</parameter>\s*)*'
        r"</invoke>\s*)+</minimax:tool_call>\s*",
    ),
    "kimi": Written(
        "Kimi-K2-Instruct",
        _kimi,
        r"<\|\w+\|>(?:functions\.\w+:\d+)?",
        rf"<\|tool_calls_section_begin\|>\s*(?:<\|tool_call_begin\|>\s*functions\.{_N}:\d+\s*"
        r"<\|tool_call_argument_begin\|>\s*\{(?:(?!tool_call).)*\}\s*<\|tool_call_end\|>\s*)+"
        r"<\|tool_calls_section_end\|>\s*",
    ),
}


def damaged(name, count, seed):
    model, write, tags, official = WRITTEN[name]
    form = Form(re.compile(tags), re.compile(official, re.DOTALL))
    return measure(count, seed, lambda calls, _: write(calls), form, model, dialects="auto")


if __name__ == "__main__":
    arguments = [int(each) for each in sys.argv[1:]]
    for name in WRITTEN:
        print(name, dict(damaged(name, *arguments, *[5000, 1][len(arguments) :])[0]))
