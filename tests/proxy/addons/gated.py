"""Stands for slow work: judging a turn whose model is named after a folder lasts until `go` is in that folder."""

import time
from pathlib import Path

from dsml_lift.exchange import attempt

_judge = attempt.judge


def _gated(turn, *arguments):
    folder = Path(turn.request.model)
    if folder.is_absolute():
        (folder / "begun").touch()
        while not (folder / "go").exists():
            time.sleep(0.01)
    return _judge(turn, *arguments)


attempt.judge = _gated
