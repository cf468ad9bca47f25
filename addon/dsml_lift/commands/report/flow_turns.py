"""Reads the turns in a flow or HAR file, as many as can be read."""

from collections.abc import Callable, Iterator
from io import BufferedReader

from mitmproxy import http

from dsml_lift.commands.report.file_formats import FileProblem, read_flows
from dsml_lift.commands.report.tally import SavedTurn
from dsml_lift.common.settings import Settings
from dsml_lift.proxy import record
from dsml_lift.proxy.inspection import examine
from dsml_lift.proxy.model_flow import CannotLift, has_turn, protocol_of


def read_turns(
    file: BufferedReader, settings: Settings, progress: Callable[[float], None]
) -> Iterator[SavedTurn | FileProblem]:
    seen = set()
    for number, flow in enumerate(read_flows(file, settings, progress), 1):
        if isinstance(flow, FileProblem):
            yield flow
        elif isinstance(flow, http.HTTPFlow) and has_turn(flow):
            # mitmproxy saves a flow twice if it has both a response and an error.
            identity = flow.id, flow.request.timestamp_start
            if identity not in seen:
                seen.add(identity)
                yield _turn(number, flow, settings)


def _turn(number: int, flow: http.HTTPFlow, settings: Settings) -> SavedTurn | FileProblem:
    protocol = protocol_of(flow)
    assert protocol
    try:
        found = examine(flow, settings)
    except (CannotLift, record.UnreadableRecord) as reason:
        return FileProblem(f"flow {number}: {reason}")
    if not found.report.turns and not found.report.fault:
        return FileProblem(f"flow {number}: its reply is not {protocol.name} JSON or events in UTF-8")
    host, model = flow.request.pretty_host, found.request.model
    return SavedTurn(f"flow {number}", host, model, found.report, number, protocol.name, found.recorded)
