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
# The faults after which a stream still ends in good order, each with its `finish_reason`.
ENDINGS = dict.fromkeys([None, "empty", "open", "short", "miscount"], "length")
ENDINGS |= {"mute": "stop", "early": "stop", "filter": "content_filter"}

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
parser.add_argument("--buffer-chunks", type=int, default=1, help="sends so many together")
parser.add_argument("--special-after", type=int, help="later tokens have no text")
parser.add_argument("--hidden", type=int, default=0, help="so many first tokens are never sent")
parser.add_argument("--filler", action="store_true", help="sends a line break at once")
parser.add_argument("--parts", action="store_true", help="content comes as a list")
parser.add_argument("--garbage-after", type=int, help="later requests with an opening get !!!!")
parser.add_argument("--stays-broken", action="store_true", help="and from then on, all do")
parser.add_argument("--context", type=int, default=1 << 30, help="longer prompts are cut")
parser.add_argument("--refuse", default="", help="a field, to which it answers with --status")
parser.add_argument("--status", type=int, default=422)
parser.add_argument("--json", default="{}", help="a tool's arguments, or a formatted answer")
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


def is_garbage(is_opened):
    has_begun = options.garbage_after is not None and state["opened"] > options.garbage_after
    return has_begun and (is_opened or options.stays_broken)


def due_ms(last, count):
    """When the chunk that ends with this token is sent."""
    group = options.buffer_chunks * options.per_chunk
    sent_with = count if options.buffer else min((last // group + 1) * group, count) - 1
    return options.ttft + options.tpot * sent_with


def in_pieces(body):
    """The deltas of a tool's call or of a formatted answer, if the request asks for one."""
    halves = [options.json[:3], options.json[3:]]
    if "tools" in body:
        functions = [body["tools"][0]["function"], *({"arguments": half} for half in halves)]
        return [([{"index": 0, "function": own}], "tool_calls") for own in functions]
    return [(half, "content") for half in halves] if "response_format" in body else []


async def complete(writer, body, prompt, fault):
    is_chat = "messages" in body
    count = body.get("max_tokens") or body.get("max_completion_tokens", 9)
    count = 2 if fault in ("short", "early") else count
    prompt_tokens = min(len(prompt.split()) + options.template, options.context)
    cached = prompt_tokens if prompt[:24] in seen else 0
    seen.add(prompt[:24])
    has_garbage = is_garbage("\n\n" in prompt and not body.get("logprobs"))
    pieces = in_pieces(body)

    def chunk(text, field="content", **more):
        if options.parts and field == "content":
            text = [{"type": "text", "text": text}]
        choice = {"delta": {field: text}} if is_chat else {"text": text}
        zeros = {"usage": {"completion_tokens": 0}} if options.dialect == "ollama" else {}
        kind = "chat.completion.chunk" if is_chat else "text_completion"
        return {"object": kind, "choices": [{"index": 0, **choice, **more}], **zeros}

    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n"
    writer.write(head + SERVER.encode() + b"\r\n")
    if is_chat and options.dialect != "ollama":
        send(writer, chunk("assistant", "role"))
    if options.filler:
        send(writer, chunk("\n"))
    for piece in pieces:
        send(writer, chunk(*piece))
    async with slots:
        begun = time.monotonic()
        streamed = 0 if fault in ("empty", "mute") or pieces else count
        for first in range(options.hidden, streamed, options.per_chunk):
            indexes = range(first, min(first + options.per_chunk, count))
            due = begun + due_ms(indexes[-1], count) / 1e3
            if due > time.monotonic():
                await asyncio.sleep(due - time.monotonic())
            is_loaded = options.turn_under_load and state["active"] > 1
            turn_at = first if is_loaded else options.turn_at
            steps = [step(prompt, index, index == turn_at) for index in indexes]
            if has_garbage:
                steps = [("!", 0.0, {"!": 0.0})] * len(steps)
            if options.special_after is not None and first >= options.special_after:
                steps = [("", 0.0, {"": 0.0})] * len(steps)
            field = "reasoning" if first < options.reasoning else "content"
            more = {"logprobs": logprobs(steps, is_chat)} if body.get("logprobs") else {}
            event = chunk("".join(token for token, _, _ in steps), field, **more)
            if body.get("stream_options", {}).get("continuous_usage_stats"):
                event["usage"] = {"completion_tokens": indexes[-1] + 1}
            send(writer, event)
            if fault and fault not in ENDINGS:
                await misbehave(writer, fault, chunk)
                break
    if fault in ENDINGS:
        last = chunk("", finish_reason="stop" if pieces else ENDINGS[fault])
        count += (options.emoji_at is not None) + 1000 * (fault == "miscount")
        usage = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": {"empty": 0, "mute": 1}.get(fault, count),
            "total_tokens": prompt_tokens + count,
            "completion_tokens_details": {"reasoning_tokens": options.hidden},
        }
        if options.dialect != "ollama":
            usage["prompt_tokens_details"] = {"cached_tokens": cached}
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
    if options.refuse in body:
        return reply(writer, options.status, {"detail": f"Unsupported field: '{options.refuse}'"})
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
