"""What we change in a client's request before upstream first gets it."""

from dsml_lift.common.jsontext import write_bytes
from dsml_lift.request.request import Request
from dsml_lift.turn.history import clean_history
from dsml_lift.wire.memory import LIFTED
from dsml_lift.wire.protocols import Protocol


def prepare(protocol: Protocol, request: Request) -> list[str]:
    """Changes `request.raw`, and says in words what was done to it."""
    settings, changes = request.settings, []
    if request.is_signed or len(request.raw) > settings.max_request:
        return []
    if settings.history == "clean" and clean_history(request):
        changes.append("removed leaked markup from the history")
    if protocol.may_store and LIFTED.put_back(request):
        changes.append("put lifted calls back before their outputs")
    if changes:
        request.raw = write_bytes(request.body)
    return changes
