"""Settings from outside mitmproxy: keyword arguments, and `--set` on our own command line."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from dsml_lift.common.settings import Settings, parse_settings

LISTS = frozenset(field for field, info in Settings.model_fields.items() if isinstance(info.default, list))
# One string, which may hold several names.
COMMA_LISTS = frozenset({"dialects"})


def settings_from(options: Mapping[str, object]) -> Settings:
    """Raises ValueError, which names the option. Names may come as a list or as one string."""
    return parse_settings({field: _as_declared(field, value) for field, value in options.items()})


def settings_assigned(assignments: Iterable[str]) -> Settings:
    """Each is dsml_NAME=VALUE. An option that takes several names may be repeated."""
    given = defaultdict(list)
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        given[name.removeprefix("dsml_")].append(value)
    return settings_from({field: each if field in LISTS | COMMA_LISTS else each[-1] for field, each in given.items()})


def _as_declared(field: str, value: object) -> object:
    if field in COMMA_LISTS and isinstance(value, list | tuple | set):
        return ",".join(map(str, value))
    return [value] if field in LISTS and isinstance(value, str) else value
