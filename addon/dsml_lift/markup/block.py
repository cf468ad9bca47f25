"""Reads a block: the calls, wrappers and stray tags that have only white space between them."""

import re

from dsml_lift.jsontext import read_prefix
from dsml_lift.markup.call import CallReader, open_envelope
from dsml_lift.markup.grammar import Refusal
from dsml_lift.markup.lexer import Lexer, Token, skip_space
from dsml_lift.markup.pieces import Block, Evidence, Framing, RawCall, Unread, place_of, raw_arguments
from dsml_lift.markup.signs import CLOSER, Sign, Signs
from dsml_lift.markup.spelling import BARE_NAME, MARKED, OFFICIAL_WRAPPERS, RESIDUE, Role, heads
from dsml_lift.recoveries import Reason, Recovery

# How far from a tag the rest of a damaged one is looked for.
CONTEXT = 512
_LINE_ENDS = re.compile(r"[ \t]*+(?:[\r\n]|\Z)")
_NEXT_LINES = re.compile(r"(?:(?!<\W*DSML)[^\n`])*+\n?(?:(?!<\W*DSML)[^\n`])*+")
_LIST_GAP = re.compile(r"\s*+[,\]]\s*+")


class BlockReader:
    """One reads all the blocks of a text, in order."""

    def __init__(self, text: str, evidence: Evidence, cut_off: bool, max_nesting: int) -> None:
        self.lexer = Lexer(text)
        # Keys can name a tool only if nothing before them may be a part of the same call.
        self.may_guess_name = True
        # The text ends inside markup that was refused, so what comes later may be part of it.
        self.ends_inside = False
        self._text, self._evidence, self._cut_off, self._max_nesting = text, evidence, cut_off, max_nesting
        self._signs = Signs(self.lexer, evidence)
        # Wrappers that are not closed yet, and whether each is dropped or stays text.
        self._wrappers: dict[str, bool] = {}
        self._pieces: Block = []
        self._frames: list[Token] = []
        self._start = 0

    def read(self, first: Token, prose_start: int) -> Block:
        self._pieces, self._frames, self._start = [], [], first.start
        pieces, frames, token = self._pieces, self._frames, first
        while found := self.pieces_at(token):
            pieces += found
            is_frame = isinstance(found[-1], Framing)
            frames += [token] * is_frame
            self.may_guess_name &= is_frame and token.role is not Role.PARAMETER
            last = token if found[-1].end == token.end else Token(token.start, found[-1].end, Role.TEXT)
            token = self.lexer.after(last)
        end = pieces[-1].end if pieces else first.end
        if len(frames) < len(pieces):
            return self._with_calls(token)
        if not MARKED.search(self._text, first.start, end):
            return [self.unread(first, end, Reason.MENTIONED, "XML with no marker holds no call")]
        if first.slash and RESIDUE.search(self._text, max(prose_start, first.start - CONTEXT), first.start):
            return [self.unread(first, end, Reason.MALFORMED, "a closer follows text that may be a damaged call")]
        return pieces

    def pieces_at(self, token: Token) -> Block:
        """Nothing where the block ends."""
        sign = self._signs.of(token)
        try:
            if sign in CLOSER or (token.is_tag and token.is_closer):
                return self._closer(token)
            if token.marked and self._has_ended():  # It goes back to the scanner, because it may be quoted.
                return []
            if sign in (Sign.DEBRIS, Sign.SEPARATOR):
                return self._debris(token)
            may_open = token.is_structural or not self._pieces or any(self._wrappers.values())
            if token.is_tag and may_open:
                return self._opener(token, sign)
            if not self._has_ended() and self._is_residue(token):
                raise Refusal(Reason.MALFORMED, "text stands where a tag should", token)
            return []
        except Refusal as refusal:
            refused = self.unread(
                refusal.token, self._end_of_refused(token, refusal.reason), refusal.reason, refusal.detail
            )
            refused.start = token.start
            return [self._if_counted(refused, token, token.name or token.word)]

    def unread(self, token: Token, end: int, reason: Reason, detail: str) -> Unread:
        return Unread(token.start, end, reason, detail, place_of(self._text, token.start, token.end))

    def _has_ended(self) -> bool:
        if not (self._frames and self._frames[-1].slash and isinstance(self._pieces[-1], Framing)):
            return False
        return self._frames[-1].role is Role.WRAPPER or len(self._frames) == len(self._pieces)

    def _is_residue(self, token: Token) -> bool:
        lines = _NEXT_LINES.match(self._text, token.start, token.start + CONTEXT)
        return bool(lines and RESIDUE.search(lines[0]))

    def _closer(self, tag: Token) -> Block:
        was_dropped, last = self._wrappers.pop(tag.word, None), self._pieces[-1] if self._pieces else None
        if was_dropped is None and not tag.is_structural:
            return []
        if Recovery.GARBLED_TAG in tag.damage and not tag.slash and self._signs.following(tag) is Sign.END_CALL:
            raise Refusal(Reason.NO_NAME, "a garbled tag may have opened a call", tag)
        if isinstance(last, Unread) and tag.role not in (Role.WRAPPER, Role.END_TOKEN):
            return [Unread(tag.start, tag.end, last.reason, last.detail, last.place)]
        if was_dropped is False:
            return [self.unread(tag, tag.end, Reason.MENTIONED, "the closer of a tag that stays")]
        if tag.role is Role.WRAPPER:
            self._wrappers = {word: False for word, is_dropped in self._wrappers.items() if not is_dropped}
        return [Framing(tag.start, tag.end, opens=not tag.slash, is_end_token=tag.role is Role.END_TOKEN)]

    def _debris(self, token: Token) -> Block:
        if not self.lexer.after(token).is_tag:
            raise Refusal(Reason.MALFORMED, "a marker is part of no tag", token)
        return [Framing(token.start, token.end, opens=True)]

    def _opener(self, tag: Token, sign: Sign) -> Block:
        following = self.lexer.after(tag)
        if sign is Sign.CALL and self._is_false_start(tag, following):
            return [Framing(tag.start, tag.end, opens=True)]
        if sign is Sign.WRAP and following.role is Role.JSON and self._text[following.start] == "[":
            return self._listed_calls(tag, following)
        word = tag.sure_end and BARE_NAME.match(self._text, following.start)
        holds_call = following.role is Role.JSON or (word and self._evidence.offers(word[1]))
        if sign in (Sign.GROUP, Sign.ELEMENT) or (sign is Sign.WRAP and not holds_call):
            return self._wrapper(tag, following)
        reader = CallReader(self.lexer, self._evidence, self._cut_off, self._max_nesting)
        call = reader.read(tag, self.may_guess_name and tag.marked)
        return [self._if_counted(call, tag, call.name)]

    def _wrapper(self, tag: Token, following: Token) -> Block:
        """An unknown or broken opener with text after it stays."""
        if not following.is_tag and heads()[1].match(self._text, following.start):
            raise Refusal(Reason.INCOMPLETE, "the text ends before the call does", tag)
        stays = not following.is_tag and not (tag.role is Role.WRAPPER and tag.sure_end)
        is_in_unknown = self._frames and self._frames[-1].role is Role.OTHER and not self._frames[-1].slash
        if stays and (is_in_unknown or self._is_residue(following)):
            raise Refusal(Reason.NO_NAME, "an argument stands in no call", tag)
        if stays and not tag.is_structural:
            return []
        self._wrappers[tag.word] = not stays
        unread = self.unread(tag, tag.end, Reason.MALFORMED, f"the tag {tag.word!r} opens no call")
        return [unread if stays else Framing(tag.start, tag.end, opens=True)]

    def _is_false_start(self, tag: Token, following: Token) -> bool:
        """An opener that holds nothing and never closed. That of a tool with no parameters is a whole call."""
        if tag.empty or not following.frames_calls or self._signs.of(following) not in (Sign.CALL, Sign.WRAP):
            return False
        is_whole = tag.name != following.name and self._evidence.takes_nothing(tag.name)
        return tag.attributes.keys() <= {"name"} and not is_whole

    def _listed_calls(self, wrapper: Token, body: Token) -> Block:
        calls: list[RawCall] = []
        start, position = wrapper.start, skip_space(self._text, body.start + 1)
        while self._text.startswith("{", position):
            members, end = read_prefix(self._text, position)
            gap = _LIST_GAP.match(self._text, end)
            call = RawCall(start, gap.end() if gap else end, "", raw_arguments(members) if gap else [])
            open_envelope(call, self._evidence)
            if not call.name:
                raise Refusal(Reason.BAD_ARGUMENTS, "the list holds something that is no call", body)
            call.markup, call.place = self._text[position:end], place_of(self._text, wrapper.start, wrapper.end)
            call.recoveries |= {Recovery.JSON_BODY, *wrapper.damage}
            calls.append(call)
            start = position = call.end
        if self._signs.following(Token(start, start, Role.JSON)) not in (Sign.UNWRAP, Sign.END_CALL):
            raise Refusal(Reason.INCOMPLETE, "the list of calls has no closer", wrapper)
        return [self._if_counted(call, wrapper, call.name) for call in calls]

    def _if_counted(self, piece: RawCall | Unread, tag: Token, name: str) -> RawCall | Unread:
        """XML with no marker in or next to it counts only if it calls an offered tool."""
        if tag.marked or MARKED.search(self._text, self._start, skip_space(self._text, piece.end) + 16):
            return piece
        is_call = (isinstance(piece, RawCall) or tag.frames_calls) and self._evidence.offers(name)
        if self._evidence.trusts_unmarked and (is_call or (isinstance(piece, Unread) and tag.role is Role.WRAPPER)):
            return piece
        return Unread(piece.start, piece.end, Reason.MENTIONED, "XML with no marker calls no offered tool", piece.place)

    def _end_of_refused(self, first: Token, reason: Reason) -> int:
        """Refused markup reaches to the closer that balances it, so that no block inside it can run."""
        depth = 0
        for tag in () if self._cut_off else self.lexer.tags(first.end, with_plain=not first.marked):
            depth += 0 if tag.empty or not tag.frames_calls else -1 if tag.is_closer else 1
            if depth < 0 and _LINE_ENDS.match(self._text, tag.end) and self.lexer.after(tag).role is not Role.PARAMETER:
                return tag.end
            depth = max(depth, 0)
        self.ends_inside = True
        tags = (tag for tag in self.lexer.tags(first.start, with_plain=True) if tag.marked or tag.is_structural)
        line_end = self._text.find("\n", max((tag.end for tag in tags), default=first.end))
        return len(self._text) if line_end < 0 or self._cut_off or reason is Reason.INCOMPLETE else line_end

    def _with_calls(self, following: Token) -> Block:
        """The block, with the repairs of its wrappers added to its calls."""
        openers = [tag for tag in self._frames if not tag.slash and tag.role is not Role.INVOKE]
        closers = [tag for tag in self._frames if tag.slash]
        found = {each: [tag] for tag in self._frames for each in tag.damage - {Recovery.GARBLED_TAG}} | {
            Recovery.FALSE_START: [tag for tag in self._frames if tag.role is Role.INVOKE and not tag.slash],
            Recovery.GARBLED_WRAPPER: [tag for tag in openers if tag.word not in OFFICIAL_WRAPPERS]
            + [tag for tag in self._frames if Recovery.GARBLED_TAG in tag.damage],
            Recovery.REPEATED_WRAPPER: openers[1:],
            Recovery.STRAY_TAG: closers[1:],
        }
        places = {name: place_of(self._text, tags[0].start, tags[0].end) for name, tags in found.items() if tags}
        is_wrapped = openers and (self._cut_off or any(tag.role is not Role.END_TOKEN for tag in closers))
        for call in (piece for piece in self._pieces if isinstance(piece, RawCall)):
            call.repaired |= places | ({} if is_wrapped else {Recovery.MISSING_WRAPPER: call.place})
            call.recoveries.update(call.repaired)
        breaks_off = self._cut_off and heads()[1].match(self._text, following.start)
        return self._pieces + [Framing(following.start, len(self._text), opens=False)] * bool(breaks_off)
