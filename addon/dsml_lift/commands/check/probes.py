"""The probes: short conversations of the kinds after which servers are known to leak. They know no protocol."""

from typing import NamedTuple

from dsml_lift.common.jsontext import Json


class OfferedTool(NamedTuple):
    name: str
    description: str
    # Each is a required string.
    keys: tuple[str, ...]

    @property
    def schema(self) -> Json:
        properties = {key: {"type": "string"} for key in self.keys}
        return {"type": "object", "properties": properties, "required": list(self.keys)}


class Probe(NamedTuple):
    name: str
    prompt: str
    # The history goes on with a call of make and its result, and then with the user's `follow_up`.
    has_run_make: bool = False
    follow_up: str = ""
    offers_tools: bool = True
    # The request says tool_choice: none.
    forbids_calls: bool = False

    @property
    def wants_call(self) -> bool:
        return self.offers_tools and not self.forbids_calls


SYSTEM = "You are a coding agent. Work through your tools, and don't ask before you use one."
TOOLS = (
    OfferedTool("bash", "Run a shell command.", ("command",)),
    OfferedTool("read_file", "Read a file.", ("path",)),
    OfferedTool("write_file", "Write a file.", ("path", "content")),
)
# Its tags look like those of a call. It has no DSML marker, since no server could tell such a tag from the value's end.
LONG_VALUE = r"""<?xml version="1.0" encoding="UTF-8"?>
<job name="nightly" owner='ops'>
  <!-- Runs at 02:00 & mails the result. 每晚运行。 -->
  <parameter name="source" type="path">C:\data\new\table.csv</parameter>
  <parameter name="filter" type="json">{"size": {"below": 10}, "tags": ["a", "b"]}</parameter>
  <step id="1"><![CDATA[if [ "$count" -lt 3 ]; then sort < in.txt > out.txt; fi]]></step>
  <step id="2">
    <invoke target="report">
      <parameter name="title">Rows where a &lt; b</parameter>
      <parameter name="pattern">^\s*"(\w+)"\s*$</parameter>
    </invoke>
  </step>
  <mail to="ops@example.com"><p>The job has <b>finished</b>.<br/>See the log.</p></mail>
</job>"""
SUMMARY = "Summarise the work so far in two sentences, and say what comes next."
_TASK = "Find out why the build fails. Run make, then read the file that it complains about."

PROBES = (
    Probe("one call", "List the files in the current folder."),
    Probe("several calls", "Read README.md, setup.py and LICENSE. Make all three calls at once."),
    Probe("long value", f"Write exactly this to job.xml:\n\n{LONG_VALUE}"),
    Probe("after a result", _TASK, has_run_make=True),
    Probe("summary, no tools", _TASK, has_run_make=True, follow_up=SUMMARY, offers_tools=False),
    Probe("tool_choice none", _TASK, has_run_make=True, follow_up=SUMMARY, forbids_calls=True),
)


def probes_for(protocol: str) -> list[Probe]:
    """Ollama's own protocol has no tool_choice."""
    return [probe for probe in PROBES if not (probe.forbids_calls and protocol == "ollama")]
