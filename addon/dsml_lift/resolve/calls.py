"""A call's arguments as the model wrote them, the call as the client gets it, and why something is no call."""

import json
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Literal

from dsml_lift.common.jsontext import Json, as_object, literal
from dsml_lift.common.report_names import Reason, Recovery
from dsml_lift.resolve.tools import Tool

Origin = Literal["lifted", "native", "mended"]


class Encoding(Enum):
    """What the markup says about a value's text."""

    TEXT = auto()
    JSON = auto()
    UNSTATED = auto()


@dataclass(frozen=True, slots=True)
class RawArgument:
    key: str | None
    text: str
    encoding: Encoding = Encoding.UNSTATED
    # Where arrays and objects are nested elements: their lists, objects and texts, which only the schema can type.
    tree: Any = None


def raw_arguments(members: Json) -> list[RawArgument]:
    return [
        RawArgument(key, value, Encoding.TEXT)
        if isinstance(value, str)
        else RawArgument(key, literal(value), Encoding.JSON)
        for key, value in members.items()
    ]


class NotACall(Exception):
    """Why something can't go out as a call. The reader adds the tag at which that became clear."""

    def __init__(self, reason: Reason, detail: str, tag: Any = None) -> None:
        super().__init__(detail)
        self.reason, self.detail, self.tag = reason, detail, tag


@dataclass
class Changes:
    """What was repaired in a call, for the report."""

    recoveries: set[Recovery] = field(default_factory=set)
    steps: list[str] = field(default_factory=list)

    def add(self, recovery: Recovery, step: str) -> None:
        self.recoveries.add(recovery)
        self.steps.append(step)


@dataclass
class ToolCall:
    """Whether the server parsed it or we did."""

    tool: Tool
    # The arguments as the wire carries them: JSON, or a freeform tool's text.
    payload: str
    origin: Origin
    id: str = ""
    # The server's own id, if the client gets another.
    stored_id: str = ""
    # Further fields that the server put on the call and may want back.
    extra: Json = field(default_factory=dict)
    # Of a call that we resolved: the arguments that the model gave, without the nulls that were filled in.
    written: Json = field(default_factory=dict)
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

    @property
    def fits(self) -> bool:
        return self.tool.shape.fits(self.written)
