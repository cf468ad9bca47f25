"""A call as the client gets it, whether the server parsed it or we did."""

import json
from dataclasses import dataclass, field

from dsml_lift.common.jsontext import Json, as_object
from dsml_lift.resolve.changes import Changes
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.report import CallReport, Origin


@dataclass
class TurnCall:
    tool: Tool
    # The arguments as the wire carries them: JSON, or a freeform tool's text.
    payload: str
    origin: Origin
    id: str = ""
    # The server's own id, if the client gets another.
    stored_id: str = ""
    # Further fields that the server put on the call and may want back.
    extra: Json = field(default_factory=dict)
    changes: Changes = field(default_factory=Changes)
    offered: bool = True
    withheld: bool = False
    replaced_payload: str = ""
    dialect: str = "dsml"

    @property
    def arguments(self) -> Json:
        """A freeform tool's text stands under "input"."""
        if self.tool.kind == "freeform":
            return {"input": self.payload}
        return as_object(json.loads(self.payload.strip() or "{}"))

    def report(self) -> CallReport:
        return CallReport(
            name=self.tool.full_name,
            arguments=self.payload,
            id=self.id,
            origin=self.origin,
            offered=self.offered,
            recoveries=sorted(map(str, self.changes.recoveries)),
            steps=self.changes.steps,
            withheld=self.withheld,
            replaced_arguments=self.replaced_payload,
        )
