import pytest

from tests.support.wire import PROTOCOLS


@pytest.fixture(params=PROTOCOLS)
def any_protocol(request):
    return request.param
