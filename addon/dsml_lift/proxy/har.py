"""Carries a flow's record through a HAR file, which has no place for metadata but allows fields of one's own."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from functools import partial
from typing import Any

from mitmproxy import ctx, http
from mitmproxy.io import har, io

from dsml_lift.common.jsontext import Json, as_object, as_text
from dsml_lift.proxy.patches import Patches

FIELD = "_dsml"


def patch(patches: Patches) -> None:
    patches.replace(io, "request_to_flow", flow_of)
    if saver := ctx.master.addons.get("savehar"):
        patches.replace(saver, "flow_entry", partial(_entry_of, saver.flow_entry))


def flow_of(entry: Json) -> http.HTTPFlow:
    flow = har.request_to_flow(entry)
    ours = as_object(entry.get(FIELD))
    for key, value in as_object(ours.get("metadata")).items():
        if key.startswith("dsml_"):
            flow.metadata[key] = b64decode(value["base64"]) if isinstance(value, dict) else value
    flow.comment, flow.marked = as_text(ours.get("comment")), as_text(ours.get("marked"))
    return flow


def _entry_of(plain_entry: Callable[..., Json], flow: http.HTTPFlow, *others: Any) -> Json:
    entry = plain_entry(flow, *others)
    metadata = {key: _as_json(value) for key, value in flow.metadata.items() if key.startswith("dsml_")}
    if metadata:
        entry[FIELD] = {"metadata": metadata, "comment": flow.comment, "marked": flow.marked}
    return entry


def _as_json(value: object) -> object:
    return {"base64": b64encode(value).decode()} if isinstance(value, bytes) else value
