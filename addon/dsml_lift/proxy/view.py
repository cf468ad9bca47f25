"""The views DSML and DSML-original, for both mitmproxy 11 and 12, whose interfaces differ."""

from collections.abc import Callable
from textwrap import indent
from typing import Any

from mitmproxy import contentviews, http

from dsml_lift.common.printable import printable
from dsml_lift.common.settings import Settings
from dsml_lift.explain.describe import describe
from dsml_lift.proxy import record
from dsml_lift.proxy.inspection import examine, received
from dsml_lift.proxy.model_flow import CannotLift, has_turn

NAME = "DSML"
ORIGINAL = "DSML-original"
_views: Any = contentviews
_IS_MITMPROXY_12 = hasattr(_views, "registry")


def render(flow: http.HTTPFlow, settings: Settings) -> str:
    found = examine(flow, settings)
    if not found.report.turns and not found.report.fault:
        return f"This reply holds no turn. Upstream sent:\n\n{indent(render_original(flow), '    ')}"
    got = received(flow, settings) if found.report.delivery in ("sent", "broken") else None
    # In mitmweb, this is the only way to name the selected flow to a command.
    return describe(found.report, found.request, found.notes, {"Flow": f"@{flow.id}"}, got)


def render_original(flow: http.HTTPFlow) -> str:
    body = record.original_body(flow) or b""
    return printable(body.decode(errors="backslashreplace").replace("\r\n", "\n"))


class _View:
    """mitmproxy 12's interface."""

    syntax_highlight = "none"

    def __init__(self, name: str, priority: float, render: Callable[[http.HTTPFlow], str]) -> None:
        self.name = name
        self._priority = priority
        self._render = render

    def prettify(self, data: bytes, metadata: Any) -> str:
        return self._text(metadata.flow, metadata.http_message)

    def render_priority(self, data: bytes, metadata: Any) -> float:
        return self._priority_for(metadata.flow, metadata.http_message)

    def _priority_for(self, flow: object, message: object) -> float:
        return self._priority if _is_reply(flow, message) else -1

    def _text(self, flow: Any, message: object) -> str:
        if not _is_reply(flow, message):
            return "This view shows a model's reply, on the Response tab of a turn. Choose another view for this body."
        try:
            return self._render(flow)
        except (CannotLift, record.UnreadableRecord) as reason:
            return f"This turn can't be shown: {reason}"


class _View11(_View):
    def __call__(self, data: bytes, flow: Any = None, http_message: Any = None, **_: Any) -> tuple[str, Any]:
        return self.name, iter([[("text", line)] for line in self._text(flow, http_message).split("\n")])

    def render_priority(self, data: bytes, metadata: Any = None, **about: Any) -> float:
        return self._priority_for(about.get("flow"), about.get("http_message"))

    def __lt__(self, other: Any) -> bool:
        return bool(self.name < other.name)


def _is_reply(flow: object, message: object) -> bool:
    return isinstance(flow, http.HTTPFlow) and message is flow.response and has_turn(flow)


def register(settings: Callable[[], Settings]) -> None:
    unregister()
    kind = _View if _IS_MITMPROXY_12 else _View11
    _views.add(kind(NAME, 2, lambda flow: render(flow, settings())))
    _views.add(kind(ORIGINAL, -1, render_original))


def refresh() -> None:
    """The console keeps what a view showed until the reply's bytes or the views change."""
    if _IS_MITMPROXY_12:
        _views.registry.on_change.send(_views.registry[NAME])
    else:
        _views.on_add.send(_views.get(NAME))


def unregister() -> None:
    if _IS_MITMPROXY_12:  # It has no way to remove a view, and replaces one of the same name.
        return
    for name in (NAME, ORIGINAL):
        if known := _views.get(name):
            _views.remove(known)
