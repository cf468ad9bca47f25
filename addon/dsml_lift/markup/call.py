"""Reads one call by the grammar's rows, from its first tag to the structure that shows it is complete."""

import re
from collections.abc import Iterable

from dsml_lift import jsontext
from dsml_lift.markup.extent import Call, Value, read_value
from dsml_lift.markup.grammar import INFERRED, STEPS, Refusal, State, Step, closer_repairs
from dsml_lift.markup.lexer import Lexer, Token, starts_line
from dsml_lift.markup.pieces import Encoding, Evidence, RawArgument, RawCall, place_of, raw_arguments
from dsml_lift.markup.signs import CHILD, Sign, Signs
from dsml_lift.markup.spelling import BARE_NAME, COMMAND_ELEMENTS, ENVELOPES, GROUPS, NAMELESS_COMMAND, RESIDUE, Role
from dsml_lift.recoveries import Reason, Recovery, those_that_hold
from dsml_lift.settings import LimitExceeded

_ENCODINGS = {"true": Encoding.TEXT, "false": Encoding.JSON}
_FENCE = re.compile(r"(?:\s*+```\w*+\s*+)?")
_CDATA = re.compile(r"\s*+<!\[CDATA\[((?:(?!\]\]>).)*+)(\]\]>\s*+)?", re.DOTALL)
_FRAMED = re.compile(r"(?:\r?\n)?(.*?)(?:\r?\n)?", re.DOTALL)
_CLOSED_TWICE = re.compile(r"((?:(?!<parameter).)*\S)</parameter>\s+", re.DOTALL)


class CallReader:
    def __init__(self, lexer: Lexer, evidence: Evidence, cut_off: bool, max_nesting: int) -> None:
        self._lexer, self._text, self._evidence = lexer, lexer.text, evidence
        self._signs = Signs(lexer, evidence)
        self._context = Call(self._signs, self._is_free, cut_off, max_nesting)
        self._arguments: dict[str | None, RawArgument] = {}
        self._repairs: dict[Recovery, Token] = {}
        # The last token that belongs to the call, and its last key and value.
        self._last = self._opener = Token(0, 0, Role.INVOKE, "invoke")
        self._key: str | None = None
        self._value: Value | None = None

    def read(self, first: Token, may_guess_name: bool) -> RawCall:
        signs = self._signs
        if signs.of(first) in CHILD:  # The call has lost its opener.
            self._last.end = first.start
        else:
            self._open(first)
        signs.opener, step = self._opener, Step.END_AT if self._opener.empty else None
        while step not in (Step.END_AT, Step.END_BEFORE):
            token = self._lexer.after(self._last)
            sign, state = signs.of(token), State.FILLED if self._arguments else State.OPENED
            if sign is Sign.CALL and token.role is Role.OTHER and not (signs.tool or token.has_attributes):
                signs.tool, sign = signs.tool_named_by(token), Sign.GROUP
            if not (row := STEPS.get((state, sign, signs.following(token)))):
                raise self._no_row(token)
            step, repairs = row
            self._note(repairs | token.damage, token)
            getattr(self, f"_{step.name.lower()}")(token)
        call = self._call(first, may_guess_name)
        breaks_off = self._last.end == len(self._text) and not self._last.sure_end
        if self._context.cut_off and (call.recoveries & INFERRED or breaks_off):
            raise Refusal(Reason.INCOMPLETE, "no closer is inferred in a turn that was cut off", self._last)
        return call

    def _no_row(self, token: Token) -> Refusal:
        if token.role is Role.END_TOKEN or self._lexer.after(token).role is Role.NOTHING:
            return Refusal(Reason.INCOMPLETE, "the text ends before the call does", self._opener)
        if token.is_closer and token.frames_calls:
            return Refusal(Reason.AMBIGUOUS, "a parameter follows the call's closer", token)
        what = "a tag has no place in the call" if token.is_tag else "text stands between the parts of the call"
        return Refusal(Reason.MALFORMED, what, token)

    def _open(self, opener: Token) -> None:
        signs, is_command = self._signs, opener.word == NAMELESS_COMMAND and not opener.name
        signs.tool, self._last, self._opener = signs.tool_named_by(opener) or None, opener, opener
        found = {
            Recovery.NAMELESS_COMMAND: is_command,
            Recovery.NAME_AS_TAG: signs.tool and opener.role is not Role.INVOKE and not is_command,
            Recovery.SLASHED_OPENER: opener.slash,
            Recovery.SELF_CLOSING: opener.empty,
        }
        self._note(opener.damage | those_that_hold(found), opener)
        if signs.tool and any(signs.declares(word) for word in opener.guesses - {"name", signs.tool}):
            raise Refusal(Reason.MALFORMED, "a garbled tag may hold an argument", opener)
        for key, text in opener.attributes.items():
            if key not in ("name", "string") and (signs.declares(key) or key not in ("id", "type")):
                self._add(RawArgument(key, text), opener, Recovery.VALUE_IN_ATTRIBUTE)

    # One method for each Step, with its name.

    def _argument(self, tag: Token) -> None:
        signs, had_lost_marker = self._signs, Recovery.LOST_MARKER in self._repairs
        word = "cmd" if tag.word in COMMAND_ELEMENTS and not signs.declares(tag.word) else tag.word
        key = self._key = signs.key(tag) if tag.has_attributes else None if word == "parameter" else word
        if key == "" or (key is None and self._arguments):
            raise Refusal(Reason.MALFORMED, "a parameter's key can't be read", tag)
        text, stated = self._read_value(tag), tag.attributes.get("string")
        encoding = _ENCODINGS.get((stated or "").lower(), Encoding.UNSTATED)
        if tag.empty and stated and (encoding is Encoding.UNSTATED or tag.role is Role.INVOKE):
            self._add(RawArgument(key, stated), tag, Recovery.VALUE_IN_ATTRIBUTE)
        elif "value" in tag.attributes and not text.strip():
            self._add(RawArgument(key, tag.attributes["value"]), tag, Recovery.VALUE_IN_ATTRIBUTE)
        elif (had_lost_marker or encoding is Encoding.JSON) and (closed := _CLOSED_TWICE.fullmatch(text)):
            self._add(RawArgument(key, closed[1], encoding), tag, Recovery.STRAY_TAG)
        else:
            self._add(RawArgument(key, self._unframed(text, tag) if stated is None else text, encoding), tag)

    def _name(self, tag: Token) -> None:
        name, signs = self._read_value(tag).strip(), self._signs
        if signs.tool not in (None, name) and tag.word == "method":
            self._add(RawArgument(tag.word, name), tag)
        elif signs.tool not in (None, name) and self._arguments:
            raise Refusal(Reason.AMBIGUOUS, "the call names two tools", tag)
        self._note([Recovery.BESPOKE_ELEMENT if signs.tool else Recovery.NAME_IN_BODY], tag)
        signs.tool = signs.tool or name

    def _enter_group(self, tag: Token) -> None:
        self._signs.groups += [tag] * (not tag.empty)
        self._skip(tag)
        if len(self._signs.groups) > self._context.max_nesting:
            raise LimitExceeded("max_nesting", self._context.max_nesting)

    def _leave_group(self, tag: Token) -> None:
        del self._signs.groups[-1:]
        self._skip(tag)

    def _skip(self, tag: Token) -> None:
        self._last = tag

    def _json(self, token: Token) -> None:
        if self._opener.word == NAMELESS_COMMAND:
            return self._bare_text(token)
        members, end = jsontext.read_prefix(self._text, self._past_fence(token.start))
        if not isinstance(members, dict):
            raise Refusal(Reason.BAD_ARGUMENTS, "the body is not one valid JSON object", token)
        self._last, self._value = Token(token.start, self._past_fence(end), Role.JSON), None
        self._note([Recovery.JSON_BODY] * (Recovery.LEGACY_TOKENS not in self._repairs), token)
        for argument in raw_arguments(members):
            self._add(argument, token)
        return None

    def _bare_text(self, token: Token) -> None:
        """The tool's name, or one value with no key."""
        signs, holder, word = self._signs, self._last, BARE_NAME.match(self._text, token.start)
        is_legacy = Recovery.LEGACY_TOKENS in self._repairs
        if word and not signs.tool and (is_legacy or self._evidence.offers(word[1])):
            signs.tool, self._last = word[1], Token(token.start, word.end(), Role.TEXT)
            self._note([Recovery.NAME_IN_BODY] * (not is_legacy), token)
            return
        if is_legacy or Recovery.GARBLED_TAG in holder.damage or not (signs.tool and holder.is_tag):
            raise self._no_row(token)
        value = read_value(holder, self._context)
        closes_parameter = value.ending.role is Role.PARAMETER
        lost_opener = closes_parameter and holder.role is not Role.PARAMETER
        if any(
            (lost_opener, not value.is_closed, RESIDUE.search(value.text), Recovery.MARKUP_IN_VALUE in value.repairs)
        ):
            raise Refusal(Reason.MALFORMED, "the call holds text that may be a damaged tag", token)
        self._last = value.ending if closes_parameter else Token(token.start, value.ending.start, Role.TEXT)
        key = "cmd" if holder.word == NAMELESS_COMMAND else None
        self._add(RawArgument(key, self._unframed(value.text, token)), token)

    def _spare_closer(self, tag: Token) -> None:
        """Anywhere but on the line after a plain value and its true closer, it may be the value's real end."""
        value = self._value
        is_plain = value and value.is_closed and value.repairs <= {Recovery.MARKER_VARIANT} and value.text[-1:].strip()
        if not (self._signs.groups or (is_plain and starts_line(self._text, tag.start))):
            raise Refusal(Reason.AMBIGUOUS, "a value has two possible ends", tag)
        self._leave_group(tag)

    def _end_at(self, closer: Token) -> None:
        """With no slash, it may be an opener that has text in it or that broke off."""
        following = self._lexer.after(closer).role
        breaks_off = following is Role.NOTHING and self._text[closer.end - 1] != ">"
        if not closer.slash and (following is Role.TEXT or breaks_off):
            raise self._no_row(closer)
        self._skip(closer)
        if not self._signs.tool and self._evidence.offers(closer.word):
            self._signs.tool = closer.word
            self._note([Recovery.NAME_AS_TAG], closer)
        elif self._opener.role is Role.INVOKE:
            self._note(closer_repairs(closer, self._opener), closer)

    def _end_before(self, tag: Token) -> None:
        """An invoke with no name and a parameter after it may be this call's closer, come too early."""
        if self._signs.following(tag) is Sign.ARGUMENT and not self._signs.tool_named_by(tag):
            raise self._no_row(tag)

    def _read_value(self, opener: Token) -> str:
        self._skip(opener)
        if opener.empty:
            return ""
        if not opener.sure_end:
            raise Refusal(Reason.AMBIGUOUS, "a tag is damaged where its value starts", opener)
        self._value = value = read_value(opener, self._context)
        if not (value.is_closed or value.text.strip() or "value" in opener.attributes):
            raise Refusal(Reason.AMBIGUOUS, "a value is blank and has no closer, so it may be a false start", opener)
        self._last = value.ending if value.is_closed else Token(opener.end, value.ending.start, Role.TEXT)
        self._note(value.repairs, value.ending)
        return value.text

    def _unframed(self, text: str, opener: Token) -> str:
        """A value with no `string` attribute. Only that of a parameter is exact."""
        if cdata := _CDATA.fullmatch(text):
            if not cdata[2]:
                raise Refusal(Reason.AMBIGUOUS, "a CDATA section never ends", opener)
            self._note([Recovery.CDATA], opener)
            return cdata[1]
        if Recovery.FOREIGN_FORM in opener.damage and (framed := _FRAMED.fullmatch(text)):
            return framed[1]
        return text if opener.has_attributes or opener.role is Role.PARAMETER else text.strip()

    def _past_fence(self, position: int) -> int:
        return fence.end() if (fence := _FENCE.match(self._text, position)) else position

    def _is_free(self, key: str) -> bool:
        return key not in ("", self._key) and key not in self._arguments and self._signs.declares(key) is not False

    def _note(self, repairs: Iterable[Recovery], token: Token) -> None:
        self._repairs = dict.fromkeys(repairs, token) | self._repairs

    def _add(self, argument: RawArgument, token: Token, *repairs: Recovery) -> None:
        self._note(repairs, token)
        if self._arguments.setdefault(argument.key, argument).text != argument.text:
            raise Refusal(Reason.AMBIGUOUS, f"the key {argument.key!r} has two values", token)

    def _call(self, first: Token, may_guess_name: bool) -> RawCall:
        start, end = first.start, self._last.end
        call = RawCall(start, end, self._signs.tool or "", list(self._arguments.values()), set(self._repairs))
        call.markup, call.place = self._text[start:end], place_of(self._text, start, first.end)
        call.repaired = {name: place_of(self._text, tag.start, tag.end) for name, tag in self._repairs.items()}
        open_envelope(call, self._evidence)
        if not call.name:
            call.name = self._evidence.only_tool_for(call.arguments) if may_guess_name else ""
            call.recoveries.add(Recovery.NAME_FROM_KEYS)
        if not call.name:
            raise Refusal(Reason.NO_NAME, "the call names no tool", first)
        return call


def open_envelope(call: RawCall, evidence: Evidence) -> None:
    """Where a call's arguments are a `name` and the true arguments, take those instead."""
    members = {each.key: each.text for each in call.arguments}
    if not (name := members.pop("name", "").strip()) or len(members) > 1 or not members.keys() <= GROUPS:
        return
    is_generic = not call.name or (call.name in ENVELOPES and not evidence.offers(call.name))
    is_repeated = name == call.name and evidence.declares(name, "name") is False
    inner = jsontext.read_value(next(iter(members.values()), "{}" * evidence.offers(name)))
    inner = jsontext.read_value(inner) if isinstance(inner, str) else inner
    if (is_generic or is_repeated) and isinstance(inner, dict):
        call.name, call.arguments = name, raw_arguments(inner)
        call.recoveries.add(Recovery.NAME_IN_BODY)
