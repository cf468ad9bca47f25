"""A key in each kind of header, and what must hold for a file that was saved with them."""

import stat

SECRET = "hidden-0123456789"
NAMES = ["Authorization", "Authentication", "X-Credentials", "X-Auth", "x-goog-api-key", "X-Passwd", "Cookie"]
HEADERS = {name.lower(): SECRET for name in NAMES} | {"x-odd": f"Bearer {SECRET}", "x-other": f"a, sk-{SECRET}"}


def assert_private(path):
    assert b"masked" in path.read_bytes(), path
    assert SECRET.encode() not in path.read_bytes(), path
    assert stat.S_IMODE(path.stat().st_mode) == 0o600, path
