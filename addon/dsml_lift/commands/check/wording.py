"""The words for what came back, and for each reason why a server could not be checked."""

from dsml_lift.commands.check.judging import CameBack, Saved, Trial
from dsml_lift.commands.check.obstacles import Obstacle
from dsml_lift.explain.advice import Cause

_CAME_BACK = {
    CameBack.NATIVE_CALL: "a native call",
    CameBack.TEXT: "text, as asked",
    CameBack.LIFTED_LEAK: "a leak that we lift",
    CameBack.LEAK: "a leak",
    CameBack.SPOILED_CALL: "a spoiled call",
    CameBack.NOTHING: "nothing",
    CameBack.PROSE: "prose, and no call",
    CameBack.UNWANTED_CALL: "a native call, not asked for",
    CameBack.CUT_OFF: "cut off at the token limit",
}
SAVED = {Saved.NOT_NEEDED: "-", Saved.YES: "yes", Saved.WOULD_ASK_AGAIN: "would ask again", Saved.NO: "no"}

OBSTACLES = {
    Obstacle.NO_CONNECTION: Cause(
        "There is no connection to the server.",
        "Check that it is running, the URL's host and port, and any proxy variables.",
    ),
    Obstacle.TLS: Cause(
        "No secure connection could be made.",
        "If the server speaks plain HTTP, begin the URL with http://. If it has a private certificate, "
        "name the authority's file in SSL_CERT_FILE.",
    ),
    Obstacle.TIMEOUT: Cause("The server took too long.", "If it is slow or still loading the model, raise --timeout."),
    Obstacle.KEY_REFUSED: Cause(
        "The server refused the key.", "Check that the key is for this server, and may use this model."
    ),
    Obstacle.KEY_NEEDED: Cause(
        "The server wants a key, and none was sent.", "Put the key in a variable, and add --key-env VARIABLE."
    ),
    Obstacle.NO_CREDIT: Cause("The account has no credit.", "Add credit, or use another key."),
    Obstacle.UNKNOWN_MODEL: Cause(
        "The server does not know the model.", "Give --model a name from the server's list of models."
    ),
    Obstacle.WRONG_PATH: Cause(
        "The server has nothing at this path.", "Give the endpoint's whole URL, or choose another --protocol."
    ),
    Obstacle.REDIRECT: Cause(
        "The server redirects, and requests go only to the URL that you give.", "If you trust the new URL, check that."
    ),
    Obstacle.NOT_A_REPLY: Cause(
        "What came back is not a model's reply in this protocol.", "Check the URL's path, and --protocol."
    ),
    Obstacle.TOO_LARGE: Cause("The reply is too large to read.", "Check the URL, or raise that limit with --set."),
    Obstacle.RATE_LIMIT: Cause("The server limits the rate of requests.", "Try again later."),
    Obstacle.SERVER_ERROR: Cause("The server failed.", "Look in its log, or try again later."),
    Obstacle.BROKE_OFF: Cause("The replies broke off.", "Look in the log of the server, and of any gateway."),
    Obstacle.REFUSED: Cause(
        "The server refused the requests that ask for a call.",
        "Its message says what to change. If that is the number of tokens, lower --max-tokens.",
    ),
}
NO_PROOF: dict[str, Cause] = {
    CameBack.PROSE: Cause(
        "The model answered in prose where it was asked for a call, so the server's parser was not put to the test.",
        "Check that this model can call tools, and that its chat template shows them to it.",
    ),
    CameBack.CUT_OFF: Cause(
        "The replies reached the token limit before they were finished.",
        "Raise --max-tokens, or the server's context size.",
    ),
    "interrupted": Cause("The check was interrupted.", "Run it again."),
}


def what_came_back(trial: Trial) -> str:
    if trial.failure:
        return "refused" if trial.failure.obstacle is Obstacle.REFUSED else f"no answer ({trial.failure.obstacle})"
    return _CAME_BACK[trial.came_back]


def name_of(trial: Trial) -> str:
    return f"{trial.probe.name}, {'streamed' if trial.streamed else 'whole'}"
