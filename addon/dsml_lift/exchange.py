"""One client request, from its first attempt to its last. This is the only way to run a turn.

It does no I/O and has no clock. Whoever drives it sends upstream `request_body()`, gives it the reply's bytes, and
sends the client whatever its methods return. None of them raises: after a fault, upstream's reply goes on unchanged.
"""

from dataclasses import dataclass, field

from dsml_lift.common.jsontext import write_bytes, write_long
from dsml_lift.common.report_names import Problem, Reason
from dsml_lift.common.settings import LimitExceeded
from dsml_lift.turn.asking import is_asked_for, is_worth_asking, note_for
from dsml_lift.turn.history import clean_history
from dsml_lift.turn.judge import judge
from dsml_lift.turn.report import AttemptReport, LeftAlone, Report, TurnReport
from dsml_lift.turn.request import Request
from dsml_lift.turn.turn import Turn
from dsml_lift.turn.verdict import Verdict, spliced
from dsml_lift.wire.memory import LIFTED
from dsml_lift.wire.protocols import PROTOCOLS, Protocol
from dsml_lift.wire.reply import Reply
from dsml_lift.wire.reply import Unreadable as Unreadable

# For an unstreamed reply that became an error of ours: after a broken turn, and after upstream's silence.
DEAD_TURN_STATUS = 502
DEADLINE_STATUS = 504


@dataclass
class _LiveAttempt:
    reply: Reply
    has_note: bool = False
    # One for each choice, once it is judged.
    verdicts: list[Verdict] = field(default_factory=list)
    problem: Problem | None = None
    failure: str = ""
    delivered: bool = False

    def report(self) -> AttemptReport:
        tokens = self.reply.reader.tokens
        return AttemptReport(
            has_note=self.has_note,
            problem=self.problem,
            failure=self.failure,
            delivered=self.delivered,
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            turn=self.verdicts[0].report() if self.verdicts else None,
        )


class Exchange:
    """`can_ask` says that the driver can send upstream more requests. A signed request can't be changed.

    Calls that are remembered for a later request go only to the same `owner`, which `wire.keys.owner_of` gives.
    """

    def __init__(
        self, protocol: Protocol, request: Request, can_ask: bool = False, is_signed: bool = False, owner: str = ""
    ) -> None:
        self.protocol = protocol
        self.request = request
        request.owner = owner
        # What `request_body` changed in the first request, in words.
        self.notes: list[str] = []
        # The reply's last event has come, and `judge` should be called.
        self.is_due = False
        # The driver should send `request_body()` upstream.
        self.asks_again = False
        # The client has been given the whole reply.
        self.is_over = False
        self._can_ask = can_ask
        self._is_signed = is_signed
        self._body: bytes | None = None
        self._first = self._reply = Reply(protocol.reader(request))
        self._attempts = [_LiveAttempt(self._first)]
        self._sent: list[Verdict] = []
        # Why we ended the first attempt with an error of our own, if we did.
        self._silence = ""
        if len(request.raw) > request.settings.max_request:
            self.stop(LimitExceeded("max_request", request.settings.max_request))

    @property
    def fault(self) -> Exception | None:
        """Why the reply, or the rest of it, was passed on unread."""
        return self._first.fault

    @property
    def is_error(self) -> bool:
        """An unstreamed reply was replaced by an error, so its status must say so."""
        return self._first.is_error

    @property
    def turns(self) -> dict[int, Turn]:
        """The first attempt's, by choice."""
        return self._first.reader.turns

    @property
    def verdicts(self) -> list[Verdict]:
        """What the client got, for each choice."""
        return self._sent or [Verdict.unchanged(turn) for turn in self.turns.values()]

    @property
    def is_behind(self) -> bool:
        """`feed` has postponed its work. `catch_up` must come before any other call."""
        return self._reply.is_behind

    @property
    def is_short_prose(self) -> bool:
        """If so, no way of ending the exchange can take long."""
        return self._reply is self._first and not self.asks_again and self._first.is_short_prose

    def request_body(self) -> bytes:
        """The request as upstream should get it. While `asks_again`, this starts the next attempt."""
        if self._body is None:
            self._body = self._first_body()
        if self.asks_again:
            self._body = self._start_attempt()
        return self._body

    def feed(self, chunk: bytes, may_postpone: bool = False) -> bytes:
        """Take the next decoded bytes of the current attempt's reply, cut anywhere.

        With `may_postpone`, where reading them may take long it returns nothing and sets `is_behind`.
        """
        reply = self._reply
        sent = reply.feed(chunk, may_postpone)
        self.is_due = reply.is_due
        return sent if reply is self._first else b""

    def catch_up(self) -> bytes:
        reply = self._reply
        sent = reply.catch_up()
        self.is_due = reply.is_due
        return sent if reply is self._first else b""

    def judge(self) -> bytes:
        """Once the attempt `is_due`: end the reply, or set `asks_again`. All heavy work happens here."""
        reply, self.is_due = self._reply, False
        if not reply.is_due:
            return b""
        reply.is_due = False
        attempt = self._attempts[-1]
        try:
            attempt.verdicts = [self._verdict_on(turn) for turn in reply.reader.turns.values()]
            attempt.problem = next((each.problem for each in attempt.verdicts if each.problem), None)
            return self._after_first(attempt) if reply is self._first else self._after_later(attempt)
        except Exception as fault:
            return self.stop(fault)

    def close(self, broken: bool = False) -> bytes:
        """The current attempt's body has ended, or its connection is `broken`."""
        reply = self._reply
        sent = reply.close(broken)
        if reply is self._first:
            self.is_over |= reply.fault is not None
            return sent + self.judge()
        if reply.fault:
            return self.give_up("its reply could not be read")
        return self.judge()

    def give_up(self, why: str) -> bytes:
        """A later attempt got no usable reply, or the client has gone. The first reply goes out after all."""
        attempt = self._attempts[-1]
        if self.is_over:
            return b""
        if not self._attempts[0].verdicts:
            return self.close(broken=True)
        if not self.asks_again:
            attempt.failure = why
        return self._deliver_first()

    def time_out(self, in_stream: bool = False) -> bytes:
        """Upstream was silent until our deadline. `in_stream` says that the client has had a stream's headers."""
        silence = silence_past(self.request.settings.deadline)
        if self.is_over or self._attempts[0].verdicts:
            return self.give_up(silence)
        if self.fault:  # The client may have had half an event.
            return self.close(broken=True)
        self._silence = silence
        error = self._first.break_off(f"dsml-lift: {silence}", in_stream)
        return self.close(broken=True) + error

    def keep_alive(self) -> bytes:
        """Bytes that mean nothing to the client but that the reply goes on, if any can go now."""
        if self.is_over:
            return b""
        return self._first.keep_alive(is_changed=self.asks_again or len(self._attempts) > 1)

    def stop(self, fault: Exception) -> bytes:
        """Stop reading the current attempt. The rest of the first one must still go through `feed` and `close`."""
        self.is_due = False
        if self._reply is not self._first:
            return self.give_up(f"its reply could not be read: {_worded(fault)}")
        self.asks_again = False
        return self._first.stop(fault)

    def report(self) -> Report:
        """With no likely causes: `explain` adds them."""
        report = Report(turns=[verdict.report() for verdict in self.verdicts])
        if self._silence:
            report.turns = report.turns or [TurnReport(ending="dropped")]
            report.turns[0].left.append(LeftAlone(reason=Reason.UPSTREAM_FAILED, detail=self._silence))
            report.turns[0].error = self._silence
        if self.fault:
            report.fault = _worded(self.fault)
        if len(self._attempts) > 1 or self._attempts[0].problem:
            report.attempts = [attempt.report() for attempt in self._attempts]
        return report

    def _first_body(self) -> bytes:
        request = self.request
        if self.fault or self._is_signed:
            return request.raw
        try:
            if request.settings.history == "clean" and clean_history(request):
                self.notes.append("removed leaked markup from the history")
        except LimitExceeded as fault:
            self.stop(fault)
            return request.raw
        if self.protocol.may_store and LIFTED.put_back(request):
            self.notes.append("put lifted calls back before their outputs")
        if self.notes:
            request.raw = write_long(request.body)
        return request.raw

    def _start_attempt(self) -> bytes:
        request = self.request
        # A prefix must stay the last message.
        may_add_note = not (self._is_signed or request.ends_in_prefix())
        note = note_for(self._problems, request) if may_add_note else ""
        self.asks_again = False
        self._reply = Reply(self.protocol.reader(request))
        self._attempts.append(_LiveAttempt(self._reply, has_note=bool(note)))
        return write_long(request.with_note(note)) if note else request.raw

    @property
    def _problems(self) -> list[Problem]:
        return [attempt.problem for attempt in self._attempts if attempt.problem]

    def _verdict_on(self, turn: Turn) -> Verdict:
        first = turn if self._reply is self._first else self._attempts[0].verdicts[0].turn
        doubts_examples = self._can_ask and is_asked_for(Problem.POSSIBLE_EXAMPLE, self.request.settings)
        # Where the model has just been asked whether it meant a call, making one is its answer.
        if self._problems[-1:] == [Problem.POSSIBLE_EXAMPLE] and self._attempts[-1].has_note:
            doubts_examples = False
        return judge(turn, first, doubts_examples)

    def _after_first(self, attempt: _LiveAttempt) -> bytes:
        if attempt.problem and self._may_ask(attempt.verdicts):
            self.asks_again = True
            return b""
        return self._deliver_first()

    def _may_ask(self, verdicts: list[Verdict]) -> bool:
        if not self._can_ask or len(verdicts) > 1:
            return False
        if verdicts[0].turn.has_sent_a_call or not self.request.may_repeat():
            return False
        return is_worth_asking(self._problems, self.request.settings)

    def _after_later(self, attempt: _LiveAttempt) -> bytes:
        if attempt.problem and is_worth_asking(self._problems, self.request.settings):
            self.asks_again = True
            return b""
        if attempt.problem:
            return self._deliver_first()
        if failure := _why_unusable(attempt.verdicts):
            return self.give_up(failure)
        return self._deliver([spliced(self._attempts[0].verdicts[0], attempt.verdicts[0])], attempt)

    def _deliver_first(self) -> bytes:
        return self._deliver(self._attempts[0].verdicts, self._attempts[0])

    def _deliver(self, verdicts: list[Verdict], source: _LiveAttempt) -> bytes:
        self.asks_again, self.is_due, self.is_over = False, False, True
        self._reply.is_due = False
        sent = self._first.deliver(verdicts, source.reply.reader)
        if not self.fault:
            self._sent, source.delivered = verdicts, True
        return sent


def silence_past(deadline: float) -> str:
    return f"upstream sent nothing for dsml_deadline={deadline:g} seconds"


def read_text(request: Request, text: str, reasoning: str, finish_reason: str | None, reply_id: str = "") -> Exchange:
    """Run a turn of which only the text is known, as the unstreamed reply that would have carried it."""
    exchange = Exchange(PROTOCOLS["chat"], request)
    exchange._first.reader.has_other_output = True  # It may have had native calls, so it is not known to be empty.
    message = {"content": text, "reasoning_content": reasoning}
    exchange.feed(write_bytes({"id": reply_id, "choices": [{"message": message, "finish_reason": finish_reason}]}))
    exchange.close()
    return exchange


def _why_unusable(verdicts: list[Verdict]) -> str:
    """For a later attempt with no problem that another request could cure."""
    if len(verdicts) != 1:
        return "its reply holds no turn"
    (verdict,) = verdicts
    assert verdict.turn.ending
    if not verdict.turn.ending.is_finished:
        return f"it did not finish ({verdict.turn.ending.name.lower()})"
    if verdict.calls:
        return ""
    if any(left.reason.meant_as_call for left in verdict.left):
        return "its call was refused"
    return "" if verdict.text.strip() else "it has no text and no call"


def _worded(fault: Exception) -> str:
    """An exception that nobody planned for is reported as its repr."""
    return str(fault) if isinstance(fault, LimitExceeded | Unreadable) else repr(fault)
