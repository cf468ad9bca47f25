"""What asking again cost: the requests after a turn's first, and their tokens."""

from pydantic import BaseModel

from dsml_lift.common.printable import counted
from dsml_lift.turn.report import Report


class Cost(BaseModel):
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    # Requests for which upstream gave no count of tokens.
    uncounted: int = 0

    def add(self, report: Report) -> None:
        for attempt in report.attempts[1:]:
            self.requests += 1
            self.input_tokens += attempt.input_tokens or 0
            self.output_tokens += attempt.output_tokens or 0
            if attempt.input_tokens is None and attempt.output_tokens is None:
                self.uncounted += 1

    def __str__(self) -> str:
        requests = counted(self.requests, "extra request")
        if self.uncounted == self.requests:
            return f"{requests} ({tokens(None, None)})"
        spent = tokens(self.input_tokens, self.output_tokens)
        if self.uncounted:
            return f"{requests} ({spent}; {counted(self.uncounted, 'request')} not counted)"
        return f"{requests} ({spent})"


def cost_of(report: Report) -> Cost:
    cost = Cost()
    cost.add(report)
    return cost


def tokens(read: int | None, written: int | None) -> str:
    if read is None and written is None:
        return "tokens not counted"
    return f"{_number(read)} tokens in, {_number(written)} out"


def _number(count: int | None) -> str:
    return "?" if count is None else str(count)
