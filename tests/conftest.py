import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support import wire  # noqa: E402
from tests.support.cases import PROTOCOLS  # noqa: E402
from tests.support.proxy import mitmdump  # noqa: E402
from tests.support.upstream import Upstream  # noqa: E402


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
