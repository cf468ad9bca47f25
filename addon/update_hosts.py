"""Adds to the list of hosts that `dsml-lift run` intercepts, from the catalogue of models.dev.

python addon/update_hosts.py [URL_OR_FILE]
"""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

CATALOGUE = "https://models.dev/api.json"
HOSTS_FILE = Path(__file__).parent / "dsml_lift" / "commands" / "run" / "model_hosts.txt"
_HEAD = """\
# Providers of DeepSeek's models, from the catalogue of models.dev (MIT licence, copyright models.dev).
# Each stands for its subdomains too, and * for a region or account. Written by addon/update_hosts.py.
"""
# The catalogue has no address for these providers, because it is built into their SDKs.
_SDK_HOSTS = {
    "aihubmix": ["aihubmix.com"],
    "amazon-bedrock": ["bedrock-mantle.*.api.aws", "bedrock-runtime.*.amazonaws.com"],
    "azure": ["openai.azure.com", "services.ai.azure.com"],
    "azure-cognitive-services": ["cognitiveservices.azure.com"],
    "cloudflare-ai-gateway": ["gateway.ai.cloudflare.com"],
    "deepinfra": ["api.deepinfra.com"],
    "google-vertex": ["aiplatform.googleapis.com", "*-aiplatform.googleapis.com"],
    "merge-gateway": ["api-gateway.merge.dev"],
    "togetherai": ["api.together.ai", "api.together.xyz"],
    "venice": ["api.venice.ai"],
    "vercel": ["ai-gateway.vercel.sh"],
}
# These serve the models too, but the catalogue lacks them.
_UNLISTED_HOSTS = [
    "inference-api.nousresearch.com",
    "token-plan.maas.qianwenaiapi.com",
    "token-plan.maas.qwencloudapi.com",
]
# These write no DSML. Hosts that serve nothing newer, such as a cloud's general API, are better left alone.
_OLDER_MODELS = re.compile(r"r1|distill|coder|math|ocr|prover|vl")
_PUBLIC_NAME = re.compile(r"[\w.*-]*[\w-]\.[a-z]{2,}")


def hosts_by_provider(catalogue: dict[str, Any]) -> Iterator[tuple[str, set[str]]]:
    for name, provider in catalogue.items():
        models = [model for model in provider["models"].values() if _may_leak(model)]
        if models:
            urls = [model.get("provider", {}).get("api") or provider.get("api") for model in models]
            hosts = {urlsplit(re.sub(r"\$\{\w+\}", "*", url)).hostname or "" for url in urls if url}
            public = {host.removeprefix("*.") for host in hosts if _PUBLIC_NAME.fullmatch(host)}
            yield name, public.union(_SDK_HOSTS.get(name, []))


def _may_leak(model: dict[str, Any]) -> bool:
    words = " ".join(model.get(key, "") for key in ("id", "name", "family")).lower()
    return "deepseek" in words and not _OLDER_MODELS.search(words)


def _read(source: str) -> bytes:
    if "://" not in source:
        return Path(source).read_bytes()
    with urlopen(Request(source, headers={"User-Agent": "dsml-lift"}), timeout=60) as response:
        return bytes(response.read())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("source", nargs="?", default=CATALOGUE, help=f"a URL or file; default {CATALOGUE}")
    parser.add_argument("--output", type=Path, default=HOSTS_FILE)
    options = parser.parse_args()
    try:
        providers = dict(hosts_by_provider(json.loads(_read(options.source))))
    except (OSError, ValueError, LookupError, AttributeError, TypeError) as error:
        sys.exit(f"{options.source} can't be read as the api.json of models.dev: {error!r}")
    if not providers:
        sys.exit(f"{options.source} lists no provider of DeepSeek's models")
    # A host that has left the catalogue stays, since an installed agent may still use it.
    listed = options.output.read_text("utf-8").splitlines() if options.output.exists() else []
    hosts = sorted({line for line in listed if not line.startswith("#")}.union(_UNLISTED_HOSTS, *providers.values()))
    options.output.write_text(_HEAD + "".join(f"{host}\n" for host in hosts))
    print(f"{len(hosts)} hosts, for {sum(map(bool, providers.values()))} of the catalogue's {len(providers)} providers")
    for name in (name for name, found in providers.items() if not found):
        print(f"{name} has no public host in the catalogue. If it has one, add it to _SDK_HOSTS", file=sys.stderr)


if __name__ == "__main__":
    main()
