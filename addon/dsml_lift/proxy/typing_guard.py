"""mitmweb's options page sets an option at each keystroke. This refuses a limit that may be only partly typed."""

from mitmproxy import ctx
from mitmproxy.exceptions import OptionsError

from dsml_lift.common.settings import SIZE_LIMITS
from dsml_lift.proxy.options import PREFIX

# No ordinary turn passes these.
_LEAST = {PREFIX + field: 1_000_000 for field in SIZE_LIMITS} | {PREFIX + "deadline": 60, PREFIX + "max_nesting": 10}


class TypingGuard:
    name = "dsmltypingguard"

    def __init__(self) -> None:
        # Empty until mitmweb runs, so that it can be started with any value.
        self._in_force: dict[str, str] = {}

    def running(self) -> None:
        if "web_port" in ctx.options:
            self._in_force = {name: getattr(ctx.options, name) for name in _LEAST}

    def configure(self, updated: set[str]) -> None:
        changed = {name: getattr(ctx.options, name) for name in updated & self._in_force.keys()}
        for name, text in changed.items():
            if text != self._in_force[name] and _is_below(text, _LEAST[name]):
                how = "give it a unit, as in 50kB" if name.removeprefix(PREFIX) in SIZE_LIMITS else "start with --set"
                raise OptionsError(f"{name}={text} is not in force. For less than {_LEAST[name]:,}, {how}.")
        self._in_force |= changed


def _is_below(text: str, least: int) -> bool:
    try:
        return float(text.replace(",", "").replace(" ", "")) < least
    except ValueError:  # It has a unit, so it is whole.
        return False
