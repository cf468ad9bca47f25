"""Finds the files in folders, tells what each is, and reads its turns."""

import json
import os
import re
from collections.abc import Callable
from io import BufferedReader
from pathlib import Path

from dsml_lift.commands.report.tally import FileProblem, SavedTurn, Tally
from dsml_lift.commands.sessions.agent_formats import WHERE_SESSIONS_ARE, read_session
from dsml_lift.commands.sessions.rerun import judged_turns
from dsml_lift.commands.sessions.transcript import Transcript
from dsml_lift.common.faults import LimitExceeded
from dsml_lift.common.settings import Settings

# A flow's length and its first key, or the one member of a HAR file.
_FLOWS_START = re.compile(r'\d{1,12}:(?:\d*\Z|\d+[:;]\w+[;,])|\s*\{[^{]*"log"\s*:')
_FOREIGN = f"it is neither a mitmproxy flow file nor a HAR file, nor a session that we know. {WHERE_SESSIONS_ARE}"


def files_in(folder: Path, tally: Tally) -> list[Path]:
    def refuse(error: OSError) -> None:
        tally.add_problem(Path(error.filename), f"it can't be read: {error.strerror}")

    paths = (Path(parent, name) for parent, _, names in os.walk(folder, onerror=refuse) for name in names)
    # Opening a pipe would wait for ever.
    return sorted(filter(os.path.isfile, paths))


def read_file(path: Path, is_named: bool, settings: Settings, progress: Callable[[float], None], tally: Tally) -> None:
    try:
        with path.open("rb") as file:
            head = file.peek(1)
            start = head.decode(json.detect_encoding(head), "replace")
            if _FLOWS_START.match(start):
                _add_flows(path, file, settings, progress, tally)
            elif session := read_session(file, settings):
                _add_session(path, session, settings, tally)
            elif is_named:
                tally.add_problem(path, _FOREIGN if head else "it is empty")
            else:
                tally.passed_over += 1
    except OSError as error:
        tally.add_problem(path, f"it can't be read: {error.strerror}")
    except FileProblem as problem:
        tally.add_problem(path, str(problem))
    except LimitExceeded as error:
        tally.add_problem(path, f"a line of it is too long: {error}")


def _add_flows(
    path: Path, file: BufferedReader, settings: Settings, progress: Callable[[float], None], tally: Tally
) -> None:
    # mitmproxy takes a second to load, and sessions have no need of it.
    from dsml_lift.commands.report.flow_files import read_turns

    for found in read_turns(file, settings, progress):
        if isinstance(found, SavedTurn):
            tally.add_turn(path, found)
        else:
            tally.add_problem(path, str(found))


def _add_session(path: Path, session: Transcript, settings: Settings, tally: Tally) -> None:
    for each in judged_turns(session, {}, settings):
        turn = each.turn
        tally.add_turn(path, SavedTurn(turn.place, turn.provider, turn.model, each.report))
        tally.notes.update(each.notes)
    tally.unfinished += sum(turn.is_unfinished for turn in session.turns)
    for problem in session.problems:
        tally.add_problem(path, problem)
