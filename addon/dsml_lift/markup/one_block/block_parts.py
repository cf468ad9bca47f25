"""What has been read of one block so far, and the ways in which a call in it can end."""

from dsml_lift.common.report_names import Reason, Recovery
from dsml_lift.markup.dialects import Role
from dsml_lift.markup.one_block.call_parts import CallParts
from dsml_lift.markup.one_block.checks import confirm
from dsml_lift.markup.tags import Tag
from dsml_lift.request.request import Request
from dsml_lift.resolve.calls import NotACall


class BlockParts:
    def __init__(self, request: Request, cut_off: bool) -> None:
        # The calls that are complete, whether or not a later one is refused, and the one that is being read.
        self.calls: list[CallParts] = []
        self.open_call: CallParts | None = None
        # The glue outside the calls, and every tag that was met.
        self.glue: list[Tag] = []
        self.seen: list[Tag] = []
        # Where the last thing that was read ends.
        self.end = 0
        self.may_guess_name = False
        # The closer of a call or a value has stood outside any call.
        self.has_spare_closer = False
        # Glue has opened something since the last call.
        self.has_opener_with_no_call = False
        self._request, self._cut_off = request, cut_off
        # After a call: a wrapper has closed, and then a value has.
        self._has_closed_wrapper = False
        self._has_closed_outer_value = False

    @property
    def is_between_calls(self) -> bool:
        return bool(self.calls) and not self.open_call

    def glue_after(self, call: CallParts) -> list[Tag]:
        first = len(self.glue)
        while first and self.glue[first - 1].start >= call.end:
            first -= 1
        return self.glue[first:]

    def note_glue_outside_calls(self, tag: Tag) -> None:
        if self.calls and tag.ends_wrapper:
            self.check_is_in_no_value(tag)
            self._has_closed_wrapper = True
        if self._has_closed_wrapper and tag.closes(Role.VALUE):
            self._has_closed_outer_value = True
        if tag.is_opener:
            self.has_opener_with_no_call = True
        self.glue.append(tag)

    def check_is_in_no_value(self, tag: Tag) -> None:
        """If a block goes on after a value's closer has followed its end, that end was of a block inside the value."""
        if self._has_closed_outer_value:
            self.open_call = self.calls[0]
            self.calls.clear()
            raise NotACall(Reason.AMBIGUOUS, "the block may stand inside a value whose start is lost", tag)

    def check_no_call_is_lost(self, opener: Tag) -> None:
        if self.has_spare_closer and not self.calls:
            raise NotACall(Reason.MALFORMED, "the closers of a lost call stand before this one", opener)

    def end_at_last_closer(self, call: CallParts) -> None:
        """For a call with no closer of its own. The end of the text proves nothing, nor does a value's spare closer."""
        closers = [tag for tag in call.last_glue if tag.has_slash]
        if call.values:
            closers = [tag for tag in closers if tag.role is not Role.VALUE]
        if not closers:
            raise NotACall(Reason.INCOMPLETE, "the call has no end", call.first)
        call.last_glue.remove(closers[-1])
        self.end_call(call, closers[-1])

    def end_call(self, call: CallParts, closer: Tag | None, is_in_open_list: bool = False) -> None:
        for tag in call.last_glue:
            if tag.is_opener and tag.role is not Role.OTHER:
                raise NotACall(Reason.AMBIGUOUS, "a tag opens something that is lost", tag)
        call.closer = closer
        if closer:
            call.end = max(call.end, closer.end)
        call.open_envelope(self._request)
        if not call.name and self._may_name_by_keys(call):
            call.name = self._request.offer.only_tool_for(list(call.arguments.values()))
            call.repairs[Recovery.NAME_FROM_KEYS] = call.first
        if not call.name:
            raise NotACall(Reason.NO_NAME, "the call names no tool", call.first)
        if is_in_open_list:
            raise NotACall(Reason.INCOMPLETE, "the list of calls has no closer", call.first)
        confirm(call, self._request, self._cut_off)
        self.calls.append(call)
        self.open_call = None
        self.has_opener_with_no_call = False

    def _may_name_by_keys(self, call: CallParts) -> bool:
        """Only for the turn's first call, and only if no damaged tag before its first key may have held a name."""
        first = call.first
        if self.calls or not self.may_guess_name:
            return False
        if first.role is not Role.VALUE:
            return False
        if not first.marker:
            return False
        return not self.glue or self.glue[-1].word.endswith(("calls", "invoke"))
