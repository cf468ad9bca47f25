"""A mock server that answers each probe as it is told to, and a way to run the command on it."""

import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from types import SimpleNamespace
from unittest.mock import patch

from dsml_lift.commands.check.probes import PROBES, SUMMARY
from dsml_lift.commands.main import main
from dsml_lift.wire.protocols import protocol_at
from tests.support.cases import MODEL, turn
from tests.support.upstream import Answer, answer_for


def native(name="bash", arguments='{"command": "ls"}', **fields):
    return turn(native_calls=[{"name": name, "arguments": arguments}], finish_reason="tool_calls") | fields


def refusal(status, message, **fields):
    return Answer([json.dumps({"error": {"message": message}}).encode()], "application/json", status, **fields)


# Each probe is sent streamed and whole.
REQUESTS = 2 * len(PROBES)
REQUESTS_FOR_CALLS = 2 * sum(probe.wants_call for probe in PROBES)
CALL, TEXT = native(), turn("The build fails in main.c.")


def model(for_call=CALL, for_text=TEXT):
    """Each is a turn, an Answer, or a function of the request that gives one."""

    def answer(request):
        reply = for_text if SUMMARY.encode() in request.body else for_call
        reply = reply(request) if callable(reply) else reply
        if not isinstance(reply, dict):
            return reply
        reply = reply | {"model": request.json["model"]}
        return answer_for(reply, protocol_at(request.path).name, 7 if request.json["stream"] else 0)

    return answer


def check(url, *arguments, model=MODEL):
    out, err = StringIO(), StringIO()
    command = ["dsml-lift", "check", url, "--model", model, *map(str, arguments)]
    with patch.object(sys, "argv", command), redirect_stdout(out), redirect_stderr(err):
        status = main()
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def checked(url, *arguments, **keywords):
    """The JSON, with the exit status and standard error."""
    result = check(url, "--json", *arguments, **keywords)
    return SimpleNamespace(**json.loads(result.out), status=result.status, err=result.err)


def results(found, probes=None):
    return {(each["came_back"], each["saved"]) for each in found.requests if not probes or each["probe"] in probes}
