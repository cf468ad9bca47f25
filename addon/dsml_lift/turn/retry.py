"""Whether a turn that went wrong ends in an error, so that the agent asks again, and what that error says."""

from typing import NamedTuple

from dsml_lift.recoveries import Reason
from dsml_lift.turn.agents import Agent, agent_of
from dsml_lift.turn.attempts import ATTEMPTS, RETRIES
from dsml_lift.turn.request import Request

# pi and opencode retry only errors that are worded as the server's.
_PREFIX = "server error: dsml-lift:"
# What another attempt may cure. Agents search a message for words of their own, so it quotes nothing from the model.
CURABLE = {
    Reason.INCOMPLETE: "the model wrote a tool call that stops before its end.",
    Reason.AMBIGUOUS: "the model wrote a tool call that can be read in more than one way.",
    Reason.MALFORMED: "the model wrote a tool call with broken markup.",
    Reason.NO_NAME: "the model wrote a tool call that names no tool.",
    Reason.BAD_ARGUMENTS: "the model wrote a tool call whose arguments could not be read.",
    Reason.QUOTE_NOT_CLOSED: "the model wrote a tool call inside a quote that it never closed.",
    Reason.NO_TOOLS: "the model was asked for text and wrote only a tool call.",
    Reason.RUN_ON: "the model wrote a tool call with a value that runs on into its next turn.",
}


class Retry(NamedTuple):
    error: str = ""
    # Which failed attempt at the request this is, if they are counted.
    attempt: int = 0


def retrying_agent(request: Request) -> Agent | None:
    """The agent, if dsml_dead_turn=auto applies to it."""
    return agent_of(request.user_agent) if request.settings.dead_turn == "auto" else None


def always(reason: Reason) -> Retry:
    return Retry(f"{_PREFIX} the model wrote a tool call that could not be recovered ({reason})")


def counted(request: Request, agent: Agent, reason: Reason) -> Retry:
    attempt = ATTEMPTS.fail(request, agent)
    return Retry(f"{_PREFIX} {CURABLE[reason]}" if attempt <= RETRIES else "", attempt)


def not_needed(request: Request) -> Retry:
    ATTEMPTS.succeed(request)
    return Retry()
