"""Fuzzes the gate and parser. It needs `pip install atheris`, and takes libFuzzer's arguments.

python -m tests.fuzz -max_total_time=600 -max_len=60
"""

import sys

import atheris

with atheris.instrument_imports(include=["dsml_lift"]):
    from tests.support.cases import dsml
    from tests.support.invariants import check

# A byte above ASCII stands for one of these, so that a mutation moves whole tags.
_NAMES = ("tool_calls", "invoke", "parameter", "", "_command", "bash", "command", "tool_method", "args", "x")
_PIECES = [
    *(f"<{slash}{marker}{name}>" for name in _NAMES for slash in ("", "/") for marker in ("§", "")),
    *(f'<{marker}invoke name="{name}">' for name in ("bash", "read_file", "other") for marker in ("§", "")),
    *(f'<{marker}parameter name="{key}" string="true">' for key in ("command", "path") for marker in ("§", "")),
    *(f"<｜tool▁{name}｜>" for name in ("calls▁begin", "calls▁end", "call▁begin", "call▁end", "sep")),
    *(
        *_NAMES,
        "<§",
        "</§",
        "§",
        "｜",
        "‖",
        "|DSML|",
        "DSML",
        "dsml:",
        "“",
        "”",
        " name=",
        ' name="bash"',
        ' string="false"',
    ),
    *("/>", "\n", "\n\n", "\r\n", "    ", "```", "~~~", "<![CDATA[", "]]>", '{"command": "ls"}', '{"name": "bash", '),
    *('"arguments": ', "<｜end▁of▁sentence｜>", "<tool_call>", "</tool_call>", "Done. ", "\ud83d", "\u2028", "&lt;"),
    *("<｜User｜>", "<tool_result>", "<think>", "</think>", "<function=bash>", "<parameter=command>"),
]


def text_of(data):
    return dsml("".join(chr(byte) if byte < 128 else _PIECES[byte % 128 % len(_PIECES)] for byte in data))


def one_input(data):
    try:
        check(text_of(data))
    except Exception as failure:
        failure.add_note(ascii(text_of(data)))
        raise


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
