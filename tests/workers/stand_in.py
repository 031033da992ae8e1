"""A server of OpenAI's completions on loopback, whose timings, answers and faults are known.

Its tokens follow from a hash of the prompt. It exits by itself after ten minutes.
"""

import argparse
import asyncio
import json
import os
import ssl
import subprocess
import sys
import time
import zlib

WORDS = ["red", "green", "blue", "stone", "river", "cloud", "paper", "glass", "north", "south"]

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int, default=0)
parser.add_argument("--ttft", type=float, default=2, help="ms")
parser.add_argument("--tpot", type=float, default=0.2, help="ms")
parser.add_argument("--slots", type=int, default=10_000, help="further requests wait in a queue")
parser.add_argument("--per-chunk", type=int, default=1)
parser.add_argument("--dialect", choices=["llama", "vllm", "ollama", "bare"], default="vllm")
parser.add_argument("--reasoning", type=int, default=0, help="so many tokens come first")
parser.add_argument("--fault")
parser.add_argument("--every", type=int, default=1, help="which requests with an opening fail")
parser.add_argument("--key")
parser.add_argument("--redirect")
parser.add_argument("--weights", default="a")
parser.add_argument("--template", type=int, default=0, help="further tokens of the prompt")
parser.add_argument("--shift", type=float, default=0, help="taken from each log-probability")
parser.add_argument("--gap", type=float, default=1.5, help="between the two best tokens")
parser.add_argument("--turn-at", type=int, help="the step at which it takes the second best")
parser.add_argument("--prefix-tie", action="store_true", help="a token's own start is near it")
parser.add_argument("--emoji-at", type=int, help="the step whose text has an emoji's two tokens")
parser.add_argument("--buffer", action="store_true", help="sends each answer when it is whole")
parser.add_argument("--turn-under-load", action="store_true")
parser.add_argument("--loading", type=float, default=0, help="seconds of 503")
parser.add_argument("--child-mib", type=int, default=0)
parser.add_argument("--tls", nargs=2, metavar=("CERTIFICATE", "KEY"))
parser.add_argument("--log", help="gets a line of JSON for each completion")
options = parser.parse_args()
SERVER = "Server: llama.cpp\r\n" if options.dialect == "llama" else ""
started = time.monotonic()
state = {"active": 0, "opened": 0}
seen = set()


def step(prompt, index, turns):
    draw = zlib.crc32(f"{options.weights} {index} {prompt}".encode())
    best, second = (f" {WORDS[(draw + rank) % len(WORDS)]}" for rank in range(2))
    if turns:
        best, second = second, best
    logprob = -(draw % 97) / 100 - options.shift
    if index == options.emoji_at:
        best = "\N{GRINNING FACE}"
    near = {best[:-1]: logprob - 0.01} if options.prefix_tie else {}
    return best, logprob, {best: logprob, second: logprob - options.gap, **near}


def logprobs(steps, is_chat):
    if options.dialect == "vllm" and not is_chat:
        tokens, values, tops = zip(*steps, strict=True)
        return {"tokens": tokens, "token_logprobs": values, "top_logprobs": tops}
    return {
        "content": [
            {
                "token": token,
                "logprob": logprob,
                "top_logprobs": [{"token": text, "logprob": value} for text, value in top.items()],
            }
            for token, logprob, top in steps
        ]
    }


def reply(writer, status, body, headers=""):
    body = json.dumps(body).encode()
    head = f"HTTP/1.1 {status} X\r\nContent-Type: application/json\r\n{SERVER}{headers}"
    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)


def send(writer, data):
    event = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
    writer.write(b"%x\r\n%s\r\n" % (len(event), event))


def write_log(**line):
    if options.log:
        with open(options.log, "a") as log:
            log.write(json.dumps({**line, "pid": os.getpid(), "at": time.monotonic()}) + "\n")


async def misbehave(writer, fault, chunk):
    if fault == "error":
        send(writer, {"error": {"message": "out of memory"}})
    elif fault == "abort":
        send(writer, chunk("", finish_reason="abort"))
    elif fault == "garbage":
        send(writer, "<html>")
    elif fault == "cut":
        raise ConnectionResetError
    elif fault == "die":
        os._exit(9)
    elif fault == "stall":
        await asyncio.sleep(600)
    while fault in ("endless", "pings"):
        send(writer, chunk(" more" if fault == "endless" else ""))
        await writer.drain()
        await asyncio.sleep(0 if fault == "endless" else 0.05)


async def complete(writer, body, prompt, fault):
    is_chat = "messages" in body
    count = body.get("max_tokens") or body["max_completion_tokens"]
    prompt_tokens = len(prompt.split()) + options.template
    cached = prompt_tokens if prompt[:24] in seen else 0
    seen.add(prompt[:24])

    def chunk(text, field="content", **more):
        choice = {"delta": {field: text}} if is_chat else {"text": text}
        zeros = {"usage": {"completion_tokens": 0}} if options.dialect == "ollama" else {}
        kind = "chat.completion.chunk" if is_chat else "text_completion"
        return {"object": kind, "choices": [{"index": 0, **choice, **more}], **zeros}

    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n"
    writer.write(head + SERVER.encode() + b"\r\n")
    if is_chat and options.dialect != "ollama":
        send(writer, chunk("assistant", "role"))
    async with slots:
        begun = time.monotonic()
        for first in range(0, 0 if fault in ("empty", "mute") else count, options.per_chunk):
            indexes = range(first, min(first + options.per_chunk, count))
            due = begun + (options.ttft + options.tpot * indexes[-1] * (first > 0)) / 1e3
            if options.buffer:
                due = begun + (options.ttft + options.tpot * count) / 1e3
            if due > time.monotonic():
                await asyncio.sleep(due - time.monotonic())
            is_loaded = options.turn_under_load and state["active"] > 1
            turn_at = first if is_loaded else options.turn_at
            steps = [step(prompt, index, index == turn_at) for index in indexes]
            field = "reasoning" if first < options.reasoning else "content"
            more = {"logprobs": logprobs(steps, is_chat)} if body.get("logprobs") else {}
            send(writer, chunk("".join(token for token, _, _ in steps), field, **more))
            if fault and fault != "open":
                await misbehave(writer, fault, chunk)
                break
    if fault in (None, "empty", "mute", "open"):
        last = chunk("", finish_reason="stop" if fault == "mute" else "length")
        count += options.emoji_at is not None
        usage = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": 0 if fault == "empty" else count,
            "total_tokens": prompt_tokens + count,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        send(writer, {**last, "usage": usage} if options.dialect == "llama" else last)
        if options.dialect in ("vllm", "ollama"):
            send(writer, {**last, "choices": [], "usage": usage})
    send(writer, "[DONE]")
    if fault == "open":
        await asyncio.sleep(600)
    writer.write(b"0\r\n\r\n")
    if options.dialect == "llama":
        # llama-server hangs up unannounced, and the next request may already be on its way.
        await asyncio.sleep(0.05)
        writer.close()


async def answer(writer, path, headers, body):
    if time.monotonic() < started + options.loading:
        return reply(writer, 503, {"error": {"message": "Loading model"}})
    if options.redirect:
        return reply(writer, 307, {}, f"Location: {options.redirect}{path}\r\n")
    if options.key and headers.get("authorization") != f"Bearer {options.key}":
        return reply(writer, 401, {"error": f"bad key {headers.get('authorization')}"})
    if not body:
        return reply(writer, 200, {"data": [{"id": "toy"}]})
    if body["model"] != "toy":
        return reply(writer, 404, {"error": {"message": f"no model {body['model']}"}})
    if body.get("logprobs") and options.dialect == "bare":
        return reply(writer, 400, {"error": {"message": "logprobs are not supported"}})
    prompt = body.get("prompt") or str(body["messages"][0]["content"])
    is_opened = "\n\n" in prompt and not body.get("logprobs")
    state["opened"] += is_opened
    fault = options.fault if is_opened and state["opened"] % options.every == 0 else None
    if fault and fault.isdigit():
        return reply(writer, fault, {"error": {"message": "slow down"}})
    state["active"] += 1
    write_log(prompt=prompt, body=body, active=state["active"])
    try:
        await complete(writer, body, prompt, fault)
    finally:
        state["active"] -= 1


async def serve_connection(reader, writer):
    try:
        while True:
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = {name.lower(): value for name, value in (one.split(": ", 1) for one in lines)}
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            await answer(writer, first.split()[1], headers, json.loads(body or "{}"))
            await writer.drain()
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main():
    global slots
    slots = asyncio.Semaphore(options.slots)
    context = None
    if options.tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*options.tls)
    server = await asyncio.start_server(
        serve_connection, "127.0.0.1", options.port, ssl=context, backlog=1024
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.sleep(600)


if options.child_mib:
    code = f"import time; held = b'x' * ({options.child_mib} << 20); print(); time.sleep(600)"
    subprocess.Popen([sys.executable, "-uc", code], stdout=subprocess.PIPE).stdout.readline()
asyncio.run(main())
