"""python -m tests.bench [PART ...]    prints each figure beside its baseline"""

import platform
import sys
from importlib.metadata import version

from tests.bench.first_command import first_command
from tests.bench.hostile import crowded, heavy_neighbour, neighbour, neighbour_at_limits
from tests.bench.in_process import growth, large_argument
from tests.bench.latency import latency
from tests.bench.library import lifting, transports
from tests.bench.through_proxy import balanced, cpu, flat_out, memory, request_size

PARTS = {
    part.__name__: part
    for part in (
        cpu,
        flat_out,
        latency,
        first_command,
        transports,
        lifting,
        large_argument,
        growth,
        crowded,
        request_size,
        neighbour,
        heavy_neighbour,
        neighbour_at_limits,
        memory,
        balanced,
    )
}

if unknown := set(sys.argv[1:]) - PARTS.keys():
    sys.exit(f"unknown part {unknown.pop()}; choose from {', '.join(PARTS)}")
print(f"Python {platform.python_version()}, mitmproxy {version('mitmproxy')}\n")
print("| Work | Baseline | dsml-lift | Result | Target met |\n|---|---|---|---|---|")
for name in sys.argv[1:] or PARTS:
    for *cells, is_met in PARTS[name]():
        print("|", " | ".join([*cells, "yes" if is_met else "no"]), "|", flush=True)
