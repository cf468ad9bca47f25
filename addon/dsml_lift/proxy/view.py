"""The content view, for both mitmproxy 11 and 12, whose interfaces differ."""

from collections.abc import Callable
from typing import Any

from mitmproxy import contentviews, http

from dsml_lift.proxy import record
from dsml_lift.proxy.lift import CannotLift, has_turn, report_of, start_reply
from dsml_lift.settings import Settings
from dsml_lift.turn.describe import describe

NAME = "DSML"
_PRIORITY = 2.0
_NOT_APPLIED = "This reply is as upstream sent it. What follows is what the command dsml.lift would make of it."
_views: Any = contentviews


def render(flow: http.HTTPFlow, settings: Settings) -> str:
    try:
        report = report_of(flow, settings)
        request = start_reply(flow, settings).request
    except (CannotLift, record.UnreadableRecord) as reason:
        return f"This turn can't be shown: {reason}"
    if not report.turns and not report.fault:
        raise ValueError("the reply holds no turn")
    return describe(report, request, "" if record.exists(flow) or report.outcome == "clean" else _NOT_APPLIED)


def _is_reply(flow: object, message: object) -> bool:
    return isinstance(flow, http.HTTPFlow) and message is flow.response and has_turn(flow)


def register(settings: Callable[[], Settings]) -> None:
    def text(flow: Any, message: object) -> str:
        if not _is_reply(flow, message):
            raise ValueError("not a reply from a model")
        return render(flow, settings())

    class Current:
        name = NAME
        syntax_highlight = "none"

        def prettify(self, data: bytes, metadata: Any) -> str:
            return text(metadata.flow, metadata.http_message)

        def render_priority(self, data: bytes, metadata: Any) -> float:
            return _PRIORITY if _is_reply(metadata.flow, metadata.http_message) else -1

    class Version11:
        name = NAME

        def __call__(self, data: bytes, flow: Any = None, http_message: Any = None, **_: Any) -> tuple[str, Any]:
            return NAME, iter([[("text", line)] for line in text(flow, http_message).split("\n")])

        def render_priority(self, data: bytes, flow: Any = None, http_message: Any = None, **_: Any) -> float:
            return _PRIORITY if _is_reply(flow, http_message) else -1

        def __lt__(self, other: Any) -> bool:
            return bool(self.name < other.name)

    unregister()
    _views.add(Current() if hasattr(_views, "registry") else Version11())


def unregister() -> None:
    # mitmproxy 12 has no way to remove a view, and replaces one of the same name.
    if not hasattr(_views, "registry") and (known := _views.get(NAME)):
        _views.remove(known)
