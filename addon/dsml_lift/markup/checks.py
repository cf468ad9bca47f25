"""The last word on a call that has been read: is it complete, and does the schema bear it out?"""

import re

from dsml_lift.markup.dialects import DSML, Role
from dsml_lift.markup.draft import Draft
from dsml_lift.markup.pieces import Evidence, Refusal
from dsml_lift.markup.tags import Tag
from dsml_lift.markup.values import Value
from dsml_lift.recoveries import Reason

_OFFICIAL_KEY = re.compile(r' ?parameter name="[^"]+" string="(?:true|false)">')
_PLAIN_CALL = re.compile(r'<function=|<invoke name="')
_PLAIN_KEY = re.compile(r'<parameter(?:=| name=")([\w.:-]++)"?>')
_QUOTED_NAME = re.compile(r"""name ?= ?\\?["'“][\w.:/-]+\\?["'”]""")
_OFFICIAL_NAME = re.compile(r' ?invoke name="[^"]+">')


def confirm(draft: Draft, evidence: Evidence, cut_off: bool) -> None:
    """Raises Refusal."""
    if cut_off and not _has_proper_closers(draft):
        raise Refusal(Reason.INCOMPLETE, "no closer is inferred in a turn that was cut off", draft.first)
    if evidence.keys_of(draft.name) or not draft.is_blank:
        _refuse_spare_value_tags(draft)
    if draft.dialect.name != DSML.name and not evidence.trusts_unmarked:
        _refuse_tags_of_dsml(draft)
    _refuse_swallowed_key(draft, evidence)
    if evidence.offers_any and _needs_an_offer(draft) and not evidence.offers(draft.name):
        reason = Reason.MALFORMED if draft.dialect.name == DSML.name else Reason.UNOFFERED
        raise Refusal(reason, f"{draft.name}: the request does not offer it", draft.first)
    if _is_official(draft):
        return
    if draft.is_blank and evidence.keys_of(draft.name) and not _has_proper_closers(draft):
        raise Refusal(Reason.AMBIGUOUS, f"{draft.name}: its parameters may be lost with its closer", draft.first)
    if not evidence.fits(draft.name, list(draft.arguments.values())):
        raise Refusal(Reason.AMBIGUOUS, f"{draft.name}: it needed a repair and does not fit its schema", draft.first)


def _has_proper_closers(draft: Draft) -> bool:
    closer = draft.closer
    if not (closer and closer.is_whole and (closer.is_closer or closer.is_empty)):
        return False
    if draft.opener and not closer.word.endswith(draft.opener.word[-4:]):
        return False
    if draft.values and not draft.opener:
        return False
    return all(map(_has_proper_closer, draft.values))


def _has_proper_closer(value: Value) -> bool:
    if value.opener.is_empty:
        return True
    closer = value.ender
    is_alike = closer.is_closer and closer.word.endswith(value.opener.word[-4:])
    return value.is_closed and is_alike and closer.is_marked >= value.opener.is_marked


def _refuse_spare_value_tags(draft: Draft) -> None:
    """A value's closer may come again. Any other tag of a value that holds nothing shows that one is lost."""
    for tag in draft.inner_glue + draft.last_glue:
        if tag.role is not Role.VALUE or tag.name or draft.has_body:
            continue
        if not (tag.has_slash and draft.values and draft.values[0].opener.start < tag.start):
            raise Refusal(Reason.AMBIGUOUS, "a parameter has lost its key and its value", tag)
        if draft.dialect.nests_values and tag.word not in draft.arguments:
            raise Refusal(Reason.AMBIGUOUS, "a parameter has lost its start", tag)
        if not (tag.is_marked and all(map(_has_sure_closer, draft.values))):
            raise Refusal(Reason.AMBIGUOUS, "a value has two possible ends", tag)


def _has_sure_closer(value: Value) -> bool:
    """A plain closer before a spare marked one may be data, unless a marked key shows that the value had ended."""
    return value.is_closed and (value.ender.is_marked or value.opener.is_marked)


def _refuse_tags_of_dsml(draft: Draft) -> None:
    """Only DeepSeek mixes its own forms with another model's. From any other model, they are a part of a value."""
    for value in draft.values:
        if value.opener.marker or value.opener.is_bare or value.ender.marker:
            raise Refusal(Reason.AMBIGUOUS, "a value's tags are not those of its dialect", value.opener)


def _refuse_swallowed_key(draft: Draft, evidence: Evidence) -> None:
    """If the tags between two values are lost or spelled like data, the first takes in the second."""
    for value in (each for each in draft.values if not each.opener.is_marked):
        before_any_call = _PLAIN_CALL.split(value.text, maxsplit=1)[0]
        if any(evidence.declares(None, key) for key in _PLAIN_KEY.findall(before_any_call)):
            raise Refusal(Reason.AMBIGUOUS, "a value may hold a parameter of this call or the next", value.opener)
    absent = evidence.keys_of(draft.name) - draft.arguments.keys()
    marked = {value.key for value in draft.values if value.opener.is_marked and value.ender.is_marked}
    for argument in draft.arguments.values():
        for key in (each for each in absent if each in argument.text):
            if re.search(_spelling_of(re.escape(key), draft, argument.key in marked), argument.text):
                raise Refusal(Reason.AMBIGUOUS, f"a value may hold the parameter {key!r}", draft.first)


def _spelling_of(key: str, draft: Draft, is_marked: bool) -> str:
    """How the start of this key's value looks, where it has become a part of another value."""
    if draft.has_body:
        return rf"[,{{]{key}:" if draft.dialect.read_body is not DSML.read_body else "(?!)"
    if is_marked:
        return rf'(?:parameter name|argument key)="{key}" (?:string|type)=|\[<{key}>'
    return rf"""[="'>]{key}\b[^\n]{{0,40}}[<>]|{key}["']?[<>]"""


def _needs_an_offer(draft: Draft) -> bool:
    """An unknown name goes to the agent only if it is sure that the model wrote it so."""
    opener = draft.opener
    if draft.dialect.name != DSML.name:
        return True
    if not (opener and opener.dialect is DSML and opener.name):
        return False
    return not (opener.is_whole and _QUOTED_NAME.search(opener.body))


def _is_official(draft: Draft) -> bool:
    if draft.dialect.is_common_xml or draft.inner_glue or draft.last_glue or draft.noted:
        return False
    if not (draft.closer and draft.closer.is_closer):
        return False
    if draft.opener and (draft.closer.word, draft.closer.is_marked) != (draft.opener.word, draft.opener.is_marked):
        return False
    if draft.dialect is not DSML:
        return all(value.has_own_closer and value.opener.dialect is not DSML for value in draft.values)
    if draft.has_body or draft.closer.role is not Role.CALL or not _is_spelled(draft.opener, _OFFICIAL_NAME):
        return False
    return all(_is_spelled(value.opener, _OFFICIAL_KEY) and value.has_own_closer for value in draft.values)


def _is_spelled(tag: Tag | None, official: re.Pattern[str]) -> bool:
    return tag is not None and tag.is_marked and tag.lead.strip() == "<" and bool(official.fullmatch(tag.body))
