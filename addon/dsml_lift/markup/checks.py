"""The last word on a call that has been read: is it complete, and does the schema bear it out?"""

import re

from dsml_lift.markup.call_parts import CallParts
from dsml_lift.markup.dialects import DSML, Role
from dsml_lift.markup.pieces import Refusal, RequestFacts
from dsml_lift.markup.tags import Tag
from dsml_lift.markup.values import Value
from dsml_lift.recoveries import Reason

_OFFICIAL_KEY = re.compile(r' ?parameter name="[^"]+" string="(?:true|false)">')
_PLAIN_CALL = re.compile(r'<function=|<invoke name="')
_PLAIN_KEY = re.compile(r'<parameter(?:=| name=")([\w.:-]++)"?>')
_QUOTED_NAME = re.compile(r"""name ?= ?\\?["'“][\w.:/-]+\\?["'”]""")
_OFFICIAL_NAME = re.compile(r' ?invoke name="[^"]+">')


def confirm(call: CallParts, request: RequestFacts, cut_off: bool) -> None:
    """Raises Refusal."""
    if cut_off and not _has_proper_closers(call):
        raise Refusal(Reason.INCOMPLETE, "no closer is inferred in a turn that was cut off", call.first)
    if request.keys_of(call.name) or not call.is_blank:
        _refuse_spare_value_tags(call)
    if call.dialect.name != DSML.name and not request.trusts_unmarked:
        _refuse_tags_of_dsml(call)
    _refuse_swallowed_key(call, request)
    if request.offers_any and _needs_an_offer(call) and not request.offers(call.name):
        reason = Reason.MALFORMED if call.dialect.name == DSML.name else Reason.UNOFFERED
        raise Refusal(reason, f"{call.name}: the request does not offer it", call.first)
    if _is_official(call):
        return
    if call.is_blank and request.keys_of(call.name) and not _has_proper_closers(call):
        raise Refusal(Reason.AMBIGUOUS, f"{call.name}: its parameters may be lost with its closer", call.first)
    if not request.fits(call.name, list(call.arguments.values())):
        raise Refusal(Reason.AMBIGUOUS, f"{call.name}: it needed a repair and does not fit its schema", call.first)


def _has_proper_closers(call: CallParts) -> bool:
    closer = call.closer
    if not (closer and closer.is_whole and (closer.is_closer or closer.is_empty)):
        return False
    if call.opener and not closer.word.endswith(call.opener.word[-4:]):
        return False
    if call.values and not call.opener:
        return False
    return all(map(_has_proper_closer, call.values))


def _has_proper_closer(value: Value) -> bool:
    if value.opener.is_empty:
        return True
    closer = value.ender
    is_alike = closer.is_closer and closer.word.endswith(value.opener.word[-4:])
    return value.is_closed and is_alike and closer.is_marked >= value.opener.is_marked


def _refuse_spare_value_tags(call: CallParts) -> None:
    """A value's closer may come again. Any other tag of a value that holds nothing shows that one is lost."""
    for tag in call.inner_glue + call.last_glue:
        if tag.role is not Role.VALUE or tag.name or call.has_body:
            continue
        if not (tag.has_slash and call.values and call.values[0].opener.start < tag.start):
            raise Refusal(Reason.AMBIGUOUS, "a parameter has lost its key and its value", tag)
        if call.dialect.nests_values and tag.word not in call.arguments:
            raise Refusal(Reason.AMBIGUOUS, "a parameter has lost its start", tag)
        if not (tag.is_marked and all(map(_has_sure_closer, call.values))):
            raise Refusal(Reason.AMBIGUOUS, "a value has two possible ends", tag)


def _has_sure_closer(value: Value) -> bool:
    """A plain closer before a spare marked one may be data, unless a marked key shows that the value had ended."""
    return value.is_closed and (value.ender.is_marked or value.opener.is_marked)


def _refuse_tags_of_dsml(call: CallParts) -> None:
    """Only DeepSeek mixes its own forms with another model's. From any other model, they are a part of a value."""
    for value in call.values:
        if value.opener.marker or value.opener.is_bare or value.ender.marker:
            raise Refusal(Reason.AMBIGUOUS, "a value's tags are not those of its dialect", value.opener)


def _refuse_swallowed_key(call: CallParts, request: RequestFacts) -> None:
    """If the tags between two values are lost or spelled like data, the first takes in the second."""
    for value in (each for each in call.values if not each.opener.is_marked):
        before_any_call = _PLAIN_CALL.split(value.text, maxsplit=1)[0]
        if any(request.declares(None, key) for key in _PLAIN_KEY.findall(before_any_call)):
            raise Refusal(Reason.AMBIGUOUS, "a value may hold a parameter of this call or the next", value.opener)
    absent = request.keys_of(call.name) - call.arguments.keys()
    marked = {value.key for value in call.values if value.opener.is_marked and value.ender.is_marked}
    for argument in call.arguments.values():
        for key in (each for each in absent if each in argument.text):
            if re.search(_spelling_of(re.escape(key), call, argument.key in marked), argument.text):
                raise Refusal(Reason.AMBIGUOUS, f"a value may hold the parameter {key!r}", call.first)


def _spelling_of(key: str, call: CallParts, is_marked: bool) -> str:
    """How the start of this key's value looks, where it has become a part of another value."""
    if call.has_body:
        return rf"[,{{]{key}:" if call.dialect.read_body is not DSML.read_body else "(?!)"
    if is_marked:
        return rf'(?:parameter name|argument key)="{key}" (?:string|type)=|\[<{key}>'
    return rf"""[="'>]{key}\b[^\n]{{0,40}}[<>]|{key}["']?[<>]"""


def _needs_an_offer(call: CallParts) -> bool:
    """An unknown name goes to the agent only if it is sure that the model wrote it so."""
    opener = call.opener
    if call.dialect.name != DSML.name:
        return True
    if not (opener and opener.dialect is DSML and opener.name):
        return False
    return not (opener.is_whole and _QUOTED_NAME.search(opener.body))


def _is_official(call: CallParts) -> bool:
    if call.dialect.is_common_xml or call.inner_glue or call.last_glue or call.noted:
        return False
    if not (call.closer and call.closer.is_closer):
        return False
    if call.opener and (call.closer.word, call.closer.is_marked) != (call.opener.word, call.opener.is_marked):
        return False
    if call.dialect is not DSML:
        return all(value.has_own_closer and value.opener.dialect is not DSML for value in call.values)
    if call.has_body or call.closer.role is not Role.CALL or not _is_spelled(call.opener, _OFFICIAL_NAME):
        return False
    return all(_is_spelled(value.opener, _OFFICIAL_KEY) and value.has_own_closer for value in call.values)


def _is_spelled(tag: Tag | None, official: re.Pattern[str]) -> bool:
    return tag is not None and tag.is_marked and tag.lead.strip() == "<" and bool(official.fullmatch(tag.body))
