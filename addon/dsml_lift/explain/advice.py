"""What each likely cause means, and what to change."""

from typing import NamedTuple


class Cause(NamedTuple):
    why: str
    step: str


CAUSES = {
    "limit": Cause(
        "The request or the reply is larger than one of dsml-lift's limits.",
        "Raise the option that is named, if traffic of this size is normal for you.",
    ),
    "unreadable-reply": Cause(
        "Upstream sent something that its protocol does not allow.",
        "Retry the turn. If it happens again, check the server and any gateway in front of it.",
    ),
    "internal-error": Cause("This is a bug in dsml-lift.", "Save the flow and report it."),
    "token-limit": Cause(
        "The reply reached the token limit before the model had finished.",
        "Raise the limit on output tokens or the context size, or ask for the work in smaller parts.",
    ),
    "repetition": Cause(
        "The model went on repeating itself, and the server stopped it.",
        "Retry the turn. If it happens again, raise the temperature or start a new conversation.",
    ),
    "content-filter": Cause(
        "The provider's content filter stopped the reply.",
        "Reword the request, or leave out what set the filter off.",
    ),
    "dropped-connection": Cause(
        "The reply broke off before its last event.",
        "Retry the turn. If it happens again, raise the timeouts of the server and of any gateway.",
    ),
    "hung-up": Cause(
        "The client hung up before the reply had ended.",
        "Nothing, if you stopped the agent. If you did not, raise its timeout.",
    ),
    "shut-down": Cause(
        "The proxy ended the reply, because it was shut down or another addon failed.", "Retry the turn."
    ),
    "deadline": Cause(
        "Upstream stayed silent for longer than dsml_deadline, so dsml-lift ended the turn.",
        "Check that the server is at work. If it is only slow, raise dsml_deadline.",
    ),
    "upstream-error": Cause(
        "Upstream reported an error in the middle of the reply.",
        "Retry the turn. The error is at the end of upstream's reply, and in the server's log.",
    ),
    "unclear-finish": Cause(
        "Upstream ended the reply at a stop sequence or gave no reason, so it may be cut short.",
        "Check the request's stop sequences, and that any gateway passes the finish reason on.",
    ),
    "dialect-off": Cause(
        "The server left another model's tool call in the text, and dsml-lift is not set to read it.",
        "Set dsml_dialects=auto, or add that dialect's name to it.",
    ),
    "other-model": Cause(
        "The server left a call with no DSML marker in the text, and the model's name does not match dsml_models.",
        "If this is a DeepSeek model under another name, add that name to dsml_models, as in 'deepseek|my-alias'.",
    ),
    "bad-request": Cause("The client sent a body that is not a JSON object.", "Check what the client sends."),
    "tool-choice-none": Cause(
        "tool_choice is none, so the server parses no calls.", "Allow calls, or leave the tools out."
    ),
    "tool-choice-other": Cause(
        "The model called another tool than tool_choice names.", "Set tool_choice to auto, or offer only that tool."
    ),
    "one-call-only": Cause(
        "The model made several calls, and the request allows one.",
        "Allow parallel calls, or let the model make the others in its next turns.",
    ),
    "text-only-request": Cause(
        "The agent asked for text alone, such as a summary or a title, and the model went on calling tools.",
        "Nothing, if the agent went on. If it did not, ask again. dsml_no_tools says what becomes of such markup.",
    ),
    "history-without-tools": Cause(
        "The history has tool calls but the request has no tools.", "Send the tools with it."
    ),
    "no-tools": Cause(
        "The request offers no tools, so the server parses no calls.",
        "Send the tools if calls are wanted. If not, dsml_no_tools says what becomes of the markup.",
    ),
    "flattened-tool": Cause(
        "The tool has no parameters, as when a gateway flattens a freeform tool.",
        "Give it a string parameter named input.",
    ),
    "unoffered-tool": Cause(
        "The model called a tool that the request does not offer.",
        "Offer it, or take its name out of the prompt. If it means the shell, add it to dsml_shell_names.",
    ),
    "echoed-input": Cause(
        "A user message or a tool's result holds this markup, and running it would let a page or file run tools.",
        "Check where that text came from. If you want the call, ask for it in words.",
    ),
    "history-imitation": Cause(
        "An earlier assistant message holds markup, which the model imitates.",
        "Set dsml_history=clean, or start a new conversation.",
    ),
    "run-on": Cause(
        "The model did not close a value, and the server's parser took all that followed for a part of it.",
        "If the call ran, check what it wrote or did, and undo that. Then retry the turn.",
    ),
    "spoiled-call": Cause(
        "The model wrote its markup wrongly, and the server's parser made a broken call of it.",
        "If this is frequent, update the server, start a new conversation, or try a less quantised model.",
    ),
    "empty-turn": Cause(
        "The model ended its turn with nothing to show, or the server's parser dropped all that it wrote.",
        "If this is frequent, update the server, start a new conversation, or turn thinking off.",
    ),
    "announced-call": Cause(
        "The model announced its next step and stopped, or the server's parser dropped the call that followed.",
        "If this is frequent, update the server, or start a new conversation.",
    ),
    "swallowed-call": Cause(
        "The server's parser met a call, and could not read it.",
        "If this is frequent, update the server, or turn its tool-call parser off so that the markup can be lifted.",
    ),
    "possible-example": Cause(
        "The model wrote a whole call with no code fence around it, and went on in prose.",
        "Check whether the call was meant. To avoid the doubt, have the prompt ask for examples in code fences.",
    ),
    "made-up-result": Cause(
        "The model did not stop after its call, but made up the result and went on from there.",
        "Nothing: the calls after that were not run. If this is frequent, check the server's stop tokens and template.",
    ),
    "model-damage": Cause(
        "The model wrote its markup wrongly, so the server's parser did not take it for a call.",
        "If damage is frequent, start a new conversation, or try another provider or a less quantised model.",
    ),
    "partial-parse": Cause(
        "The server's parser took a call out of the markup, but not cleanly.",
        "Update the server, or tell the provider.",
    ),
    "misfit-arguments": Cause(
        "The model's arguments did not fit the tool's schema, and the server passed them on as they were.",
        "Nothing. If the server can constrain calls to their schemas, turning that on saves the repair.",
    ),
    "call-in-reasoning": Cause(
        "The model called a tool without ending its thought, and the server looks for calls only after that.",
        "Update the server, or turn thinking off.",
    ),
    "server-parser": Cause(
        "The markup is well formed, so the server has no parser for this model version.",
        "Update the server, or turn on its tool-call parser for this model.",
    ),
}

# Why a broken turn was not asked for again, or no longer, and what follows from that.
STOPPED = {
    "hung-up": "The client hung up, so upstream was asked no more. If you did not stop it, raise its timeout.",
    "shut-down": "The proxy was shut down before it had a better reply. Tell the agent to try again.",
    "deadline": "A later request passed dsml_deadline. Tell the agent to try again.",
    "busy": "Upstream was too busy for the later requests. Wait, and tell the agent to try again.",
    "failed": "A later request gave nothing that could be used. See why, and tell the agent to try again.",
    "used-up": "Every later reply was broken too. Tell the agent to try again, in other words.",
    "turned-off": "Tell the agent to try again. An option such as dsml_retries has turned our asking again off.",
    "conversation": "We did not ask again, as the server's conversation would keep both replies. Retry the turn.",
    "too-late": "We could not ask again: a call had gone out, the server had run a tool, or it had other choices.",
}
