"""The console commands."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mitmproxy import command, ctx, hooks, http, types
from mitmproxy.exceptions import CommandError
from mitmproxy.flow import Flow
from mitmproxy.log import ALERT

from dsml_lift.proxy import record
from dsml_lift.proxy.lift import CannotLift, has_turn, lift, protocol_of, rewrite
from dsml_lift.settings import Settings
from dsml_lift.wire.case import as_case

logger = logging.getLogger(__name__)


class Commands:
    name = "dsmlcommands"

    def __init__(self, settings: Callable[[], Settings]) -> None:
        self._settings = settings

    @command.command("dsml.lift")
    def lift_again(self, flows: Sequence[Flow]) -> None:
        """Lift upstream's original reply again, under the current options."""
        with _changing(flows, "Lifted") as turns:
            for flow in turns:
                lift(flow, self._settings())

    @command.command("dsml.restore")
    def restore(self, flows: Sequence[Flow]) -> None:
        """Put upstream's original reply back."""
        with _changing(flows, "Restored") as turns:
            for flow in turns:
                record.restore(flow)

    @command.command("dsml.export")
    def export(self, flows: Sequence[Flow], path: types.Path) -> None:
        """Add each flow to a file as a test case: the tools and the reply, with no headers or history."""
        with _changing(flows, "Exported") as turns:
            cases = []
            for flow in turns:
                protocol = protocol_of(flow)
                assert protocol
                cases.append(as_case(f"flow-{flow.id[:8]}", protocol.name, rewrite(flow, self._settings())[0]))
            with Path(path).expanduser().open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(json.dumps(case, ensure_ascii=False) + "\n" for case in cases)


@contextmanager
def _changing(flows: Sequence[Flow], verb: str) -> Iterator[list[http.HTTPFlow]]:
    turns = [flow for flow in flows if isinstance(flow, http.HTTPFlow) and not flow.live and has_turn(flow)]
    if not turns:
        raise CommandError("None of these flows is a finished reply from a model.")
    try:
        yield turns
    except (CannotLift, record.UnreadableRecord, OSError) as error:
        raise CommandError(f"dsml: {error}") from error
    finally:
        ctx.master.addons.trigger(hooks.UpdateHook(turns))
    logger.log(ALERT, "%s %d of %d flows.", verb, len(turns), len(flows))
