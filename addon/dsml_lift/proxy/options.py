"""Declares the settings as mitmproxy options, and validates them."""

import logging
from collections.abc import Sequence, Set
from difflib import get_close_matches
from typing import Any

from mitmproxy import ctx, flowfilter
from mitmproxy.addonmanager import Loader
from mitmproxy.exceptions import OptionsError

from dsml_lift.common.keywords import COMMA_LISTS, LISTS
from dsml_lift.common.printable import one_line
from dsml_lift.common.settings import Settings, parse_settings

logger = logging.getLogger(__name__)

PREFIX = "dsml_"


def declare(loader: Loader) -> None:
    # All are strings: mitmproxy answers a bad int or bool by silently not loading the addon.
    deferred = ctx.options.deferred
    for field, info in Settings.model_fields.items():
        name, is_list = PREFIX + field, field in LISTS
        loader.add_option(name, Sequence[str] if is_list else str, info.default, info.description or "")
        if (given := deferred.pop(name, None)) is None:
            continue
        texts = _as_texts(given, info.annotation is bool)
        if is_list:
            deferred[name] = texts
        elif field in COMMA_LISTS or len(texts) == 1:
            deferred[name] = ",".join(texts)
        else:
            _stop_start(f"{name} takes one value, and was given {len(texts)}")


def read(updated: Set[str] = frozenset()) -> Settings:
    """Raises OptionsError, on which mitmproxy takes the change back."""
    try:
        return _validated()
    except ValueError as error:
        # Only the script's loading updates every option. There mitmproxy would print a traceback.
        if updated != ctx.options.keys():
            raise OptionsError(str(error)) from None
        _stop_start(str(error))
        return parse_settings({})


def _validated() -> Settings:
    names = [PREFIX + field for field in Settings.model_fields]
    for name in map(str, ctx.options.deferred):
        if name.lower().startswith("dsml") and name not in names:
            hint = "".join(f". Did you mean {each}?" for each in get_close_matches(name.lower(), names, 1, 0.8))
            raise ValueError(f"{name} is not an option of dsml-lift{hint}")
    settings = parse_settings({name.removeprefix(PREFIX): getattr(ctx.options, name) for name in names})
    try:
        if settings.filter:
            flowfilter.parse(settings.filter)
    except ValueError as error:
        raise ValueError(f"dsml_filter: {error}") from None
    return settings


def _as_texts(given: Any, is_flag: bool) -> list[str]:
    """config.yaml has types of its own, and mitmproxy keeps the values of --set in `val`."""
    values = getattr(given, "val", given)
    if not isinstance(values, list):
        values = [values]
    return [_as_text(value, is_flag) for value in values]


def _as_text(value: object, is_flag: bool) -> str:
    if not isinstance(value, bool):
        return str(value)
    if is_flag:
        return "true" if value else "false"
    return "on" if value else "off"  # YAML reads these as booleans too.


def _stop_start(problem: str) -> None:
    """mitmproxy exits after an error that is logged while it starts."""
    logger.error("dsml: %s", one_line(problem, 1000))
