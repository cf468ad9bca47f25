"""Finds and reads the files in which agents keep their settings. It knows no agent."""

import json
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import yaml

from dsml_lift.commands.run.agent_arguments import option_value
from dsml_lift.common.jsontext import Json, as_object

# Strings are matched too, so that what stands inside them is passed over.
_JSON_STRING = r'(?P<string>"(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_JSON_STRING}|//[^\n]*|/\*[\s\S]*?\*/")
_LAST_COMMA = re.compile(rf"{_JSON_STRING}|,(?=\s*[\]}}])")
_ASSIGNMENT = re.compile(r"^[ \t]*(?:export[ \t]+)?(?P<name>\w+)[ \t]*=(?P<value>.*)", re.MULTILINE)
_REFERENCE = re.compile(
    r"""
    (?: \$\{? | \{env: ) (?P<name> \w+ )    # $NAME, ${NAME} or {env:NAME}
    (?: :- (?P<default> [^}]* ) )?          # ${NAME:-default}
    \}?
    """,
    re.VERBOSE,
)


@dataclass
class Surroundings:
    """Where the agent is started."""

    environ: Mapping[str, str]
    home: Path
    folder: Path
    # Files that could not be read, each with its cause. They may hold keys, so none of their text is kept.
    problems: dict[Path, str] = field(default_factory=dict)

    @property
    def project_folders(self) -> list[Path]:
        """The current folder and each above it."""
        return [self.folder, *self.folder.parents]

    def outside_project(self) -> Self:
        """With only the user's and the system's files in view."""
        return replace(self, folder=self.home)

    def find(self, patterns: Iterable[str], arguments: Sequence[str] = ()) -> list[Path]:
        """A pattern is a glob that starts at `/`, `~`, `.`, `$VARIABLE`, the value of an `--option`, `GIT`, which is
        the top of the repository, or `PROJECT`, which is the current folder and each above it.
        In `A|B`, B counts only if A's variable or option is not set."""
        return list(dict.fromkeys(file for pattern in patterns for file in self._matches(pattern, list(arguments))))

    def read(self, file: Path) -> Json:
        """TOML, YAML, a `.env` file or JSON. A file that is missing or broken is empty."""
        if file.name == ".env":
            return self.read_dotenv(file)
        parsers: dict[str, Callable[[str], Any]] = {".toml": tomllib.loads, ".yaml": _read_yaml, ".yml": _read_yaml}
        return self._read_with(parsers.get(file.suffix, read_jsonc), file)

    def read_dotenv(self, file: Path) -> Json:
        # A Python environment is often a folder of this name.
        return {} if file.is_dir() else self._read_with(self._read_assignments, file)

    def _read_with(self, parse: Callable[[str], Any], file: Path) -> Json:
        try:
            return as_object(parse(file.read_text("utf-8-sig")))
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, ValueError, RecursionError) as error:
            self.problems[file] = str(getattr(error, "strerror", None) or error)
            return {}

    def _matches(self, pattern: str, arguments: list[str]) -> list[Path]:
        for choice in pattern.split("|"):
            start, _, rest = choice.partition("/")
            roots = self._roots(start, arguments)
            if not roots:
                continue
            if not rest:
                return roots
            return [file for root in roots for file in sorted(root.glob(rest))]
        return []

    def _roots(self, start: str, arguments: list[str]) -> list[Path]:
        if start.startswith("$"):
            return self._named(self.environ.get(start[1:], ""))
        if start.startswith("-"):
            return self._named(option_value(arguments, start))
        if start == "GIT":
            repositories = [folder for folder in self.project_folders if os.path.exists(folder / ".git")]
            return repositories[:1]
        return {"": [Path("/")], "~": [self.home], ".": [self.folder], "PROJECT": self.project_folders}[start]

    def _named(self, path: str) -> list[Path]:
        return [self.folder / os.path.expanduser(path)] if path else []

    def _read_assignments(self, text: str) -> Json:
        values: dict[str, str] = {}
        for match in _ASSIGNMENT.finditer(text):
            try:
                value = "".join(shlex.split(match["value"], comments=True))
            except ValueError:  # A value of several lines, which no address is.
                continue
            if not match["value"].lstrip().startswith("'"):
                value = with_variables(value, {**values, **self.environ})
            values[match["name"]] = value
        return dict(values)


def each_in(folders: Iterable[str], *names: str) -> tuple[str, ...]:
    """The patterns for each name in each folder. A folder may be `A|B` too."""
    choices = [folder.split("|") for folder in folders]
    return tuple("|".join(f"{one}/{name}" for one in either) for either in choices for name in names)


def with_variables(text: str, variables: Mapping[str, str]) -> str:
    """A reference to one that is not set stays, since a password may hold a dollar sign."""
    return _REFERENCE.sub(lambda match: variables.get(match["name"]) or match["default"] or match[0], text)


def _read_yaml(text: str) -> Any:
    """As JSON's types. A list, such as aider's models, is put under a key."""
    try:
        content = json.loads(json.dumps(yaml.safe_load(text), default=str, skipkeys=True))
    except yaml.YAMLError as error:
        # Its own message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"not YAML: line {mark.line + 1} column {mark.column + 1}" if mark else "not YAML") from None
    return {"items": content} if isinstance(content, list) else content


def read_jsonc(text: str) -> Any:
    """opencode and pi allow comments and trailing commas. Line breaks stay, for an error's line number."""
    text = _COMMENT.sub(_without_comment, text)
    return json.loads(_LAST_COMMA.sub(r"\g<string>", text).rstrip() or "{}")


def _without_comment(match: re.Match[str]) -> str:
    if match["string"]:
        return match["string"]
    return "\n" * match[0].count("\n")
