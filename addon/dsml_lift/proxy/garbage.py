"""Keeps Python's full collections of garbage short, and puts them off while a heavy flow is under way.

A full collection stops every stream while it walks all live objects, and a heavy flow has millions.
"""

import gc
from time import monotonic

# A flow is heavy from this many bytes of request, or of reply that could not be passed on at once.
HEAVY = 2**21
_NEVER = 2**31 - 1
# Seconds. If heavy flows overlap for so long, memory matters more than a pause.
_LONGEST_DELAY = 600.0


class FullCollections:
    """Only the event loop may call it."""

    def __init__(self) -> None:
        self._heavy_flows: set[str] = set()
        self._usual_thresholds = gc.get_threshold()
        self._due_at = 0.0

    def put_off_for(self, flow_id: str) -> None:
        if not self._heavy_flows:
            self._usual_thresholds = gc.get_threshold()
            young, middle, _ = self._usual_thresholds
            gc.set_threshold(young, middle, _NEVER)
            self._due_at = monotonic() + _LONGEST_DELAY
        self._heavy_flows.add(flow_id)

    def note_end_of(self, flow_id: str) -> None:
        """For every flow, heavy or not."""
        if not self._heavy_flows:
            return
        self._heavy_flows.discard(flow_id)
        if not self._heavy_flows:
            gc.set_threshold(*self._usual_thresholds)
        elif monotonic() >= self._due_at:
            gc.collect()
            self._due_at = monotonic() + _LONGEST_DELAY


def leave_out_the_program() -> None:
    """What has been imported stays for good, and is most of what a collection would walk."""
    gc.freeze()


# Flows outlive a reload of the script, so this must too.
FULL_COLLECTIONS = FullCollections()
