"""What `dsml-lift run` and its proxy tell each other, through files. The command need not load mitmproxy for it."""

from enum import StrEnum, auto

from pydantic import BaseModel

from dsml_lift.commands.launch.totals import Totals

FOLDER_VARIABLE = "DSML_LIFT_RUN"
ROUTES_FILE = "routes.json"
TRAFFIC_FILE = "traffic.json"


class Missed(StrEnum):
    """Why traffic was not read as a turn."""

    OTHER_HOST = auto()
    UNTRUSTED = auto()
    WEBSOCKET = auto()
    OTHER_PATH = auto()
    FAILED = auto()
    FILTERED = auto()
    TUNNELLED = auto()


class Traffic(BaseModel):
    port: int = 0
    totals: Totals = Totals()
    missed: dict[Missed, list[str]] = {}
