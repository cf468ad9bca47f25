"""What can keep a reply from being read. After any of these it passes on unchanged."""


class KnownFault(Exception):
    """Any other exception is a bug of ours."""

    cause: str


class LimitExceeded(KnownFault):
    cause = "limit"

    def __init__(self, field: str, limit: int) -> None:
        super().__init__(f"over the limit dsml_{field}={limit}")


class Unreadable(KnownFault):
    """Upstream sent bytes that may have carried a part of the held text."""

    cause = "unreadable-reply"


def worded(fault: Exception) -> str:
    return str(fault) if isinstance(fault, KnownFault) else repr(fault)


def cause_of(fault: Exception) -> str:
    return fault.cause if isinstance(fault, KnownFault) else "internal-error"
