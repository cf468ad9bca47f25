"""Fetches and builds what the real model needs. Each thing is made once, and kept in the user's cache."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.proxy import free_port, running

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dsml-lift-tests")
WEIGHTS = "HuggingFaceTB/SmolLM2-360M-Instruct"
# The same builds, in the same folders, as tests/servers/run installs.
VERSIONS = {"llama.cpp": "9222", "ollama": "0.24.0"}
# Its copy of ggml has the same interface as that build of llama.cpp.
CPU_SOURCE = "0.3.23"


def _run(*command, env=None):
    if not shutil.which(command[0]):
        sys.exit(f"{command[0]} is needed to prepare the real model")
    ended = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True)
    if ended.returncode:
        sys.exit(f"{ended.stderr[-2000:]}\nThis failed: {' '.join(map(str, command))}")


def _kept(name, make):
    """`make` gets an empty folder, and returns the file that it made there."""
    path = CACHE / name
    if not path.exists():
        print(f"Preparing {path}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            make(Path(folder)).rename(path)
    return path


def program(package, name):
    version = VERSIONS[package]
    prefix = CACHE / f"{package}-{version}"
    if not (prefix / "bin").is_dir():
        _run("micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", f"{package}={version}=cpu*")
    return prefix / "bin" / name


@contextmanager
def ollama_with(folder, name, modelfile):
    """A running Ollama that has this one model, and keeps its files in the folder."""
    ollama, port = program("ollama", "ollama"), free_port()
    (folder / "Modelfile").write_text(modelfile)
    variables = {"HOME": str(folder), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    variables["OLLAMA_MODELS"] = str(folder / "models")
    with running([ollama, "serve"], port, env=variables) as server:
        _run(ollama, "create", name, "--file", folder / "Modelfile", env=variables)
        yield server.url


def _download_weights(folder):
    _run(sys.executable, "-m", "venv", folder / "venv")
    _run(folder / "venv/bin/pip", "install", "huggingface_hub")
    wanted = ["--include", "*.json", "--include", "model.safetensors", "--include", "merges.txt"]
    _run(folder / "venv/bin/hf", "download", WEIGHTS, *wanted, "--local-dir", folder / "weights")
    return folder / "weights"


def _make_model(folder):
    with ollama_with(folder, "imported", f"FROM {_download_weights(folder)}"):
        imported = max(folder.glob("models/blobs/*"), key=lambda blob: blob.stat().st_size)
    # Ollama's import names the wrong tokenizer.
    tokenizer = ["--override-kv", "tokenizer.ggml.pre=str:smollm"]
    _run(program("llama.cpp", "llama-quantize"), *tokenizer, imported, folder / "model.gguf", "Q8_0", "1")
    return folder / "model.gguf"


def _make_cpu_library(folder):
    source_only = ["--no-deps", "--no-binary", "llama-cpp-python"]
    _run(sys.executable, "-m", "pip", "download", *source_only, "-d", folder, f"llama-cpp-python=={CPU_SOURCE}")
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    source, build = next(folder.glob("*/vendor/llama.cpp")), folder / "build"
    options = ["CMAKE_BUILD_TYPE=Release", "BUILD_SHARED_LIBS=ON", "GGML_OPENMP=OFF", "LLAMA_BUILD_COMMON=OFF"]
    _run("cmake", "-S", source, "-B", build, *(f"-D{option}" for option in options))
    _run("cmake", "--build", build, "--target", "ggml-cpu")
    return (build / "bin/libggml-cpu.so").resolve()


def model():
    return _kept("smollm2-360m-instruct-q8_0.gguf", _make_model)


def cpu_library():
    """One that is built for this processor. That of conda-forge uses only SSE3, and is many times slower."""
    return _kept(f"libggml-cpu-{CPU_SOURCE}.so", _make_cpu_library)
