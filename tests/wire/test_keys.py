"""Whose a request is, and what its signature covers."""

import pytest

from dsml_lift.wire.credentials import owner_of
from dsml_lift.wire.signing import is_signed, signs_header

URL = "https://provider.invalid/v1/responses"


def test_another_credential_or_host_is_another_owner():
    owners = [
        owner_of({}, URL),
        owner_of({}, URL.replace("provider", "other")),
        owner_of({}, "https://other.invalid:1"),
    ]
    for key in ("sk-0123456789abcdef", "sk-fedcba9876543210"):
        owners += [owner_of({name: key}, URL) for name in ("Authorization", "x-api-key", "Cookie", "x-odd")]
        owners += [owner_of({}, f"{URL}?key={key}"), owner_of({}, URL.replace("v1", key))]
    assert len(set(owners)) == len(owners)
    assert not any("sk-" in owner for owner in owners)


def test_what_changes_between_a_clients_requests_does_not_count():
    first = {"Authorization": "Bearer a", "api-key": "b", "Idempotency-Key": "1", "x-stainless-retry-count": "0"}
    second = {"api-key": "b", "authorization": "Bearer a", "Idempotency-Key": "2", "cookie": "__cf_bm=1"}
    assert owner_of(first, URL) == owner_of(second, f"{URL}?beta=true")


@pytest.mark.parametrize(
    "name, value",
    [
        ("Authorization", "AWS4-HMAC-SHA256 Credential=a/b, SignedHeaders={};host, Signature=c"),
        ("Authorization", "TC3-HMAC-SHA256 Credential=a/b, SignedHeaders={};host, Signature=c"),
        ("Authorization", 'Signature keyId="a",headers="host {}",signature="c"'),
        ("Signature-Input", 'sig1=("@method" "{}");keyid="a"'),
        ("accept", "*/*"),
    ],
)
def test_a_signature_covers_the_headers_that_it_names(name, value):
    for header in ("accept-encoding", "date"):
        headers = {name: value.format(header), "accept-encoding": "gzip"}
        url = f"{URL}?X-Amz-SignedHeaders={header}%3Bhost&X-Amz-Signature=c" if name == "accept" else URL
        assert is_signed(headers, url)
        assert signs_header(headers, url, "accept-encoding") == (header == "accept-encoding")
