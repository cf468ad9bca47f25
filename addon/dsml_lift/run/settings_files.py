"""Finds and reads the files in which agents keep their settings. It knows no agent."""

import json
import re
import shlex
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dsml_lift.jsontext import Json, as_object

_JSON_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_JSON_STRING}|//[^\n]*|/\*[\s\S]*?\*/")
_LAST_COMMA = re.compile(rf"{_JSON_STRING}|,(?=\s*[\]}}])")
_ASSIGNMENT = re.compile(r"^[ \t]*(?:export[ \t]+)?(?P<name>\w+)[ \t]*=(?P<value>.*)", re.MULTILINE)
_REFERENCE = re.compile(r"\$\{?(\w+)\}?")


@dataclass
class Surroundings:
    """Where the agent is started."""

    environ: Mapping[str, str]
    home: Path
    folder: Path
    # Files that could not be read, each with its cause. They may hold keys, so none of their text is kept.
    problems: dict[Path, str] = field(default_factory=dict)

    def find(self, patterns: Iterable[str]) -> list[Path]:
        """A pattern is a glob that starts at `/`, at `~`, at `$VARIABLE`, or at `PROJECT`, which is the current
        folder and each above it. In `A|B`, B counts only if A's variable is not set."""
        return list(dict.fromkeys(file for pattern in patterns for file in self._matches(pattern)))

    def read(self, file: Path) -> Json:
        """TOML, a `.env` file or JSON. A file that is missing or broken is empty."""
        try:
            text = file.read_text("utf-8-sig")
            if file.name == ".env":
                return self._read_assignments(text)
            return tomllib.loads(text) if file.suffix == ".toml" else as_object(read_jsonc(text))
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, ValueError, RecursionError) as error:
            self.problems[file] = str(getattr(error, "strerror", None) or error)
            return {}

    def _matches(self, pattern: str) -> list[Path]:
        for choice in pattern.split("|"):
            start, _, rest = choice.partition("/")
            if roots := self._roots(start):
                return [file for root in roots for file in sorted(root.glob(rest))] if rest else roots
        return []

    def _roots(self, start: str) -> list[Path]:
        if start.startswith("$"):
            value = self.environ.get(start[1:])
            return [Path(value).expanduser()] if value else []
        return {"": [Path("/")], "~": [self.home], "PROJECT": [self.folder, *self.folder.parents]}[start]

    def _read_assignments(self, text: str) -> Json:
        values: dict[str, str] = {}
        for match in _ASSIGNMENT.finditer(text):
            try:
                value = "".join(shlex.split(match["value"], comments=True))
            except ValueError:  # A value of several lines, which no address is.
                continue
            if not match["value"].lstrip().startswith("'"):
                value = _REFERENCE.sub(lambda name: self.environ.get(name[1]) or values.get(name[1], ""), value)
            values[match["name"]] = value
        return dict(values)


def read_jsonc(text: str) -> Any:
    """opencode and pi allow comments and trailing commas. Line breaks stay, for an error's line number."""
    text = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    return json.loads(_LAST_COMMA.sub(r"\1", text).rstrip() or "{}")
