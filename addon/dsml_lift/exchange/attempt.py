"""One request to upstream: its reply as it arrives, within the limit on size, and what was made of it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import time

from dsml_lift.common.faults import LimitExceeded, Unreadable, worded
from dsml_lift.common.report_names import Problem
from dsml_lift.turn.asking import checked_later
from dsml_lift.turn.judge import judge
from dsml_lift.turn.report import AttemptReport
from dsml_lift.turn.turn import Turn
from dsml_lift.turn.verdict import Verdict
from dsml_lift.wire.codec import Codec
from dsml_lift.wire.endings import message_in, safe_to_keep
from dsml_lift.wire.framing import is_stream
from dsml_lift.wire.packing import is_packed, unpack
from dsml_lift.wire.reply import Reply

_BUSY = (429, 503)
# Seconds.
_USUAL_WAIT = 1.0
_LONGEST_WAIT = 20.0
_SECONDS = re.compile(r"\d+(?:\.\d+)?")


class Attempt:
    """Its methods return the bytes that the client may have now. A later attempt holds all of its own."""

    def __init__(self, codec: Codec, first: "Attempt | None" = None, note: str = "") -> None:
        self.codec = codec
        self.reply = Reply(codec, holds_all=first is not None)
        # 0 until the headers are in.
        self.status = 0
        self.headers: Mapping[str, str] = {}
        # One for each choice, once it is judged.
        self.verdicts: list[Verdict] = []
        self.problem: Problem | None = None
        # Why a later attempt can't be used, if it has no problem.
        self.failure = ""
        self.delivered = False
        # A compressed body is gathered, and read at its end.
        self.packed = bytearray()
        self.unpacked: bytes | None = None
        self._coding = ""
        self._first = first
        self._note = note
        self._max_record = self._room = int(codec.request.settings.max_record)

    @property
    def is_packed(self) -> bool:
        return bool(self._coding)

    @property
    def is_stream(self) -> bool:
        """By its headers, or by what has come of its body."""
        is_labelled = is_stream(self.headers.get("content-type", ""))
        return is_labelled or (self.codec.framer.is_decided and self.codec.streamed)

    @property
    def is_replaceable(self) -> bool:
        """Whether a later attempt goes out whole in its place, since the client has had none of it."""
        return self.status != 200 or not self.codec.streamed

    @property
    def is_busy(self) -> bool:
        return self.status in _BUSY

    @property
    def is_read_enough(self) -> bool:
        """For a later attempt, of which nothing passes on. An error is short, and its body may never end."""
        if self.reply.fault:
            return True
        stated_length = self.headers.get("content-length", "")
        return self.status != 200 and not stated_length.isdigit()

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.status = status
        self.headers = {name.lower(): value for name, value in headers.items()}
        coding = self.headers.get("content-encoding", "")
        self._coding = coding if is_packed(coding) else ""

    def feed(self, data: bytes) -> bytes:
        self._room -= len(data)
        if self._room < 0 and not self.reply.fault:
            return self.stop(LimitExceeded("max_record", self._max_record)) + self.reply.feed(data)
        if self._coding and not self.reply.fault:
            self.packed += data
            return b""
        return self.reply.feed(data)

    def end(self, is_broken: bool) -> bytes:
        sent = self._unpack() if self._coding and not self.reply.fault else b""
        return sent + self.reply.close(is_broken)

    def break_off(self, message: str, in_stream: bool) -> bytes:
        """Forget what has not been read, and return the error that should end the reply."""
        self._coding, self.unpacked = "", b""
        return self.reply.break_off(message, in_stream)

    def stop(self, fault: Exception) -> bytes:
        """Let all that is held go as it came, and pass the rest on unread."""
        return self.reply.stop(fault) + (bytes(self.packed) if self._coding else b"")

    def judge(self) -> None:
        turns = [turn for turn in self.codec.turns.values() if self.status in (0, 200) or turn.parser_failed]
        if not self.reply.fault:
            self.verdicts = [judge(turn, self._first_turn() or turn) for turn in turns]
        if self._first and len(self.verdicts) == 1:
            self.verdicts = [checked_later(self._first.verdicts[0], self.verdicts[0])]
        self.problem = next((each.problem for each in self.verdicts if each.problem), None)
        if self._first and not self.problem:
            self.failure = self.failure or self._why_unusable()

    def wait(self) -> float:
        """The seconds that a busy upstream asks for."""
        asked = self.headers.get("retry-after", "").strip()
        seconds = _USUAL_WAIT
        if _SECONDS.fullmatch(asked):
            seconds = float(asked)
        with suppress(ValueError):
            seconds = parsedate_to_datetime(asked).timestamp() - time()
        return min(max(seconds, 0), _LONGEST_WAIT)

    def report(self) -> AttemptReport:
        tokens = self.codec.tokens
        later_turn = next(iter(self.codec.turns.values()), None) if self._first else None
        has_failed = self.status != 200 or self.codec.has_failed
        return AttemptReport(
            has_note=bool(self._note),
            note=self._note,
            written=later_turn.gate.read() if later_turn else None,
            native_calls=[(each.tool.name, each.read()) for each in later_turn.natives] if later_turn else [],
            upstream_said=safe_to_keep(message_in(self.codec.last_payload)) if has_failed else "",
            problem=self.problem,
            failure=self.failure,
            delivered=self.delivered,
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            turn=self.verdicts[0].report() if self.verdicts else None,
        )

    def _first_turn(self) -> Turn | None:
        """The turn of which the client has had the start, if this one can only add to it."""
        if self._first and not self._first.is_replaceable:
            return self._first.verdicts[0].turn
        return None

    def _why_unusable(self) -> str:
        if self.status != 200:
            return f"HTTP {self.status}"
        if self.reply.fault:
            return f"its reply could not be read: {worded(self.reply.fault)}"
        if len(self.verdicts) != 1:
            return "its reply holds no turn"
        return self.verdicts[0].failure

    def _unpack(self) -> bytes:
        try:
            body = unpack(bytes(self.packed), self._coding, self._max_record)
        except ValueError as error:
            return self.stop(Unreadable(f"the reply can't be decompressed: {error}"))
        if len(body) > self._max_record:
            return self.stop(LimitExceeded("max_record", self._max_record))
        self._coding, self.unpacked = "", body
        return self.reply.feed(body)
