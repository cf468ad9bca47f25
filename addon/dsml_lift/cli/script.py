"""dsml-lift script"""

import argparse

from dsml_lift.proxy.launch import SCRIPT


def declare(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def main(options: argparse.Namespace) -> int:
    print(SCRIPT)
    return 0
