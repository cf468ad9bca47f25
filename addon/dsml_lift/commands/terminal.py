"""What the commands share: taking `--set` and `--json`, saying one line, and refusing to go on."""

import sys
from argparse import ArgumentParser, Namespace
from collections import defaultdict

from dsml_lift.common.printable import one_line
from dsml_lift.common.settings import COMMA_LISTS, LISTS, Settings, settings_from

BAD_USAGE = 2


class Refusal(Exception):
    """The command ends with this message and exit status."""

    def __init__(self, message: object, status: int) -> None:
        super().__init__(message)
        self.status = status


def say(message: str) -> None:
    print(one_line(f"dsml-lift: {message}", 1000), file=sys.stderr, flush=True)


def take_options(parser: ArgumentParser, purpose: str) -> None:
    parser.add_argument("--set", action="append", default=[], metavar="dsml_NAME=VALUE", help=purpose)
    parser.add_argument("--json", action="store_true", help="print JSON")


def settings_in(options: Namespace) -> Settings:
    """An option that takes several names may be repeated."""
    given = defaultdict(list)
    for assignment in options.set:
        name, _, value = assignment.partition("=")
        given[name.removeprefix("dsml_")].append(value)
    try:
        return settings_from({name: each if name in LISTS | COMMA_LISTS else each[-1] for name, each in given.items()})
    except ValueError as error:
        raise Refusal(error, BAD_USAGE) from None
