"""The environment of the agents and gateways that are written in Python, whose needs clash with mitmproxy's.

python -m tests.agents.python_agents    installs what requirements.txt lists into it
"""

import os
import subprocess
import venv
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dsml-lift-tests"
ENVIRONMENT = CACHE / "python-agents"
PYTHON = ENVIRONMENT / "bin" / "python"


def install():
    # This is also false for a link to an interpreter that has gone.
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, clear=True, symlinks=True, with_pip=True)
    requirements = Path(__file__).with_name("requirements.txt")
    subprocess.run([PYTHON, "-m", "pip", "install", "-q", "--no-compile", "-r", requirements], check=True)


if __name__ == "__main__":
    install()
