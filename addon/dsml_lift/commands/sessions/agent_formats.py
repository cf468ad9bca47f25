"""What Codex, Claude Code, pi and opencode write of a session. tests/agents/test_sessions.py holds the proofs."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from dsml_lift.commands.sessions.transcript import SessionTurn, Transcript
from dsml_lift.common.faults import LimitExceeded
from dsml_lift.common.jsontext import Json, as_object, as_text, objects_in, read_object, strings_in
from dsml_lift.common.settings import Settings

WHERE_SESSIONS_ARE = (
    "Codex keeps sessions in ~/.codex/sessions, Claude Code in ~/.claude/projects and pi in ~/.pi/agent/sessions, "
    "and `opencode export` prints one"
)
_EXPORT_START = re.compile(r'\{\s*"(?:info"\s*:\s*\{|messages"\s*:\s*\[\s*\{\s*"(?:info|parts)")')
# Claude Code may open a file with many lines of its own bookkeeping.
_LINES_TO_TELL_BY = 1000
# Each with its place in the file.
_Records = Iterable[tuple[str, Json]]


def read_session(file: io.BufferedReader, settings: Settings) -> Transcript | None:
    """None if the file is no session. Raises LimitExceeded."""
    text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors="replace")
    try:
        return _read_lines(_numbered_lines(text, settings.max_event))
    finally:
        text.detach()  # The file is the caller's.


def _numbered_lines(text: io.TextIOWrapper, limit: int) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: text.readline(limit + 1), ""), 1):
        if len(line) > limit:
            raise LimitExceeded("max_event", limit)
        if not line.isspace():
            yield number, line


def _read_lines(lines: Iterator[tuple[int, str]]) -> Transcript | None:
    head = list(islice(lines, 5))
    # opencode prints a banner first.
    start = "".join(line for _, line in head if not line.startswith("Exporting session"))
    if _EXPORT_START.match(start.lstrip()):
        return _opencode(start + "".join(line for _, line in lines))
    problems: list[str] = []
    records, passed = _records(chain(head, lines), problems), []
    for place, record in islice(records, _LINES_TO_TELL_BY):
        if len(problems) > 1:  # It is some other text, which quotes a record.
            return None
        passed.append((place, record))
        if reader := _reader_of(record):
            session = reader(chain(passed, records))
            session.problems = problems
            return session
    return None


def _records(lines: Iterable[tuple[int, str]], problems: list[str]) -> Iterator[tuple[str, Json]]:
    for number, line in lines:
        if record := read_object(line):
            yield f"line {number}", record
        elif line.endswith("\n"):
            problems.append(f"line {number} is damaged, and was not read")
        else:
            problems.append(f"line {number} is cut off, and was not read. The agent may still be writing it")


def _reader_of(record: Json) -> Callable[[_Records], Transcript] | None:
    kind = record.get("type")
    if kind in ("session_meta", "turn_context", "response_item") and "payload" in record:
        return _codex
    if kind in ("user", "assistant") and "content" in as_object(record.get("message")):
        return _claude
    if kind == "message" and "parentId" in record:
        return _pi
    return None


def _codex(records: _Records) -> Transcript:
    """A reply is a run of items. Events repeat their text, so they count only as its end."""
    session = Transcript(shell=("exec_command", "cmd"))
    # Esc closes the reply before it is logged, so the task's last one is kept too.
    turn = last_of_task = model = provider = None
    for place, record in records:
        item = as_object(record.get("payload"))
        kind = as_text(item.get("type"))
        is_item = record.get("type") == "response_item"
        if is_item and (parts := _codex_parts(kind, item)):
            turn = last_of_task = turn or session.begin(place, model, provider)
            turn.add(parts)
        elif is_item:
            turn = None
            if item.get("role") == "user" or kind.endswith("_output"):
                session.tell(item.get("content") or item.get("output"))
        elif kind == "turn_aborted":
            _break_off(last_of_task)
        elif kind == "error" or item.get("error"):
            _break_off(turn)
        elif kind == "token_count":
            turn = None
        elif kind in ("task_started", "task_complete"):
            turn = last_of_task = None
        elif record.get("type") == "compacted":
            session.compact()
        elif record.get("type") in ("session_meta", "turn_context"):
            model, provider = item.get("model", model), item.get("model_provider", provider)
    return session


def _codex_parts(kind: str, item: Json) -> list[Json]:
    if kind == "reasoning" or item.get("role") == "assistant":
        return objects_in(item.get("content") or item.get("summary"))
    if kind.endswith("_call"):
        arguments = item.get("arguments", {"input": item.get("input")})
        return [{"type": "tool", "name": item.get("name", kind), "input": arguments}]
    return []


def _claude(records: _Records) -> Transcript:
    """Each block of a reply has a line of its own, and results may stand between them."""
    session = Transcript(shell=("Bash", "command"))
    replies: dict[tuple[str, str], SessionTurn] = {}
    # By the hash of a request's shape, and by the id of each request that has it.
    tools: dict[str, list[Json] | None] = {}
    turn = None
    for place, record in records:
        kind, message = record.get("type"), as_object(record.get("message"))
        content, shape = message.get("content"), as_text(record.get("shapeHash"))
        if kind == "api-request-shape":
            tools[shape] = objects_in(as_object(record.get("shape")).get("tools"))
        elif kind == "api-request":
            tools[as_text(record.get("id"))] = tools.get(shape)
        elif message.get("model") == "<synthetic>":  # Claude Code's own words, such as an error.
            _break_off(turn if record.get("isApiErrorMessage") else None)
        elif kind == "assistant":
            request = as_text(record.get("requestRef"))
            key = request, as_text(message.get("id"))
            turn = replies.get(key) or session.begin(place, message.get("model"), "", tools.get(request))
            replies[key] = turn
            turn.add([{"type": "text", "text": content}] if isinstance(content, str) else content)
            turn.end(message.get("stop_reason") or turn.finish)
        elif kind == "user":
            if any(text.startswith("[Request interrupted") for text in strings_in(content)):
                _break_off(turn)
            turn = None
            session.tell(content)
        elif kind == "attachment":
            session.tell(record.get("rendered"))
        elif record.get("subtype") == "compact_boundary":
            session.compact()
    return session


def _break_off(turn: SessionTurn | None) -> None:
    """The user or an error stopped the agent. A reply that has a call or an ending was over by then."""
    if turn and not (turn.calls or turn.finish):
        turn.end("aborted")


def _pi(records: _Records) -> Transcript:
    session = Transcript(shell=("bash", "command"))
    tools: list[Json] = []
    for place, record in records:
        message = as_object(record.get("message"))
        if message.get("role") == "assistant":
            turn = session.begin(place, message.get("model"), message.get("provider"), tools or None)
            turn.add(message.get("content"))
            turn.end(message.get("stopReason"))
        elif message.get("role") == "system":
            tools = tools + objects_in(message.get("toolsAdded"))
        elif message:
            session.tell(message.get("content") or message.get("output"))
        elif record.get("type") == "compaction":
            session.compact()
    return session


def _opencode(export: str) -> Transcript | None:
    session = Transcript(shell=("bash", "command"))
    messages = as_object(read_object(export)).get("messages")
    if '"ses_' not in export:  # Other JSON opens with "info" too.
        return None
    if not isinstance(messages, list):
        session.problems.append("it is an export of opencode that is cut off or damaged. Export it again, into a file")
    for number, message in enumerate(objects_in(messages), 1):
        info, parts = as_object(message.get("info")), objects_in(message.get("parts"))
        if info.get("role") != "assistant":
            session.tell([part.get("text") for part in parts])
            continue
        is_summary = info.get("summary") is True  # It is asked for with no tools.
        turn = session.begin(
            f"message {number}", info.get("modelID"), info.get("providerID"), [] if is_summary else None
        )
        states = [as_object(part.get("state")) for part in parts]
        turn.add([part | state | {"name": part.get("tool")} for part, state in zip(parts, states, strict=True)])
        turn.end(info.get("finish") or _opencode_ending(info))
        session.tell([state.get("output") for state in states])
        if is_summary:
            session.compact()
    return session


def _opencode_ending(info: Json) -> str:
    """For a message with no finish reason, which older versions never store."""
    is_over = "completed" in as_object(info.get("time")) and not info.get("error")
    return "" if is_over else "aborted"
