"""`dsml-lift script`: prints the path of the addon's script."""

import argparse

from dsml_lift.commands.launch.start import SCRIPT


def declare(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def main(options: argparse.Namespace) -> int:
    print(SCRIPT)
    return 0
