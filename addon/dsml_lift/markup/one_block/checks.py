"""The last word on a call that has been read: is it complete, and does the schema bear it out?"""

import re

from dsml_lift.common.report_names import Reason
from dsml_lift.markup.dialects import DSML, Role
from dsml_lift.markup.one_block.call_parts import CallParts
from dsml_lift.markup.one_block.value_edges import Value
from dsml_lift.markup.tags import WORD, Tag
from dsml_lift.request.request import Request
from dsml_lift.resolve.calls import NotACall

_OFFICIAL_OPENER = re.compile(r' ?(?:invoke name="[^"]+"|parameter name="[^"]+" string="(?:true|false)")>')
_PLAIN_CALL = re.compile(r'<function=|<invoke name="')
_PLAIN_KEY = re.compile(r'<parameter(?:=| name=")(?P<key>[\w.:-]++)"?>')
_DAMAGE_IN_KEY = re.compile(r"""["'“”\\<>]""")
_SIGN_IN_KEY = re.compile(r"[$@#\[]")
_QUOTED_NAME = re.compile(r"""name ?= ?\\?["'“][\w.:/-]+\\?["'”]""")


def confirm(call: CallParts, request: Request, cut_off: bool) -> None:
    """Raises NotACall."""
    if cut_off and not _has_proper_closers(call):
        raise NotACall(Reason.INCOMPLETE, "no closer is inferred in a turn that was cut off", call.first)
    _check_keys(call, request)
    _check_spare_value_tags(call, request)
    _check_no_tag_is_made_of_two(call)
    _check_types_are_stated_alike(call, request)
    _check_tags_are_of_its_dialect(call, request)
    _check_no_value_holds_a_plain_key(call, request)
    _check_no_value_holds_an_absent_key(call, request)
    _check_tool_is_offered(call, request)
    if call.dialect.is_common_xml or not is_official(call):
        _check_against_schema(call, request)


def _check_keys(call: CallParts, request: Request) -> None:
    """An agent would ignore a damaged key, and run the call without that value."""
    for key in filter(None, call.arguments):
        if _may_be_damaged(key, call, request) and not request.offer.declares(call.name, key):
            raise NotACall(Reason.MALFORMED, f"the key {key!r} is damaged", call.first)


def _may_be_damaged(key: str, call: CallParts, request: Request) -> bool:
    if _DAMAGE_IN_KEY.search(key):
        return True
    if call.dialect.is_deepseek or not _SIGN_IN_KEY.search(key):
        return False
    # `$ref` is a key, but `$ecursive` is what is left of one that the call lacks.
    return bool(request.offer.keys_of(call.name) - call.arguments.keys())


def _check_against_schema(call: CallParts, request: Request) -> None:
    has_none_of_its_keys = call.is_blank and request.offer.keys_of(call.name)
    if has_none_of_its_keys and not _has_proper_closers(call):
        raise NotACall(Reason.AMBIGUOUS, f"{call.name}: its parameters may be lost with its closer", call.first)
    if not request.offer.fits(call.name, list(call.arguments.values())):
        raise NotACall(Reason.AMBIGUOUS, f"{call.name}: it needed a repair and does not fit its schema", call.first)


def _has_proper_closers(call: CallParts) -> bool:
    closer = call.closer
    if closer is None or not closer.is_whole:
        return False
    if not (closer.is_closer or closer.is_empty):
        return False
    if not call.opener:
        return not call.values
    return closer.ends_like(call.opener) and all(map(_has_proper_closer, call.values))


def _has_proper_closer(value: Value) -> bool:
    opener, closer = value.opener, value.end_tag
    if not (value.is_closed and closer.is_closer):
        return False
    if opener.is_marked and not closer.is_marked:
        return False
    return closer.ends_like(opener)


def _check_spare_value_tags(call: CallParts, request: Request) -> None:
    """A value's closer may come again. Any other tag of a value that holds nothing shows that one is lost."""
    has_nothing_to_lose = call.is_blank and not request.offer.keys_of(call.name)
    if has_nothing_to_lose:
        return
    # Only DeepSeek is known to put a value's tags around a whole body.
    if call.has_body and call.dialect.is_deepseek:
        return
    for tag in call.glue:
        if tag.role is not Role.VALUE or tag.name:
            continue
        follows_a_value = call.values and call.values[0].opener.start < tag.start
        if not (tag.has_slash and follows_a_value):
            raise NotACall(Reason.AMBIGUOUS, "a parameter has lost its key and its value", tag)
        if call.dialect.nests_values and tag.word not in call.arguments:
            raise NotACall(Reason.AMBIGUOUS, "a parameter has lost its start", tag)
        # A plain closer before a spare one may be data, unless a marked tag shows where the value stands.
        is_sure = all(value.opener.is_marked or value.end_tag.is_marked for value in call.values)
        if not (tag.is_marked and is_sure):
            raise NotACall(Reason.AMBIGUOUS, "a value has two possible ends", tag)


def _check_no_tag_is_made_of_two(call: CallParts) -> None:
    """A marker that comes twice in one tag only is the start of one tag on the end of another.

    Models do write a value's closer so.
    """
    fewest = min(tag.marker.count("DSML") for tag in call.tags)
    for tag in call.tags:
        if tag.marker.count("DSML") > max(fewest, 1):
            raise NotACall(Reason.AMBIGUOUS, "a tag may be the start of one and the end of another", tag)


def _check_types_are_stated_alike(call: CallParts, request: Request) -> None:
    """A key that has lost its `string="true"` may have lost the start of its text with it."""
    openers = [value.opener for value in call.values]
    if not any("string" in tag.attributes or not tag.is_regular for tag in openers):
        return
    for value in call.values:
        if "string" in value.opener.attributes or '="true"' in value.opener.body:
            continue
        # Models do leave the type out where it could be a number or a boolean.
        if value.opener.is_regular and re.fullmatch(WORD, value.text):
            continue
        if request.offer.wants_text(call.name, value.key):
            raise NotACall(Reason.AMBIGUOUS, f"the value of {value.key!r} may have lost its start", value.opener)


def _check_tags_are_of_its_dialect(call: CallParts, request: Request) -> None:
    """Only DeepSeek mixes its own forms with another model's. From any other model, they are a part of a value."""
    if call.dialect.is_deepseek or request.is_deepseek:
        return
    for tag in call.tags:
        # Dialects share their closers, so only a plain one among special tokens is out of place.
        is_mixed = tag.is_marked != call.first.is_marked and (tag.is_opener or call.first.is_marked)
        if is_mixed or tag.marker:
            raise NotACall(Reason.AMBIGUOUS, "a tag is not of its call's dialect", tag)
    for value in call.values:
        if value.opener.is_bare or value.end_tag.marker:
            raise NotACall(Reason.AMBIGUOUS, "a value's tags are not those of its dialect", value.opener)


def _check_no_value_holds_a_plain_key(call: CallParts, request: Request) -> None:
    """With no marker, the tag of the next key is spelled like data, so a value may have taken it in."""
    for value in call.values:
        if value.opener.is_marked:
            continue
        before_any_call = _PLAIN_CALL.split(value.text, maxsplit=1)[0]
        if any(request.offer.declares(None, key) for key in _PLAIN_KEY.findall(before_any_call)):
            raise NotACall(Reason.AMBIGUOUS, "a value may hold a parameter of this call or the next", value.opener)


def _check_no_value_holds_an_absent_key(call: CallParts, request: Request) -> None:
    """If the tags between two values are damaged, the first takes in the second, and its key with it."""
    if call.has_body and call.dialect.has_json_bodies:
        return
    absent = request.offer.keys_of(call.name) - call.arguments.keys()
    marked = {value.key for value in call.values if value.opener.is_marked and value.end_tag.is_marked}
    for argument in call.arguments.values():
        for key in absent:
            if key not in argument.text:
                continue
            if re.search(_swallowed(re.escape(key), call.has_body, argument.key in marked), argument.text):
                raise NotACall(Reason.AMBIGUOUS, f"a value may hold the parameter {key!r}", call.first)


def _swallowed(key: str, is_in_body: bool, is_between_marked_tags: bool) -> str:
    """A pattern for the start of this key's value, where it has become a part of another value."""
    if is_in_body:
        return rf"[,{{]{key}:"
    if is_between_marked_tags:
        return rf'(?:parameter name|argument key)="{key}" (?:string|type)=|\[<{key}>'
    return rf"""[="'>]{key}\b[^\n]{{0,40}}[<>]|{key}["']?[<>]"""


def _check_tool_is_offered(call: CallParts, request: Request) -> None:
    """An unknown name goes to the agent only if it is sure that the model wrote it so."""
    if not request.offer.tools or request.offer.has(call.name):
        return
    if not _has_sure_name(call, request):
        raise NotACall(Reason.MALFORMED, f"{call.name}: the request does not offer it", call.first)


def _has_sure_name(call: CallParts, request: Request) -> bool:
    dialect = call.dialect
    if dialect.is_deepseek:
        return not _may_have_damaged_name(call.opener)
    if not is_official(call):
        return False
    resolved = request.offer.try_resolve(call.name, list(call.arguments.values()))
    if resolved and resolved.offered:
        return True
    if dialect.is_common_xml or not re.fullmatch(WORD, call.name, re.ASCII):
        return False
    # Where the name stands in an id, it may be what is left of the id's other parts.
    return dialect.id_form.format(name=call.name, index="") in call.first.body


def _may_have_damaged_name(opener: Tag | None) -> bool:
    if opener is None or opener.dialect is not DSML:
        return False
    if not opener.name:
        return False
    return not (opener.is_whole and _QUOTED_NAME.search(opener.body))


def is_official(call: CallParts) -> bool:
    """Whether all from its opener to its closer is as its model's template writes it."""
    opener, closer = call.first, call.closer
    if call.glue or call.repairs or closer is None:
        return False
    if not (closer.is_closer and closer.word == opener.word):
        return False
    if not all(value.has_own_closer for value in call.values):
        return False
    openers = [opener, *(value.opener for value in call.values)]
    if call.dialect is not DSML:
        return all(tag.dialect is not DSML for tag in openers)
    if call.has_body or not closer.is_marked:
        return False
    return all(map(_is_official_opener, openers))


def _is_official_opener(tag: Tag) -> bool:
    if not tag.is_marked or tag.lead != "<":
        return False
    return _OFFICIAL_OPENER.fullmatch(tag.body) is not None
