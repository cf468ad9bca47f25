"""Says when to read, wait, ask again and give up. It never raises: after a fault, the reply passes unchanged."""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from math import inf
from time import monotonic

from dsml_lift.common.faults import LimitExceeded, worded
from dsml_lift.common.jsontext import write_bytes
from dsml_lift.common.report_names import Problem
from dsml_lift.exchange.actions import Action, Ask, Close, Done, Pause, Send, WakeIn, Work
from dsml_lift.exchange.attempt import Attempt
from dsml_lift.exchange.events import Data, Drop, End, Event, HangUp, Headers, Tick, Timeout
from dsml_lift.exchange.outlet import Outlet
from dsml_lift.request.request import Request
from dsml_lift.turn.asking import note_for, reason_to_stop
from dsml_lift.turn.report import Report, Stopped
from dsml_lift.turn.settling import settled, silence_of
from dsml_lift.turn.turn import Turn
from dsml_lift.turn.verdict import Verdict, spliced
from dsml_lift.wire.protocols import Protocol

# For an unstreamed reply that became an error of ours: after a broken turn, and after upstream's silence.
DEAD_TURN_STATUS = 502
DEADLINE_STATUS = 504
_GONE = {"hung-up": "the client hung up", "shut-down": "the proxy was shut down"}
# Servers answer with these when their parser refuses a call.
_PARSER_ERRORS = (400, 500)
# Seconds that we wait for the end of a body after its last event.
_LINGER = 2.0
# Seconds before a later request, in which a hang-up that came while we judged is noticed.
_SHORT_PAUSE = 0.01


class _Phase(Enum):
    # A request is in flight.
    READING = auto()
    # Between two requests.
    PAUSED = auto()
    # The client has had the first reply's last event, and what upstream sends after it passes.
    LINGERING = auto()
    CLOSED = auto()


class Exchange:
    """Make one when the first request has gone. `can_ask` says that the driver can send more."""

    # Between two requests: the next one, and the attempt that will read its reply.
    _next: tuple[Ask, Attempt]

    def __init__(
        self, protocol: Protocol, request: Request, can_ask: bool = False, clock: Callable[[], float] = monotonic
    ) -> None:
        self.protocol = protocol
        self.request = request
        self._settings = request.settings
        self._can_ask = can_ask
        self._clock = clock
        self._phase = _Phase.READING
        self._first = self._attempt = Attempt(protocol.codec(request))
        self._attempts = [self._first]
        self._actions: list[Action] = []
        self._outlet = Outlet(self._first, request.settings, self._actions)
        # When upstream last sent something, when the client last got something, and when a pause or lingering ends.
        self._heard_at = self._wrote_at = self._due_at = clock()
        self._delivered: list[Verdict] = []
        self._report: Report | None = None
        # Why the client's response is not whole.
        self._failure = ""
        self._stopped: Stopped = ""
        if len(request.raw) > self._settings.max_request:
            self._first.stop(LimitExceeded("max_request", self._settings.max_request))

    def reads(self, status: int) -> bool:
        """Whether a first reply with this status may hold a turn. If not, a driver can leave it alone."""
        return status == 200 or (self._can_ask and status in _PARSER_ERRORS)

    def handle(self, event: Event) -> list[Action]:
        if self._phase is _Phase.CLOSED:
            return []
        match event:
            case Data():
                return self._take_data(event.data)
            case Headers():
                self._take_headers(event)
            case End():
                self._take_end()
            case Drop():
                self._work(partial(self._drop, event.why))
            case Timeout():
                self._work(self._time_out)
            case Tick():
                self._take_tick()
            case HangUp():
                self._work(partial(self._hang_up, event.why))
        return self._take_actions()

    @property
    def fault(self) -> Exception | None:
        """Why the reply, or the rest of it, was passed on unread."""
        return self._first.reply.fault

    @property
    def turns(self) -> dict[int, Turn]:
        """The first attempt's, by choice."""
        return self._first.codec.turns

    @property
    def verdicts(self) -> list[Verdict]:
        """What the client got, for each choice."""
        return self._delivered or [Verdict.unchanged(turn) for turn in self.turns.values()]

    def report(self) -> Report:
        """It no longer changes once `Done` has been given."""
        if self._report:
            return self._report
        turns = [verdict.report() for verdict in self.verdicts]
        return settled(self.request, turns, [each.report() for each in self._attempts], self.fault, self._stopped)

    # Events.

    def _take_headers(self, event: Headers) -> None:
        self._heard_at = self._clock()
        self._attempt.begin(event.status, event.headers)
        if self._attempt is self._first:
            self._wrote_at = self._heard_at
            self._outlet.begin()

    def _take_data(self, data: bytes) -> list[Action]:
        attempt = self._attempt
        self._heard_at = self._clock()
        sent = attempt.feed(data)
        if sent and attempt is self._first:
            self._wrote_at = self._heard_at
            if self._outlet.has_started and not attempt.reply.is_complete:  # Nearly every chunk ends here.
                return [Send(sent)]
            self._outlet.pass_on(sent)
        if self._phase is _Phase.READING:
            self._go_on_reading(attempt)
        return self._take_actions()

    def _go_on_reading(self, attempt: Attempt) -> None:
        if attempt.reply.is_complete:
            self._work(self._judge)
        elif attempt is not self._first and attempt.is_read_enough:
            self._take_end()
        elif self._heard_at >= self._keep_alive_at():
            self._keep_alive()

    def _take_end(self) -> None:
        if self._phase is _Phase.READING:
            self._work(partial(self._end, is_broken=False))
        elif self._phase is _Phase.LINGERING:
            self._close()

    def _take_tick(self) -> None:
        now = self._clock()
        if self._phase is _Phase.READING and now >= self._heard_at + self._settings.deadline:
            self._work(self._time_out)
            return
        if self._phase is _Phase.LINGERING and now >= self._due_at:
            self._close()
            return
        if self._phase is _Phase.PAUSED and now >= self._due_at:
            self._ask()
        elif now >= self._keep_alive_at():
            self._keep_alive()
        self._set_timer()

    def _drop(self, why: str) -> None:
        if self._phase is _Phase.LINGERING:
            self._close()
        elif self._phase is _Phase.PAUSED:
            self._stopped = self._stopped or "failed"
            self._deliver_first()
            self._close()
        elif self._attempt is self._first:
            self._failure = why
            self._end(is_broken=True)
        else:
            self._attempt.failure = why
            self._end(is_broken=True)

    def _time_out(self) -> None:
        silence = silence_of(self.request)
        if self.fault:  # The client may have had half an event, so no error can follow.
            self._drop(silence)
            return
        self._stopped = "deadline"
        if self._phase is not _Phase.READING or self._attempt is not self._first:
            self._drop(silence)
            return
        in_stream = self._outlet.has_started and self._first.is_stream
        error = self._first.break_off(f"dsml-lift: {silence}", in_stream)
        self._end(is_broken=True, error=error)

    def _hang_up(self, why: Stopped) -> None:
        # Agents hang up as soon as they have read the last event.
        had_all = self._phase is _Phase.LINGERING and self._outlet.has_started
        self._failure = "" if had_all else _GONE[why]
        self._stopped = why
        self._drop(_GONE[why])

    # Steps that may take long.

    def _end(self, is_broken: bool, error: bytes = b"") -> None:
        """The body of the attempt in flight has ended."""
        rest = self._attempt.end(is_broken)
        if self._attempt is self._first:
            self._outlet.write(rest)
        self._judge()
        if self._phase is _Phase.LINGERING:
            self._outlet.write(error)
            self._close()

    def _judge(self) -> None:
        attempt = self._attempt
        try:
            attempt.judge()
            if self._is_worth_asking():
                self._pause()
                return
        except Exception as fault:
            attempt.failure = f"its reply could not be read: {worded(fault)}"
            if attempt is self._first:
                self._outlet.write(attempt.stop(fault))
        if attempt is self._first:
            self._deliver_first()
            self._phase, self._due_at = _Phase.LINGERING, self._clock() + _LINGER
            self._set_timer()
            return
        if attempt.problem or attempt.failure or self._failure:
            self._deliver_first()
        else:
            self._deliver_later(attempt)
        self._close()

    def _is_worth_asking(self) -> bool:
        problem = self._first.problem
        if not (problem and self._can_ask):
            return False
        self._stopped = self._stopped or self._reason_to_stop(problem)
        return not self._stopped

    def _reason_to_stop(self, problem: Problem) -> Stopped:
        first, last = self._first, self._attempt
        if len(first.verdicts) > 1 or not first.verdicts[0].turn.may_be_replaced:
            return "too-late"
        if any(verdict.turn.has_other_output for verdict in last.verdicts):
            return "too-late"
        if not (last.problem or last.is_busy):  # If it is good, it is delivered and this is never shown.
            return "failed"
        reason = reason_to_stop(problem, [each.problem for each in self._attempts[1:]], self.request)
        return "busy" if reason and last.is_busy else reason

    def _pause(self) -> None:
        assert self._first.problem
        samples = sum(attempt.problem is not None for attempt in self._attempts)
        note = note_for(self._first.problem, samples, self.request)
        body = self.request.later_body(note, len(self._attempts))
        ask = Ask(write_bytes(body) if body else None, self.request.is_signed)
        self._next = ask, Attempt(self.protocol.codec(self.request), self._first, note)
        seconds = self._attempt.wait() if self._attempt.is_busy else _SHORT_PAUSE
        self._phase, self._due_at, self._failure = _Phase.PAUSED, self._clock() + seconds, ""
        self._actions.append(Pause(seconds))
        self._set_timer()

    def _deliver_first(self) -> None:
        first = self._first
        self._hand_over(first, first.verdicts, first.reply.deliver(first.verdicts, first.codec))

    def _deliver_later(self, later: Attempt) -> None:
        first = self._first
        if not first.is_replaceable:
            verdicts = [spliced(first.verdicts[0], later.verdicts[0])]
            self._hand_over(later, verdicts, first.reply.deliver(verdicts, later.codec))
            return
        body = later.reply.deliver(later.verdicts, later.codec)
        if later.reply.fault:
            later.failure = f"its reply could not be written: {worded(later.reply.fault)}"
            self._deliver_first()
            return
        self._outlet.replace(later.status, later.headers.get("content-type", ""))
        self._hand_over(later, later.verdicts, body)

    def _hand_over(self, source: Attempt, verdicts: list[Verdict], rest: bytes) -> None:
        if not self.fault:
            self._delivered, source.delivered = verdicts, True
        if self._first.status == 200 or self._first.problem or self._stopped == "deadline":
            self._report = self.report()
            self._actions.append(Done(self._report.with_delivery("broken" if self._failure else "sent")))
        self._outlet.write(rest)

    # The rest.

    def _ask(self) -> None:
        ask, self._attempt = self._next
        self._attempts.append(self._attempt)
        self._phase, self._heard_at = _Phase.READING, self._clock()
        self._actions.append(ask)

    def _close(self) -> None:
        if self._first.reply.is_error:
            self._outlet.make_error(DEADLINE_STATUS if self._stopped == "deadline" else DEAD_TURN_STATUS)
        self._outlet.finish()
        self._phase = _Phase.CLOSED
        self._actions.append(Close(self._failure))

    def _keep_alive(self) -> None:
        self._wrote_at = self._clock()
        self._outlet.keep_alive(is_changed=self._phase is _Phase.PAUSED or len(self._attempts) > 1)

    def _keep_alive_at(self) -> float:
        if not self._settings.keepalive or self._phase is _Phase.LINGERING:
            return inf
        return self._wrote_at + self._settings.keepalive

    def _set_timer(self) -> None:
        due_at = self._heard_at + self._settings.deadline if self._phase is _Phase.READING else self._due_at
        self._actions.append(WakeIn(max(0, min(due_at, self._keep_alive_at()) - self._clock())))

    def _work(self, step: Callable[[], None]) -> None:
        """At once if it can't be slow."""
        is_short_prose = len(self._attempts) == 1 and self._first.reply.is_short_prose and not self._first.is_packed
        if is_short_prose or self._phase is _Phase.LINGERING:
            step()
            return

        def job() -> list[Action]:
            step()
            return self._take_actions()

        self._actions.append(Work(job))

    def _take_actions(self) -> list[Action]:
        actions = self._actions[:]
        self._actions.clear()
        return actions
