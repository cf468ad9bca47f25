import gc
import os

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support import effort, wire  # noqa: E402
from tests.support.cases import PROTOCOLS  # noqa: E402
from tests.support.proxy import mitmdump  # noqa: E402
from tests.support.upstream import Upstream  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="try every size and prefix, and fork no program")


def pytest_configure(config):
    effort.is_exhaustive = config.getoption("exhaustive")
    # Or each program that a test starts would compile the package anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The SDKs and the tests stay for the whole run, so looking for garbage among them only takes time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture(params=wire.PROTOCOLS)
def any_protocol(request):
    return request.param


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="module")
def proxy(upstream):
    """mitmdump with the addon's defaults."""
    with mitmdump(upstream.url) as running:
        yield running
