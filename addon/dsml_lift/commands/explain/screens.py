"""Tells a copy of a screen or a log from a model's plain text.

A screen or a log changes every line. So text that has markup is plain only if one line has it as a model writes it:
not escaped, and after nothing or a sentence. The JSON of a reply counts as markup that is never plain.
"""

import re

_MARKUP = re.compile(
    r"""
    (?P<reply> ^data:[ ]?\{"
             | ["'] (?: choices | done | stop_reason ) \\*["']:
             | ["'] (?: type | object ) \\*["']: [ ]? \\*["'] (?: response | message | content_block ) )
  | (?: \]?< | \\u003[cC] | &(?:amp;)?lt; ) [^\s<>]{0,40}?
    (?: DSML | tool | invoke | function | parameter | minimax | \| ) [^<>]{0,200}+ (?: > (?:\\+[rn])? )?
  | \[TOOL_CALLS\] | \b\w++ \{\\*" | \{\\*"name\\*": [^{}]{0,200} \{
    """,
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\|^&")
_SENTENCE = re.compile(
    r"""
    (?![A-Z]{4})      # A log's level is none.
    (?:[^\W\d]|`)     # It starts with a word, not with a margin, a bullet or a time,
    [^{=|\\]*         # and has no field or escape.
    """,
    re.VERBOSE,
)
# What agents print at the start of a reply, and at that of a prompt.
_TURN_HEADS = [
    re.compile(r"^(?:codex$|[⏺●] |(?:#+ )?(?i:assistant)(?::|$))", re.MULTILINE),
    re.compile(r"^(?:user$|[›❯] \S|\$ (?:codex|claude|opencode|pi) )", re.MULTILINE),
]


def has_several_turns(text: str, markup: list[str]) -> bool:
    for block in markup:  # A call may write anything.
        text = text.replace(block, "")
    unquoted = "\n".join(text.split("```")[::2])
    return any(len(head.findall(unquoted)) > 1 for head in _TURN_HEADS)


def is_screen_or_log(text: str) -> bool:
    text = text.removeprefix(" ")  # Many a reply starts with a space.
    first_on_each_line = list(filter(None, map(_MARKUP.search, text.split("\n"))))
    return bool(first_on_each_line) and not any(map(_is_plain, first_on_each_line))


def _is_plain(markup: re.Match[str]) -> bool:
    if markup["reply"] or _ESCAPE.search(markup[0]):
        return False
    before = markup.string[: markup.start()]
    return not before or _SENTENCE.fullmatch(before) is not None
