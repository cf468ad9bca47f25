"""What `dsml-lift run` and its proxy tell each other, through files. The command need not load mitmproxy for it."""

import re
from enum import StrEnum
from functools import cached_property

from pydantic import BaseModel

from dsml_lift.commands.launch.addresses import Host, address_pattern
from dsml_lift.commands.launch.outer_proxy import OuterProxy
from dsml_lift.commands.launch.totals import Totals

FOLDER_VARIABLE = "DSML_LIFT_RUN"
ROUTES_FILE = "routes.json"
TRAFFIC_FILE = "traffic.json"


class Routes(BaseModel):
    """Which hosts are read, and which way leads to each. The command decides, and its proxy obeys."""

    hosts: list[Host]
    outer: OuterProxy = OuterProxy()

    @cached_property
    def pattern(self) -> str:
        """Matches the `name:port` of a model host."""
        return address_pattern(self.hosts)

    def is_model_host(self, name: str, port: int) -> bool:
        return re.match(self.pattern, f"{name}:{port}", re.IGNORECASE) is not None


class Missed(StrEnum):
    """Why traffic was not read as a turn, as the last line says it."""

    OTHER_HOST = "Model requests to {} were passed on unread: name that with --host"
    WEBSOCKET = "The WebSocket to {} was passed on unread"
    UNTRUSTED = "A client refused the proxy's certificate for {}: have it read SSL_CERT_FILE"
    FAILED = "Model requests failed: {}"
    FILTERED = "dsml_filter left out the turns at {}"
    OTHER_PATH = "Requests went to a path that dsml-lift does not read: {}"
    TUNNELLED = "Tunnelled unread: {}. If the model is there, name it with --host"


class Traffic(BaseModel):
    port: int = 0
    totals: Totals = Totals()
    missed: dict[Missed, list[str]] = {}
    # The cause and the next step, for the last turn that was not recovered.
    advice: list[str] = []
    history_leaks: bool = False
