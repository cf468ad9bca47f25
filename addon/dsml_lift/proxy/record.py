"""What is stored in a flow, which is its record. docs/reference.md describes the format.

The seal is the part that lets us notice a later edit, and take our own comment off again.
A flow that a release saved must always open: old_records.py fills in what its record lacks.
"""

import gzip
import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from mitmproxy import http
from xxhash import xxh3_64

from dsml_lift.common.jsontext import Json, as_object, as_text, read_object, write_bytes
from dsml_lift.common.printable import one_line
from dsml_lift.explain.cost import cost_of
from dsml_lift.explain.describe import headline, summary
from dsml_lift.proxy.bodies import content_of, scan_content
from dsml_lift.proxy.own_keys import OwnKeys
from dsml_lift.turn.report import Outcome, Report
from dsml_lift.wire.packing import unpacked_or_as_is

# Each version has names that the reader of an earlier one would take for damage.
VERSION = 3
_READABLE = (1, 2, 3)
# In the order in which they are shown.
_KEYS = (
    "dsml_outcome",
    "dsml_lifted",
    "dsml_unresolved",
    "dsml_unrecovered",
    "dsml_recoveries",
    "dsml_causes",
    "dsml_dialect",
    "dsml_problems",
    "dsml_extra_requests",
    "dsml_extra_tokens",
    "dsml_retried",
    "dsml_gave_up",
    "dsml_stripped",
    "dsml_version",
    "dsml_report",
    "dsml_seal",
    "dsml_original",
    "dsml_original_status",
)
_MARKS: dict[Outcome, str] = {
    "fault": ":x:",
    "unrecovered": ":warning:",
    "interrupted": ":hand:",
    "rescued": ":ambulance:",
    "unresolved": ":question:",
    "lifted": ":wrench:",
    "mended": ":wrench:",
    "echoed": ":repeat:",
    "cleaned": ":broom:",
}
_RESTORED = "dsml_restored"
# A compressed body is inflated no further. The digests depend on it, so it is no option.
LONGEST_BODY = 2**28


class UnreadableRecord(Exception):
    pass


class _Packed(bytes):
    """Bytes that stay short in the console's Detail tab and out of `~meta` searches."""

    def __repr__(self) -> str:
        return f"<{len(self)} bytes, gzip>"

    __str__ = __repr__


def exists(flow: http.HTTPFlow) -> bool:
    return "dsml_version" in flow.metadata


def is_restored(flow: http.HTTPFlow) -> bool:
    """Whether the user asked for upstream's reply, so that opening the flow must not lift it."""
    return _RESTORED in flow.metadata


def is_of_live_turn(flow: http.HTTPFlow) -> bool:
    """Whether the record may tell what a client got, which can't be worked out again."""
    return exists(flow) and stored_report(flow).delivery != "offline"


def mark_restored(flow: http.HTTPFlow) -> None:
    flow.metadata[_RESTORED] = True


def edited(flow: http.HTTPFlow) -> list[str]:
    """Which of "request" and "reply" changed since the record was made."""
    then = as_object(_sealed(flow).get("bodies"))
    return [side for side, digest in _digests(flow).items() if then.get(side) != digest]


def store(flow: http.HTTPFlow, report: Report, original: bytes | None = None, status: int | None = None) -> None:
    """`original` and `status` are upstream's, where they differ from what the flow already holds."""
    clear(flow)
    if report.outcome == "clean":
        return
    flow.metadata |= _searchable(report)
    flow.metadata["dsml_version"] = VERSION
    flow.metadata["dsml_report"] = _pack(write_bytes(report.model_dump()))
    if original is not None:
        flow.metadata["dsml_original"] = _pack(original)
    if status is not None:
        flow.metadata["dsml_original_status"] = status
    comment = summary(OwnKeys(flow.request).masked_report(report))
    _seal(flow, comment)
    tidy(flow)
    flow.marked = flow.marked or _MARKS[report.outcome]
    flow.comment = " ".join(filter(None, [flow.comment, comment]))


def _searchable(report: Report) -> dict[str, str | int]:
    """The short facts that a `~meta` filter can find. One that is empty is left out."""
    cost = cost_of(report)
    values: dict[str, str | int] = {
        "dsml_outcome": report.outcome,
        "dsml_dialect": report.dialect,
        "dsml_extra_requests": cost.requests,
        "dsml_extra_tokens": cost.input_tokens + cost.output_tokens,
        "dsml_retried": report.retried,
        "dsml_gave_up": report.gave_up,
        "dsml_stripped": report.stripped,
    }
    lists = {
        "dsml_lifted": [call.name for call in report.calls if call.origin != "native"],
        "dsml_unresolved": [call.name for call in report.calls if not call.offered],
        "dsml_unrecovered": report.reasons,
        "dsml_recoveries": report.recoveries,
        "dsml_causes": report.causes,
        "dsml_problems": list(dict.fromkeys(str(each.problem) for each in report.attempts if each.problem)),
    }
    facts = {key: value for key, value in values.items() if value}
    return facts | {key: one_line(", ".join(names), 600) for key, names in lists.items() if names}


def tidy(flow: http.HTTPFlow) -> None:
    """Undo what saving does to metadata: it reverses the order and forgets types."""
    if exists(flow) and "dsml_seal" not in flow.metadata:
        with suppress(UnreadableRecord):  # 0.1.0 sealed nothing, so edits count from now.
            _seal(flow, _sealed(flow)["comment"])
    for key in _KEYS:
        if key in flow.metadata:
            value = flow.metadata.pop(key)
            flow.metadata[key] = _Packed(value) if isinstance(value, bytes) else value


def clear(flow: http.HTTPFlow) -> None:
    """Remove our record, and leave a mark or comment that the user made."""
    flow.metadata.pop(_RESTORED, None)
    if exists(flow):
        if flow.marked == _MARKS.get(flow.metadata.get("dsml_outcome", "")):
            flow.marked = ""
        with suppress(UnreadableRecord):
            flow.comment = _without(flow.comment, as_text(_sealed(flow).get("comment")))
        for key in _KEYS:
            flow.metadata.pop(key, None)


def stored_fields(flow: http.HTTPFlow) -> Json | None:
    return read_object(_unpack(flow, "dsml_report") or b"")


def stored_report(flow: http.HTTPFlow) -> Report:
    try:
        return Report.model_validate(stored_fields(flow))
    except ValueError as error:
        raise UnreadableRecord("its dsml-lift record is damaged") from error


def original_body(flow: http.HTTPFlow) -> bytes | None:
    """Upstream's body, decoded."""
    original = _unpack(flow, "dsml_original") if exists(flow) else None
    if original is None and flow.response:
        return content_of(flow.response, LONGEST_BODY)
    return original


def restore(flow: http.HTTPFlow) -> None:
    original = _unpack(flow, "dsml_original") if exists(flow) else None
    if flow.response and original is not None:
        flow.response.content = original
        if status := flow.metadata.get("dsml_original_status"):
            set_status(flow.response, status)
    clear(flow)


def masked_metadata(flow: http.HTTPFlow, saved_reply: http.Response | None, own: OwnKeys) -> dict[str, Any]:
    """For saving, with `saved_reply` in the place of the flow's own. Masking that reply is no edit."""

    def masked(key: str, value: object) -> object:
        if isinstance(value, str):
            return own.masked_text(value)
        if not isinstance(value, bytes):
            return value
        plain = unpacked_or_as_is(value, "gzip", LONGEST_BODY)
        safe = own.masked(plain)
        if key == "dsml_seal" and saved_reply is not flow.response:
            safe = safe.replace(_digest(flow.response).encode(), _digest(saved_reply).encode())
        return value if safe == plain else _pack(safe)

    return {key: masked(key, value) if key in _KEYS else value for key, value in flow.metadata.items()}


def set_status(response: http.Response, status: int) -> None:
    response.status_code = status
    response.reason = http.status_codes.RESPONSES.get(status, "")  # type: ignore[attr-defined]


def _seal(flow: http.HTTPFlow, comment: str) -> None:
    flow.metadata["dsml_seal"] = _pack(json.dumps({"comment": comment, "bodies": _digests(flow)}).encode())


def _sealed(flow: http.HTTPFlow) -> Json:
    """The comment that we added, and digests of the bodies that the report is about."""
    if seal := read_object(_unpack(flow, "dsml_seal") or b""):
        return seal
    return {"comment": headline(stored_report(flow)), "bodies": _digests(flow)}


def _digests(flow: http.HTTPFlow) -> dict[str, str]:
    sides = {"request": flow.request, "reply": flow.response}
    return {side: _digest(each) for side, each in sides.items() if each}


def _digest(message: http.Message | None) -> str:
    return scan_content(message, LONGEST_BODY, _hashed) if message else _hashed([])


def _hashed(pieces: Iterable[bytes]) -> str:
    digest = xxh3_64()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def _without(comment: str, ours: str) -> str:
    if not ours or ours not in comment:
        return comment
    before, _, after = comment.rpartition(ours)
    return (before.removesuffix(" ") + after).strip()


def _pack(data: bytes) -> bytes:
    return gzip.compress(data, compresslevel=1, mtime=0)


def _unpack(flow: http.HTTPFlow, key: str) -> bytes | None:
    if flow.metadata["dsml_version"] not in _READABLE:
        version = one_line(str(flow.metadata["dsml_version"]))
        raise UnreadableRecord(f"its record has version {version}, which needs a newer dsml-lift")
    try:
        return gzip.decompress(flow.metadata[key]) if key in flow.metadata else None
    except (OSError, EOFError, TypeError, zlib.error) as error:
        raise UnreadableRecord("its dsml-lift record is damaged") from error
