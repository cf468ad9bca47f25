"""What is stored in a flow. docs/flows.md describes the format; a flow that a release saved must always open."""

import gzip
import json
import zlib

from mitmproxy import http

from dsml_lift.printable import one_line
from dsml_lift.turn.report import Outcome, Report

VERSION = 1
# In the order in which they are shown.
_KEYS = (
    "dsml_outcome",
    "dsml_lifted",
    "dsml_unresolved",
    "dsml_unrecovered",
    "dsml_recoveries",
    "dsml_causes",
    "dsml_version",
    "dsml_report",
    "dsml_original",
    "dsml_original_status",
)
_MARKS: dict[Outcome, str] = {
    "fault": ":x:",
    "unrecovered": ":warning:",
    "unresolved": ":question:",
    "lifted": ":wrench:",
    "mended": ":wrench:",
    "echoed": ":repeat:",
    "cleaned": ":broom:",
}
_COMMENT = "dsml: "


class UnreadableRecord(Exception):
    pass


class _Packed(bytes):
    """Bytes that stay short in the console's Detail tab and out of `~meta` searches."""

    def __repr__(self) -> str:
        return f"<{len(self)} bytes, gzip>"

    __str__ = __repr__


def exists(flow: http.HTTPFlow) -> bool:
    return "dsml_version" in flow.metadata


def store(flow: http.HTTPFlow, report: Report, original: bytes | None = None, status: int | None = None) -> None:
    """`original` and `status` are upstream's, where they differ from what the flow holds."""
    clear(flow)
    if report.outcome == "clean" and original is None:
        return
    lists = {
        "dsml_lifted": [call.name for call in report.calls if call.origin != "native"],
        "dsml_unresolved": [call.name for call in report.calls if not call.offered],
        "dsml_unrecovered": list(dict.fromkeys(str(left.reason) for left in report.unrecovered)),
        "dsml_recoveries": report.recoveries,
        "dsml_causes": report.causes,
    }
    flow.metadata |= {key: one_line(", ".join(names), 600) for key, names in lists.items() if names}
    flow.metadata |= {"dsml_outcome": report.outcome, "dsml_version": VERSION}
    flow.metadata["dsml_report"] = _pack(json.dumps(report.model_dump()).encode())
    if original is not None:
        flow.metadata["dsml_original"] = _pack(original)
    if status is not None:
        flow.metadata["dsml_original_status"] = status
    tidy(flow)
    if report.outcome != "clean":
        flow.marked = flow.marked or _MARKS[report.outcome]
        flow.comment = " ".join(filter(None, [flow.comment, summary(report)]))


def tidy(flow: http.HTTPFlow) -> None:
    """Undo what saving does to metadata: it reverses the order and forgets types."""
    for key in _KEYS:
        if key in flow.metadata:
            value = flow.metadata.pop(key)
            flow.metadata[key] = _Packed(value) if isinstance(value, bytes) else value


def clear(flow: http.HTTPFlow) -> None:
    """Remove our record, and leave a mark or comment that the user made."""
    if exists(flow):
        if flow.marked == _MARKS.get(flow.metadata.get("dsml_outcome", "")):
            flow.marked = ""
        flow.comment = flow.comment.partition(_COMMENT)[0].rstrip()
        for key in _KEYS:
            flow.metadata.pop(key, None)


def stored_report(flow: http.HTTPFlow) -> Report:
    try:
        return Report.model_validate(json.loads(_unpack(flow, "dsml_report") or b""))
    except ValueError as error:
        raise UnreadableRecord("its dsml-lift record is damaged") from error


def original_body(flow: http.HTTPFlow) -> bytes | None:
    """Upstream's body, decoded."""
    original = _unpack(flow, "dsml_original") if exists(flow) else None
    return original if original is not None or not flow.response else flow.response.get_content(strict=False)


def restore(flow: http.HTTPFlow) -> None:
    if flow.response and "dsml_original" in flow.metadata:
        flow.response.content = original_body(flow)
        if status := flow.metadata.get("dsml_original_status"):
            set_status(flow.response, status)
    clear(flow)


def set_status(response: http.Response, status: int) -> None:
    response.status_code = status
    response.reason = http.status_codes.RESPONSES.get(status, "")  # type: ignore[attr-defined]


def summary(report: Report) -> str:
    """The flow's comment and log line."""
    calls = report.calls
    parts = {
        "passed on unchanged:": [report.fault] * bool(report.fault),
        "lifted": [call.name + " (not offered)" * (not call.offered) for call in calls if call.origin == "lifted"],
        "mended": [call.name for call in calls if call.origin == "mended"],
        "markup yielded no call:": [f"{left.reason} ({left.detail})" for left in report.unrecovered[:1]],
        "ended the turn with": ["an error"] * any(turn.ended_with_error for turn in report.turns),
    }
    said = "; ".join(f"{verb} {', '.join(names)}" for verb, names in parts.items() if names)
    otherwise = "did not run markup echoed from the request" if report.outcome == "echoed" else "dropped stray tags"
    return one_line(_COMMENT + (said or otherwise), 300)


def _pack(data: bytes) -> bytes:
    return gzip.compress(data, compresslevel=1, mtime=0)


def _unpack(flow: http.HTTPFlow, key: str) -> bytes | None:
    if flow.metadata["dsml_version"] != VERSION:
        version = one_line(str(flow.metadata["dsml_version"]))
        raise UnreadableRecord(f"its record has version {version}, which needs a newer dsml-lift")
    try:
        return gzip.decompress(flow.metadata[key]) if key in flow.metadata else None
    except (OSError, EOFError, TypeError, zlib.error) as error:
        raise UnreadableRecord("its dsml-lift record is damaged") from error
