"""Declares the settings as mitmproxy options, and validates them."""

from collections.abc import Sequence

from mitmproxy import ctx
from mitmproxy.addonmanager import Loader
from mitmproxy.exceptions import OptionsError

from dsml_lift.settings import Settings, parse_settings

PREFIX = "dsml_"


def declare(loader: Loader) -> None:
    # All are strings: mitmproxy answers a bad int or bool by silently not loading the addon.
    deferred = ctx.options.deferred
    for field, info in Settings.model_fields.items():
        name, is_list = PREFIX + field, isinstance(info.default, list)
        loader.add_option(name, Sequence[str] if is_list else str, info.default, info.description or "")
        if isinstance(value := deferred.get(name), str | int | float):  # config.yaml has types of its own.
            text = str(value).lower() if isinstance(value, bool) else str(value)
            deferred[name] = [text] if is_list else text


def read() -> Settings:
    unknown = [name for name in ctx.options.deferred if name.startswith(PREFIX) and name not in ctx.options]
    if unknown:
        raise OptionsError(f"{unknown[0]} is not an option of dsml-lift")
    try:
        return parse_settings({field: getattr(ctx.options, PREFIX + field) for field in Settings.model_fields})
    except ValueError as error:
        raise OptionsError(str(error)) from None
