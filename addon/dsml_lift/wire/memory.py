"""The calls that were lifted from responses which a server may have stored.

The server stored the leaked text and not our call. A request that goes on from there by reference would have an
output for a call that the server never made. A call goes back only into a request of the same owner.
"""

from collections import OrderedDict
from threading import Lock
from typing import Any

from dsml_lift.common.jsontext import Json, as_list, as_object, as_text, read_object, write_bytes
from dsml_lift.request.request import Request

# A request goes on from what the server has stored only with one of these.
_REFERENCES = (b'"previous_response_id"', b'"conversation"', b'"item_reference"')
# The owner, the id of a response or conversation, and a call's id, which some models repeat in every conversation.
_Key = tuple[str, str, str]
# In place of an item: the server has the call, but under this id.
STORED_AS = "stored_as"
# In place of a call's id: the response itself.
_WHOLE = "*"


class CallMemory:
    """When it is full, the call that was used longest ago is forgotten."""

    def __init__(self, max_calls: int, max_bytes: int) -> None:
        self._max_calls, self._max_bytes = max_calls, max_bytes
        self._size = 0
        self._calls: OrderedDict[_Key, tuple[str, bytes]] = OrderedDict()
        self._by_item_id: dict[tuple[str, str], _Key] = {}
        self._lock = Lock()  # A gateway may run pumps in several threads.

    def remember(self, request: Request, response_id: str, items: list[Json]) -> None:
        """One response's lifted calls, as output items."""
        if request.body.get("store") is False:
            return
        with self._lock:
            for item in items:
                key = request.owner, _conversation(request) or response_id, item["call_id"]
                written = write_bytes(item)
                self._forget(key)
                if len(written) <= self._max_bytes:
                    self._calls[key] = item["id"], written
                    self._by_item_id[request.owner, item["id"]] = key
                    self._size += len(written)
            while self._size > self._max_bytes or len(self._calls) > self._max_calls:
                self._forget(next(iter(self._calls)))

    def remember_stand_in(self, request: Request, response_id: str, stored_id: str) -> None:
        """The client knows the response that has its calls under another's id."""
        if response_id and stored_id not in ("", response_id):
            self.remember(request, response_id, [{"id": response_id, "call_id": _WHOLE, STORED_AS: stored_id}])

    def put_back(self, request: Request) -> bool:
        """Add to the request's body each remembered call that it answers or refers to, but lacks."""
        if not (self._calls and any(word in request.raw for word in _REFERENCES)):
            return False
        given = as_list(request.body.get("input"))
        earlier = _conversation(request) or as_text(request.body.get("previous_response_id"))
        with self._lock:
            items = [self._referred_to(as_object(item), request.owner) or item for item in given]
            items = self._with_calls(items, request.owner, earlier)
            stand_in = request.owner, earlier, _WHOLE
            stored_id = self._recall(stand_in)[STORED_AS] if stand_in in self._calls else ""
        if stored_id:
            request.body["previous_response_id"] = stored_id
        if items != given:
            request.body["input"] = items
        return bool(stored_id) or items != given

    def _referred_to(self, item: Json, owner: str) -> Json | None:
        if item.get("type") != "item_reference":
            return None
        key = self._by_item_id.get((owner, as_text(item.get("id"))))
        if not key:
            return None
        call = self._recall(key)
        return None if STORED_AS in call else call

    def _with_calls(self, items: list[Any], owner: str, earlier: str) -> list[Any]:
        """The calls stay together, before the first of their outputs: DeepSeek refuses a turn that is split."""
        outputs: dict[_Key, int] = {}
        present = set()
        for position, item in enumerate(map(as_object, items)):
            key = owner, earlier, as_text(item.get("call_id"))
            if not as_text(item.get("type")).endswith("_output"):
                present.add(key)
            elif earlier and key in self._calls and key not in present:
                outputs.setdefault(key, position)
        first = min(outputs.values(), default=0)
        calls = []
        for key in sorted(outputs):  # Our ids sort in call order.
            call = self._recall(key)
            if STORED_AS in call:
                items[outputs[key]] = items[outputs[key]] | {"call_id": call[STORED_AS]}
            else:
                calls.append(call)
        return [*items[:first], *calls, *items[first:]]

    def _recall(self, key: _Key) -> Json:
        self._calls.move_to_end(key)
        return read_object(self._calls[key][1]) or {}

    def _forget(self, key: _Key) -> None:
        if key in self._calls:
            item_id, written = self._calls.pop(key)
            self._by_item_id.pop((key[0], item_id), None)
            self._size -= len(written)


def _conversation(request: Request) -> str:
    named = request.body.get("conversation")
    return as_text(as_object(named).get("id") or named)


LIFTED = CallMemory(max_calls=10_000, max_bytes=32 * 2**20)
