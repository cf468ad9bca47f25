"""Answers /objects with the number of live objects of each type."""

import gc
import json
from collections import Counter

from mitmproxy import http

from dsml_lift.proxy import tap

# A timer keeps its flow until it fires.
tap._LONGEST_SLEEP = 0.1


def request(flow):
    if flow.request.path == "/objects":
        gc.collect()
        counts = Counter(type(each).__name__ for each in gc.get_objects())
        flow.response = http.Response.make(200, json.dumps(counts))
