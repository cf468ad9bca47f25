"""The environments of the agents and gateways that are written in Python, whose needs clash with mitmproxy's.

python -m tests.agents.python_agents    installs them
"""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dsml-lift-tests"
ENVIRONMENT = CACHE / "python-agents"
PYTHON = ENVIRONMENT / "bin" / "python"
# Each of these pins all that it needs, so they can share with no other.
HERMES, AIDER = CACHE / "hermes-agent", CACHE / "aider-chat"


def install(environment, python, *requirements):
    own_python = environment / "bin" / "python"
    # This is also false for a link to an interpreter that has gone.
    if not own_python.exists():
        subprocess.run([python, "-m", "venv", "--clear", "--without-pip", environment], check=True)
    pip = [sys.executable, "-m", "pip", "--python", own_python]
    subprocess.run([*pip, "install", "-q", "--no-compile", *requirements], check=True)


def our_dependencies():
    """All but mitmproxy, which `import dsml_lift` does not need."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    return [each for each in project["dependencies"] if not each.startswith("mitmproxy")]


if __name__ == "__main__":
    install(ENVIRONMENT, sys.executable, "-r", Path(__file__).with_name("requirements.txt"), *our_dependencies())
    install(HERMES, sys.executable, "hermes-agent==0.19.0")
    older_python = shutil.which("python3.11") or shutil.which("python3.12")
    install(AIDER, older_python or sys.exit("aider needs python3.11 or python3.12"), "aider-chat==0.86.2")
