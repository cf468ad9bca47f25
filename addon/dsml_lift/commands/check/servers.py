"""Tells a server by what its replies show, and says how its tool-call parser is set right."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from dsml_lift.commands.check.endpoint import Endpoint
from dsml_lift.commands.check.posting import Answer


class Server(NamedTuple):
    name: str
    cure: str
    # Searched for in the address, the headers and the body. Quotes that a model writes are escaped, and don't match.
    sign: str


class _Version(NamedTuple):
    name: str
    # Its block of calls opens with this tag.
    tag: str
    in_model_name: str
    vllm: str
    vllm_reasoning: str
    sglang: str


_VERSIONS = (
    _Version("V4.1", "<｜DSML｜ calls>", r"v4[._-]?1(?!\d)", "deepseek_v41", "deepseek_v41", "deepseekv41"),
    _Version("V4", "<｜DSML｜tool_calls>", "v4", "deepseek_v4", "deepseek_v4", "deepseekv4"),
    _Version("V3.2", "<｜DSML｜function_calls>", r"v3[._-]?2(?!\d)", "deepseek_v32", "deepseek_v3", "deepseekv32"),
    _Version("V3.1", "", r"v3[._-]?1(?!\d)", "deepseek_v31", "deepseek_v3", "deepseekv31"),
)
_HOSTED = "Only the provider can mend its parser. Send them the flows that -w FILE saves, or try another provider."
_OWN_SERVERS = (
    Server(
        "vLLM",
        "Update it, and start it with --enable-auto-tool-choice --tool-call-parser {vllm}. Add "
        "--tool-strict-level function, which constrains the markup, and --reasoning-parser {vllm_reasoning}.",
        r'"(?:prompt_logprobs|kv_transfer_params)":|--enable-auto-tool-choice',
    ),
    Server(
        "SGLang",
        "Update it, and start it with --tool-call-parser {sglang}. Set SGLANG_TOOL_STRICT_LEVEL=1 in its "
        "environment, which constrains the markup.",
        r'"matched_stop":',
    ),
    Server(
        "llama.cpp",
        "Update it, and start it with --jinja and without --skip-chat-parsing. It picks its parser by the chat "
        "template, so give it this model's own with --chat-template-file. If that parser keeps refusing calls with "
        "an error, turn it off with --skip-chat-parsing, and let dsml-lift read them.",
        r'^server: llama\.cpp|"predicted_per_token_ms":',
    ),
    Server(
        "Ollama",
        "Update it and pull the model again. It has no parser of its own for DSML (DeepSeek V3.2 and later): import "
        "such a model with no TEMPLATE, RENDERER or PARSER line, since each turns the GGUF's own template off, or "
        "serve it with llama.cpp. For any other model that you imported, copy those lines from what "
        "ollama show --modelfile prints for the library's model.",
        r'"system_fingerprint": ?"fp_ollama"|"prompt_eval_duration":|registry\.ollama\.ai|^port: 11434$',
    ),
)
_SERVERS = (
    Server(
        "OpenRouter",
        "It passes requests to many providers, and each reply names the one that served it. Leave that one out with "
        '"provider": {{"ignore": [...]}} in the request, or in the settings of your account.',
        r"^host: (?:\w+\.)?openrouter\.ai$",
    ),
    Server("DeepSeek's API", _HOSTED, r"^host: api\.deepseek\.com$"),
    *_OWN_SERVERS,
    # It may pass on the signs of the server behind it, whose cure is the one that counts.
    Server("LiteLLM", "It is a gateway, so check the server behind it in the same way.", "^x-litellm-"),
)
_LONGEST_SEARCHED = 2**14


def server_shown_by(answer: Answer, endpoint: Endpoint) -> Server | None:
    address = [f"host: {endpoint.host}", f"port: {urlsplit(endpoint.url).port}"]
    headers = [f"{name}: {value}" for name, value in answer.headers.items()]
    ends = (answer.body[:_LONGEST_SEARCHED], answer.body[-_LONGEST_SEARCHED:])
    shown = "\n".join([*address, *headers, *(end.decode(errors="replace") for end in ends)])
    return next((server for server in _SERVERS if re.search(server.sign, shown, re.MULTILINE)), None)


def cures_for(server: Server | None, model: str, markup: str) -> list[str]:
    """For a server that was not recognised, the cure for each that it may be."""
    version = _version_of(model, markup)
    parsers = {kind: _parser_name(version, kind) for kind in ("vllm", "vllm_reasoning", "sglang")}
    if server:
        return [f"{server.name}: {server.cure.format(**parsers)}"]
    cures = [f"If it is {each.name}: {each.cure.format(**parsers)}" for each in _OWN_SERVERS]
    return [*cures, f"If it is hosted: {_HOSTED}"]


def _version_of(model: str, markup: str) -> _Version | None:
    """The markup is the better witness, since a name may be an alias."""
    by_markup = [version for version in _VERSIONS if version.tag and version.tag in markup]
    by_name = [version for version in _VERSIONS if re.search(f"deepseek.*{version.in_model_name}", model, re.I)]
    return next(iter(by_markup + by_name), None)


def _parser_name(version: _Version | None, kind: str) -> str:
    if version:
        return str(getattr(version, kind))
    known = ", ".join(f"{getattr(each, kind)} for {each.name}" for each in _VERSIONS)
    return f"NAME, where NAME is this model's parser (for DeepSeek: {known})"
