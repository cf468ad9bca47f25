"""When a real agent starts a short command that stands before a file which takes 12 seconds to write.

It needs the agents that tests/agents/run installs. Start it with tests/agents/on-loopback.
"""

import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from tests.agents.model import Model
from tests.agents.programs import INSTALLED, run_agent
from tests.agents.writing import EARLY_STARTERS, LINES, file_in, shell_call, stream_of, write_call
from tests.support.proxy import mitmdump
from tests.support.upstream import Answer, Upstream

_SECONDS, _RUNS = 12, 3


def _milliseconds_to_start(agent, protocol, upstream, url):
    """From the first byte of the reply."""
    with tempfile.TemporaryDirectory() as name:
        folder, began = Path(name), []
        events = stream_of([shell_call(agent, "touch started"), write_call(agent, folder, LINES)], protocol)
        pause = partial(time.sleep, _SECONDS / len(events))
        paced = [part for event in events for part in (event, pause)]
        model = Model(upstream, protocol, Answer([lambda: began.append(time.time()), *paced]))
        run_agent(agent, folder, url + model.prefix, protocol)
        assert file_in(folder) == LINES
        return ((folder / "work" / "started").stat().st_mtime - began[0]) * 1e3


def first_command():
    if not INSTALLED.exists():
        yield "First command", "", "", "the agents are not installed", False
        return
    with Upstream() as upstream, mitmdump(upstream.url) as proxy:
        for agent, protocol in EARLY_STARTERS:
            measure = partial(_milliseconds_to_start, agent, protocol, upstream)
            pairs = [(measure(upstream.url), measure(proxy.url)) for _ in range(_RUNS)]
            direct, ours = map(median, zip(*pairs, strict=True))
            figures = f"{direct:.0f} ms", f"{ours:.0f} ms", f"{ours - direct:+.0f} ms"
            yield f"First command, {agent.__name__}, {protocol}", *figures, ours - direct <= 100
