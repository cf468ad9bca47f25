"""Follows a stream from the start of a line, for as long as it can still be a name and an object that end the turn."""

from collections.abc import Collection

from pydantic_core import from_json

from dsml_lift.common.braces import Braces
from dsml_lift.markup.envelopes import ENVELOPE_KEYS, NAME_MEMBERS
from dsml_lift.markup.streaming.leads import AFTER_OBJECT, Lead, lead_at
from dsml_lift.markup.streaming.prose import Undecided

# The start of an object shows by then whether it can be a call.
_GLIMPSE = 200


class ObjectWatch:
    def __init__(self, names: Collection[str]) -> None:
        # It has seen the start of an object.
        self.has_object = False
        # So many characters were whole calls.
        self.length_of_calls = 0
        self._names = names
        # What has come since the last object ended. Of a long object, only its start.
        self._text = ""
        self._lead: Lead | None = None
        self._braces = Braces()
        self._length = 0

    def takes(self, piece: str) -> bool:
        """Whether all that it has been given can still be such calls."""
        self._length += len(piece)
        while piece:
            if not self._lead:
                try:
                    piece = self._read_lead(piece)
                except Undecided:
                    return True
            if not self._lead:
                return False
            end = self._braces.end_in(piece)
            if len(self._text) < _GLIMPSE:
                self._text += piece[: min(end or len(piece), _GLIMPSE - len(self._text))]
                if not self._may_be_call(self._lead):
                    return False
            if not end:
                return True
            piece, self._text, self._lead = piece[end:], "", None
            self.length_of_calls = self._length - len(piece)
        return True

    def _read_lead(self, piece: str) -> str:
        """Returns the piece from the object on."""
        text = self._text = self._text + piece
        closers = AFTER_OBJECT.match(text) if self.has_object else None
        self._lead = lead_at(text, closers.end() if closers else 0, self._names, is_complete=False)
        if not self._lead:
            return ""
        self.has_object, self._text, self._braces = True, "", Braces()
        return text[self._lead.object_at :]

    def _may_be_call(self, lead: Lead) -> bool:
        if self._text[1:].lstrip()[:1] not in ('"', "}", ""):
            return False
        if lead.name:
            return True
        try:
            members = from_json(self._text.replace("\n", " "), allow_partial="trailing-strings")
        except (ValueError, TypeError):  # The second is for a lone surrogate.
            return False
        given = [members[key] for key in NAME_MEMBERS if isinstance(members.get(key), str)]
        return members.keys() <= ENVELOPE_KEYS and all(
            any(name.startswith(each) for name in self._names) for each in given
        )
