"""Every second connection to upstream fails."""

import itertools

_errors = itertools.cycle([None, "refused"])


def server_connect(data):
    data.server.error = next(_errors)
