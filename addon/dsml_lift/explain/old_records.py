"""The wording for records of version 1. There the agent did the retrying, and each of its tries was a flow."""

from dsml_lift.turn.report import Report


def retry_sentences(report: Report) -> list[str]:
    """For the full explanation. A later record has none."""
    attempt = _agents_attempt(report)
    if not attempt:
        return []
    if report.ended_with_error:
        return [f"This was attempt {attempt} at its request."]
    return [f"Its request was retried {attempt - 1} times in vain, so this reply is left as it is."]


def retry_clause(report: Report) -> str:
    """For the summary line. A later record has none."""
    attempt = _agents_attempt(report)
    if attempt and report.gave_up:
        return f"; passed on as it was after {attempt - 1} retries"
    return ""


def _agents_attempt(report: Report) -> int:
    return max((turn.attempt for turn in report.turns), default=0)
