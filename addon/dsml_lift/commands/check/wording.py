"""The words for what came back, and for each reason why a server could not be checked."""

from dsml_lift.commands.check.judging import CameBack, Saved, Trial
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

# By the name of the cause, which is an obstacle or what came back in place of a call.
UNCHECKED: dict[str, Cause] = {
    "no-connection": Cause(
        "There is no connection to the server.",
        "Check that it is running, the URL's host and port, and any proxy variables.",
    ),
    "tls": Cause(
        "No secure connection could be made.",
        "If the server speaks plain HTTP, begin the URL with http://. If it has a private certificate, "
        "name the authority's file in SSL_CERT_FILE.",
    ),
    "timeout": Cause("The server took too long.", "If it is slow or still loading the model, raise --timeout."),
    "key-refused": Cause(
        "The server refused the key.", "Check that the key is for this server, and may use this model."
    ),
    "key-needed": Cause(
        "The server wants a key, and none was sent.", "Put the key in a variable, and add --key-env VARIABLE."
    ),
    "no-credit": Cause("The account has no credit.", "Add credit, or use another key."),
    "unknown-model": Cause(
        "The server does not know the model.", "Give --model a name from the server's list of models."
    ),
    "wrong-path": Cause(
        "The server has nothing at this path.", "Give the endpoint's whole URL, or choose another --protocol."
    ),
    "redirect": Cause(
        "The server redirects, and requests go only to the URL that you give.", "If you trust the new URL, check that."
    ),
    "not-a-reply": Cause(
        "What came back is not a model's reply in this protocol.", "Check the URL's path, and --protocol."
    ),
    "too-large": Cause("The reply is too large to read.", "Check the URL, or raise that limit with --set."),
    "rate-limit": Cause("The server limits the rate of requests.", "Try again later."),
    "server-error": Cause("The server failed.", "Look in its log, or try again later."),
    "broke-off": Cause("The replies broke off.", "Look in the log of the server, and of any gateway."),
    "refused": Cause(
        "The server refused the requests that ask for a call.",
        "Its message says what to change. If that is the number of tokens, lower --max-tokens.",
    ),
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
    if trial.obstacle == "refused":
        return "refused"
    return f"no answer ({trial.obstacle})" if trial.obstacle else _CAME_BACK[trial.came_back]
