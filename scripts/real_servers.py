"""Put a load on a real llama-server, Ollama and `transformers serve`, and hold their answers together.

pip install 'transformers[serving]' torch
python scripts/real_servers.py MODEL.gguf HUB_ID_OR_FOLDER

The two arguments are one chat model, and the three programs must be on the PATH. Each server is
started on loopback. The reports go to target/real-servers.
"""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from harness import ROOT, RUNNER

FOLDER = ROOT / "target/real-servers"
CITIES = ["Paris", "Lima", "Oslo", "Cairo", "Tokyo", "Quito"]
FORECAST = {
    "name": "forecast",
    "description": "Gives the weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}

SPEC = """
task = "generate"
run = {{ processes = 1, warmup = 0, timed = 8, schedule = "processes" }}
generate.concurrency = 2
inputs.chats = {{ prompts = "chats.jsonl", max_new_tokens = 12 }}
inputs.tools = {{ requests = "tools.jsonl", samples = 2 }}
accept = ["cached-prompts"]
parity = [
    {{ reference = "llama", candidate = "ollama" }},
    {{ reference = "llama", candidate = "transformers" }},
]

[models.llama]
backend = "openai"
command = ["llama-server", "-m", {gguf}, "--port", "${{PORT}}", "-np", "2", "-c", "2048", "--jinja"]

[models.ollama]
backend = "openai"
command = ["env", "OLLAMA_HOST=127.0.0.1:${{PORT}}", "ollama", "serve"]
inputs = ["chats"]   # it puts a template of its own in place of the file's, and that has no tools

[models.transformers]
backend = "openai"
command = [
    "transformers", "serve", {source}, "--dtype", "float32", "--host", "127.0.0.1", "--port", "${{PORT}}",
]
model = {source}
"""


def import_into_ollama(gguf: Path) -> None:
    # No request can turn off its default penalty.
    (FOLDER / "Modelfile").write_text(f"FROM {gguf}\nPARAMETER repeat_penalty 1\n")
    with socket.create_server(("127.0.0.1", 0)) as free:
        env = os.environ | {"OLLAMA_HOST": f"127.0.0.1:{free.getsockname()[1]}"}
    quiet = subprocess.DEVNULL
    with subprocess.Popen(["ollama", "serve"], env=env, stdout=quiet, stderr=quiet) as server:
        try:
            time.sleep(3)
            create = ["ollama", "create", "model", "-f", str(FOLDER / "Modelfile")]
            subprocess.run(create, env=env, stderr=quiet, check=True)
        finally:
            server.terminate()


def write_inputs() -> None:
    # Templates differ in their default system message.
    system = {"role": "system", "content": "Be brief."}
    chats = [[system, {"role": "user", "content": f"Describe {city}."}] for city in CITIES[:3]]
    lines = (json.dumps({"messages": chat}) + "\n" for chat in chats)
    (FOLDER / "chats.jsonl").write_text("".join(lines))
    bodies = [
        {
            "messages": [{"role": "user", "content": f"What is the weather in {city}?"}],
            "tools": [{"type": "function", "function": FORECAST}],
            "max_tokens": 32,
            "temperature": 0,
        }
        for city in CITIES
    ]
    (FOLDER / "tools.jsonl").write_text("".join(json.dumps(body) + "\n" for body in bodies))


def main() -> None:
    gguf, source = Path(sys.argv[1]).resolve(), sys.argv[2]
    FOLDER.mkdir(parents=True, exist_ok=True)
    os.environ |= {"OLLAMA_MODELS": str(FOLDER / "ollama"), "OLLAMA_NO_CLOUD": "1"}
    import_into_ollama(gguf)
    write_inputs()
    spec = FOLDER / "servers.toml"
    spec.write_text(SPEC.format(gguf=json.dumps(str(gguf)), source=json.dumps(source)))
    command = [str(RUNNER), str(spec), "--out", str(FOLDER), *sys.argv[3:]]
    sys.exit(subprocess.run(command, check=False).returncode)


if __name__ == "__main__":
    main()
