"""Where a log line says that a flow went."""

import pytest

from tests.support.cases import LEAK, PATHS, request_for
from tests.support.proxy import KEY, post, wait_until
from tests.support.upstream import answer_for


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        *((f"/{key}/v1", "/***/v1") for key in (KEY, "sk-1234", "hunter", "9f86d081884c7d65.Zx81Kq", "sk%2Dabc%2F012")),
        ("/v1;key=s3cret", "/***"),
        ("/anthropic", "/anthropic"),
        ("/api/openai", "/api/openai"),
    ],
)
def test_no_key_in_the_path_or_query_is_logged(proxy, upstream, path, shown):
    prefix = upstream.serve(answer_for(LEAK, "chat"))
    post(f"{proxy.url}{prefix}{path}{PATHS['chat']}?k=s3cret", request_for(LEAK, "chat"))
    (line,) = wait_until(lambda: proxy.said(f"{prefix}/"))
    assert line.endswith(f" [127.0.0.1{prefix}{shown}{PATHS['chat']}]")
