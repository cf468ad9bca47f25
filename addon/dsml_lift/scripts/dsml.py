"""The script of an installed package, whose path `dsml-lift script` prints."""

import logging

try:
    from dsml_lift.proxy.addon import DsmlLift
except ImportError as error:
    # A logged error stops mitmproxy at its start. Version 11 would swallow SystemExit, and run on without us.
    logging.error(
        f"dsml-lift can't run in this mitmproxy: {error}.\n"
        "In its clone, add it to yours with `pipx inject mitmproxy .` or `uv tool install mitmproxy --with .`, "
        "or use the one that comes with it: `dsml-lift mitmdump`, with the same arguments but no script."
    )
else:
    addons = [DsmlLift()]
