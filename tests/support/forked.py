"""Starts mitmdump, mitmweb or dsml-lift as a fork of a process that has imported them and done nothing else.

Importing takes two seconds, which is longer than most tests. The program still has a process of its own.
"""

import gc
import io
import multiprocessing
import os
import subprocess
import sys
import traceback
from pathlib import Path
from pkgutil import resolve_name

PROGRAMS = {
    "mitmdump": "mitmproxy.tools.main:mitmdump",
    "mitmweb": "mitmproxy.tools.main:mitmweb",
    "dsml-lift": "dsml_lift.commands.main:main",
}
_PROXY_OF_RUN = [sys.executable, "-P", "-m", "dsml_lift.commands.launch.start"]

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [
        __name__,
        "tests.support.warm_up",
        "mitmproxy.tools.main",
        "mitmproxy.tools.dump",
        "mitmproxy.tools.web.master",
        "dsml_lift.proxy.addon",
        "dsml_lift.commands.run.supervised",
        *(f"dsml_lift.commands.{name}" for name in ("main", "explain", "report", "run", "serve")),
    ]
)


class Forked:
    """The part of `subprocess.Popen` that the tests use. The three streams are files with a name."""

    def __init__(self, command, stdin, stdout, stderr, env, cwd=".", umask=None, preexec_fn=None):
        self.args = [str(word) for word in command]
        files = [stream.name for stream in (stdin, stdout, stderr)]
        self._process = _forks.Process(target=_run, args=(self.args, files, dict(env), cwd, umask, preexec_fn))
        self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode


def _run(command, files, environment, cwd, umask, preexec_fn):
    gc.freeze()  # Or each collection would copy the parent's memory.
    appending = os.O_WRONLY | os.O_APPEND
    for number, (file, mode) in enumerate(zip(files, (os.O_RDONLY, appending, appending), strict=True)):
        os.dup2(os.open(file, mode), number)
    os.chdir(cwd)
    if umask is not None:
        os.umask(umask)
    if preexec_fn:
        preexec_fn()
    _take_on(environment)
    subprocess.Popen = _PopenThatForksTheProxy
    sys.argv = command
    sys.exit(resolve_name(PROGRAMS[Path(command[0]).name])())


def _take_on(environment):
    """What Python does at its start."""
    os.environ.clear()
    os.environ.update({name: os.fspath(value) for name, value in environment.items()})
    is_unbuffered = bool(environment.get("PYTHONUNBUFFERED"))
    sys.stdin = _text_stream(0, "rb", -1)
    sys.stdout = _text_stream(1, "wb", 0 if is_unbuffered else -1, write_through=is_unbuffered)
    sys.stderr = _text_stream(2, "wb", 0, write_through=True, errors="backslashreplace")


def _text_stream(number, mode, buffering, **options):
    return io.TextIOWrapper(open(number, mode, buffering, closefd=False), "utf-8", **options)


class _PopenThatForksTheProxy(subprocess.Popen):
    """`dsml-lift run` starts a second Python for its proxy. Here the child runs the proxy where it would exec."""

    def __init__(self, command, **popen):
        if command[: len(_PROXY_OF_RUN)] == _PROXY_OF_RUN:
            popen["preexec_fn"] = lambda: _be_the_proxy(command[len(_PROXY_OF_RUN) :], popen["env"])
        super().__init__(command, **popen)


def _be_the_proxy(arguments, environment):
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # Popen takes the closing of its pipe for the exec.
    gc.enable()
    _take_on(environment | {"PYTHONUNBUFFERED": "1"})
    try:
        os._exit(resolve_name("dsml_lift.commands.launch.start:launch")(None, arguments))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)
