"""The commands dsml.lift, dsml.restore and dsml.export, for the console and mitmweb."""

import inspect
import json
import logging
import re
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path

from mitmproxy import ctx, hooks, http, types
from mitmproxy.addonmanager import Loader
from mitmproxy.exceptions import CommandError
from mitmproxy.flow import Flow
from mitmproxy.log import ALERT

from dsml_lift.common.printable import one_line
from dsml_lift.common.settings import Settings
from dsml_lift.explain.case import NoCase, as_case, later_attempts
from dsml_lift.proxy import record, view
from dsml_lift.proxy.finished_flows import lift, rewrite
from dsml_lift.proxy.flow_log import place
from dsml_lift.proxy.inspection import examine, read_back
from dsml_lift.proxy.model_flow import CannotLift, has_turn

logger = logging.getLogger(__name__)

_SHORT_ID = 8
# So many flows are named in a result. The event log has all that failed.
_NAMED = 10
_KEPT = "it keeps what the agent got. Its copy is"


class Commands:
    """Each logs what it did. It returns that too, because mitmweb's command bar shows nothing else."""

    name = "dsmlcommands"

    def __init__(self, settings: Callable[[], Settings]) -> None:
        self._settings = settings

    def load(self, loader: Loader) -> None:
        commands: dict[str, Callable[..., str]] = {
            "lift": self.lift_again,
            "restore": self.restore,
            "export": self.export,
        }
        for name, function in commands.items():
            loader.add_command(f"dsml.{name}", _returning_nothing(function) if _is_console() else function)

    def update(self, flows: Sequence[Flow]) -> None:
        if not all(flow.live for flow in flows) and _is_console():
            view.refresh()

    def lift_again(self, flows: str) -> str:
        """Lift upstream's original reply again, under the current options."""

        def act(flow: http.HTTPFlow) -> str:
            if record.is_of_live_turn(flow):
                copy = _changed_copy(flow, lambda copy: lift(copy, self._settings()))
                return f"{_KEPT} {_name(copy)}, whose outcome is {_outcome(copy)}"
            if "dsml_original" in flow.metadata and "reply" in record.edited(flow):
                raise CannotLift("its reply was edited, and the edit would be lost. Run dsml.restore first")
            lift(flow, self._settings())
            return f"its outcome is {_outcome(flow)}"

        return _each(_chosen(flows), "Lifted", act)

    def restore(self, flows: str) -> str:
        """Put upstream's original reply back."""

        def act(flow: http.HTTPFlow) -> str:
            was_changed = "dsml_original" in flow.metadata
            if not record.is_of_live_turn(flow):
                _restore(flow)
            elif was_changed:
                return f"{_KEPT} {_name(_changed_copy(flow, _restore))}, which has upstream's reply"
            return "upstream's reply is back" if was_changed else "its reply was upstream's already"

        return _each(_chosen(flows), "Restored", act)

    def export(self, flows: str, path: types.Path) -> str:
        """Add each flow to a file as a test case: the tools and the reply, with no headers or history."""

        def act(flow: http.HTTPFlow) -> str:
            # A case holds the whole turn, even one that was passed on unread or ended in our error.
            settings = self._settings().without_size_limits().model_copy(update={"dead_turn": "pass"})
            reply, original, *_ = rewrite(flow, settings)
            case = as_case(f"flow-{flow.id[:_SHORT_ID]}", reply, original)
            report = examine(flow, self._settings()).report
            if report.extra_requests:
                case |= later_attempts(report, read_back(flow, settings))
            with Path(path).expanduser().open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(json.dumps(case, ensure_ascii=False) + "\n")
            return f"added to {path} as {case['id']}"

        return _each(_chosen(flows), "Exported", act)


def _restore(flow: http.HTTPFlow) -> None:
    if record.exists(flow):
        record.restore(flow)
        record.mark_restored(flow)


def _changed_copy(flow: http.HTTPFlow, change: Callable[[http.HTTPFlow], None]) -> http.HTTPFlow:
    copy: http.HTTPFlow = flow.copy()
    change(copy)
    ctx.master.addons.get("view").add([copy])
    return copy


def _chosen(wanted: str) -> Sequence[Flow]:
    """mitmproxy's own ways to name flows, and the short id that we print."""
    if wanted == "@focus" and not _is_console():
        raise CommandError("mitmweb does not say which flow is selected. Give the id from the view's line Flow.")
    every: Sequence[Flow] = ctx.master.commands.call("view.flows.resolve", "@all")
    named = [flow for flow in every if flow.id[:_SHORT_ID] == wanted.removeprefix("@")]
    if len(named) > 1:
        raise CommandError(f"{len(named)} flows have that short id. Use the whole id, from the view's line Flow.")
    if re.fullmatch(f"@[0-9a-f]{{{_SHORT_ID}}}", wanted):
        return named
    return named or list(ctx.master.commands.call("view.flows.resolve", wanted))


def _outcome(flow: http.HTTPFlow) -> str:
    return str(flow.metadata.get("dsml_outcome", "clean"))


def _is_console() -> bool:
    return hasattr(ctx.master, "overlay")


def _returning_nothing(command: Callable[..., str]) -> Callable[..., None]:
    """The console covers the flow with whatever a command returns, and has the log in its status bar."""

    @wraps(command)
    def quiet(*arguments: object) -> None:
        command(*arguments)

    quiet.__dict__["__signature__"] = inspect.signature(command).replace(return_annotation=None)
    return quiet


def _each(flows: Sequence[Flow], verb: str, act: Callable[[http.HTTPFlow], str]) -> str:
    """One flow's failure does not stop the others."""
    finished = [flow for flow in flows if isinstance(flow, http.HTTPFlow) and not flow.live]
    turns = [flow for flow in finished if has_turn(flow)]
    if not turns:
        raise CommandError("None of these flows is a finished reply from a model." if flows else "No flow matches.")
    done, failed = [], []
    for flow in turns:
        try:
            done.append(f"{_name(flow)}: {act(flow)}.")
        except (CannotLift, NoCase, record.UnreadableRecord, OSError) as error:
            failed.append(one_line(f"{_name(flow)} was skipped: {error}.", 500))
            logger.warning("dsml: %s", failed[-1])
    ctx.master.addons.trigger(hooks.UpdateHook(turns))
    lines = failed + done
    if len(lines) > _NAMED:
        lines = [*lines[:_NAMED], f"And {len(lines) - _NAMED} more."]
    result = " ".join([f"{verb} {len(done)} of {len(flows)} flows.", *lines])
    if not done:
        raise CommandError(result)
    logger.log(ALERT, "%s", result)
    return result


def _name(flow: http.HTTPFlow) -> str:
    """Its row in the list, where there is one, and the start of its id."""
    shown = ctx.master.addons.get("view")
    row = f" {shown.index(flow) + 1}" if shown and flow in shown else ""
    return f"Flow{row} ({one_line(flow.id[:_SHORT_ID])}, {place(flow)})"
