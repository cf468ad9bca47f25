"""A session in one form for every agent: the model's turns, and what it had been told before each."""

from dataclasses import dataclass, field
from typing import Any

from dsml_lift.common.jsontext import Json, as_text, objects_in
from dsml_lift.turn.turn import Ending
from dsml_lift.wire.endings import ending_of

# Agents' own words for how a turn ended.
_FINISHES = {"toolUse": "tool_use", "unknown": "", "other": ""}
_CALLS = ("tool_use", "server_tool_use", "toolCall", "tool")


@dataclass
class SessionTurn:
    place: str
    model: str
    provider: str
    # None if the file does not say.
    tools: list[Json] | None
    # The list goes on growing, and so many of its messages came before this turn.
    history: list[Json]
    known: int
    text: str = ""
    reasoning: str = ""
    calls: list[tuple[str, Any]] = field(default_factory=list)
    finish: str = ""

    @property
    def is_unfinished(self) -> bool:
        return ending_of(self.finish, Ending.STOP).is_failure

    def add(self, parts: Any) -> None:
        """The agents' names for the parts of a message differ, but do not clash."""
        for part in objects_in(parts):
            kind = part.get("type")
            if kind in ("text", "output_text"):
                self.text += as_text(part.get("text"))
                self.history.append({"role": "assistant", "content": part.get("text")})
            elif kind in ("thinking", "reasoning", "reasoning_text", "summary_text"):
                self.reasoning += as_text(part.get("thinking") or part.get("text"))
            elif kind in _CALLS:
                self.calls.append((as_text(part.get("name")), part.get("input", part.get("arguments"))))

    def end(self, reason: Any) -> None:
        self.finish = _FINISHES.get(as_text(reason), as_text(reason))


@dataclass
class Transcript:
    # The agent's shell tool, and the key of its command.
    shell: tuple[str, str]
    turns: list[SessionTurn] = field(default_factory=list)
    # What could not be read.
    problems: list[str] = field(default_factory=list)
    history: list[Json] = field(default_factory=list)

    def begin(self, place: str, model: Any, provider: Any, tools: list[Json] | None = None) -> SessionTurn:
        turn = SessionTurn(place, as_text(model), as_text(provider), tools, self.history, len(self.history))
        self.turns.append(turn)
        return turn

    def tell(self, content: Any) -> None:
        """What the user wrote, or a tool returned."""
        self.history.append({"role": "user", "content": content})

    def compact(self) -> None:
        self.history = []
