"""Tells the calls that a model only tried out in its reasoning from those that end it."""

import re

from dsml_lift.markup.pieces import MarkupBlock

# The tags around a thought: the usual ones, MiniMax M3's, Gemma's and Kimi K3's.
_OPENER = r"<(?:mm:)?think>|<\|channel>thought|<\|open\|>think<\|sep\|>"
_CLOSER = r"</(?:mm:)?think>|<channel\|>|<\|close\|>think<\|sep\|>"
_THOUGHT_START = re.compile(rf"\s*+(?:{_OPENER})")
# After a quote mark or inside a sentence, the tag is only mentioned.
_THOUGHT_TAG = re.compile(rf"""(?=<)(?<![`"'])(?<!\w )(?:{_OPENER}|(?P<closer>{_CLOSER}))""")
_ONLY_THOUGHT_TAGS = re.compile(r"(?:\s++|</?(?:think|thought|thinking)>)*+")
# What LiteLLM and Claude Code put in an empty message. Models that see it in their history repeat it.
_PLACEHOLDER = re.compile(r"\[System: Empty message content saniti[sz]ed to satisfy protocol\]|\(no content\)")


def closing_blocks(thought: str, blocks: list[MarkupBlock]) -> list[MarkupBlock]:
    """The blocks that no more thought follows."""
    first, end = len(blocks), len(thought)
    while first and not thought[blocks[first - 1][-1].end : end].strip():
        first -= 1
        end = blocks[first][0].start
    return blocks[first:]


def inline_drafts(text: str, blocks: list[MarkupBlock], ends_turn: bool) -> list[MarkupBlock]:
    """The drafts among the blocks of a text, where a server with no reasoning parser left the thought in it."""
    starts = [0] + [block[-1].end for block in blocks]
    ends = [block[0].start for block in blocks] + [len(text)]
    tags = (_THOUGHT_TAG.search(text, start, end) for start, end in zip(starts, ends, strict=True))
    tag = next(filter(None, tags), None)
    # The opener is often in the prompt, so a closer alone shows that the text began as thought.
    if tag and tag["closer"]:
        thought, answer = text[: tag.start()], text[tag.end() :]
    elif _THOUGHT_START.match(text):
        thought, answer = text, ""
    else:
        return []
    inside = [block for block in blocks if block[0].start < len(thought)]
    if answer.strip() or not ends_turn:
        return inside
    meant = closing_blocks(thought, inside)
    return inside[: len(inside) - len(meant)]


def answer_in(text: str) -> str:
    """The text less the thought that a server with no reasoning parser left in it."""
    closer = next((tag for tag in _THOUGHT_TAG.finditer(text) if tag["closer"]), None)
    if closer:
        return text[closer.end() :]
    return "" if _THOUGHT_START.match(text) else text


def has_answer(text: str) -> bool:
    return bool(_PLACEHOLDER.sub("", answer_in(text)).strip())


def is_no_text(text: str) -> bool:
    """Whether it has not even a thought: only lone thought tags, or a placeholder."""
    return _ONLY_THOUGHT_TAGS.fullmatch(_PLACEHOLDER.sub("", text)) is not None
