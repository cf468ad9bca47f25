"""Makes the method named in a request's x-break header raise, until the next request."""

import pkgutil
from unittest import mock


def requestheaders(flow):
    mock.patch.stopall()
    if layer := flow.request.headers.get("x-break"):
        owner, _, method = layer.rpartition(".")
        mock.patch.object(pkgutil.resolve_name(f"dsml_lift.{owner}"), method, side_effect=RuntimeError(layer)).start()
