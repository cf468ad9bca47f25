"""Declares the settings as mitmproxy options, and validates them."""

import logging
from collections.abc import Sequence, Set
from difflib import get_close_matches
from typing import Any

from mitmproxy import ctx, flowfilter
from mitmproxy.addonmanager import Loader
from mitmproxy.exceptions import OptionsError

from dsml_lift.common.printable import one_line
from dsml_lift.common.settings import COMMA_LISTS, LISTS, Settings, settings_from

logger = logging.getLogger(__name__)

PREFIX = "dsml_"


def declare(loader: Loader) -> None:
    deferred = ctx.options.deferred
    for field, info in Settings.model_fields.items():
        name = PREFIX + field
        loader.add_option(name, _type_of(field), info.default, info.description or "")
        if (given := deferred.pop(name, None)) is None:
            continue
        try:
            deferred[name] = _as_option(field, given)
        except ValueError as error:  # mitmproxy would answer it by silently not loading the addon.
            _stop_start(str(error))


def read(updated: Set[str] = frozenset()) -> Settings:
    """Raises OptionsError, on which mitmproxy takes the change back."""
    try:
        return _validated()
    except ValueError as error:
        # Only the script's loading updates every option. There mitmproxy would print a traceback.
        if updated != ctx.options.keys():
            raise OptionsError(str(error)) from None
        _stop_start(str(error))
        return Settings()


def _validated() -> Settings:
    names = [PREFIX + field for field in Settings.model_fields]
    for name in map(str, ctx.options.deferred):
        if name.lower().startswith("dsml") and name not in names:
            hint = "".join(f". Did you mean {each}?" for each in get_close_matches(name.lower(), names, 1, 0.8))
            raise ValueError(f"{name} is not an option of dsml-lift{hint}")
    settings = settings_from({name.removeprefix(PREFIX): getattr(ctx.options, name) for name in names})
    try:
        if settings.filter:
            flowfilter.parse(settings.filter)
    except ValueError as error:
        raise ValueError(f"dsml_filter: {error}") from None
    return settings


def _type_of(field: str) -> Any:
    """Numbers are text, because mitmproxy has no option for a size or a fraction."""
    if field in LISTS:
        return Sequence[str]
    return bool if Settings.model_fields[field].annotation is bool else str


def _as_option(field: str, given: Any) -> object:
    """config.yaml has types of its own, and mitmproxy keeps the values of --set in `val`."""
    values = getattr(given, "val", given)
    texts = list(map(_as_text, values if isinstance(values, list) else [values]))
    if field in LISTS:
        return texts
    if len(texts) > 1 and field not in COMMA_LISTS:
        raise ValueError(f"{PREFIX}{field} takes one value, and was given {len(texts)}")
    text = ",".join(texts)
    if _type_of(field) is bool:
        return getattr(settings_from({field: text or "true"}), field)
    return text


def _as_text(value: object) -> str:
    if isinstance(value, bool):  # YAML reads `on` and `off` as booleans.
        return "on" if value else "off"
    return str(value)


def _stop_start(problem: str) -> None:
    """mitmproxy exits after an error that is logged while it starts."""
    logger.error("dsml: %s", one_line(problem, 1000))
