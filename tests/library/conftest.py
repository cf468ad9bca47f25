import os

import pytest

from tests.support.transports import TWO_WAYS, WAYS


@pytest.fixture(params=TWO_WAYS, ids=str)
def way(request):
    return request.param


@pytest.fixture(params=WAYS, ids=str)
def every_way(request):
    return request.param


@pytest.fixture(autouse=True)
def plain_network(monkeypatch, tmp_path_factory):
    """No proxy of the machine's, and no certificates, which take longer to load than most tests run."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name == "SSL_CERT_FILE":
            monkeypatch.delenv(name)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path_factory.getbasetemp()))
