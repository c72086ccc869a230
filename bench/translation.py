#!/usr/bin/env python3
"""Runs other tools' command lines, and then their translations, against one server that logs what it gets.

    translation.py target/release/tokometer MODEL_FOLDER [NAME ...] --path FOLDER:FOLDER

It needs aiohttp and tokenizers. `--path` has the folders of the programs: `vllm`, a `python3` with SGLang, `aiperf`,
`guidellm`, and `guidellm-0.6` for that version. The commands are those of the tools' own documents, with this
server's address and model, made-up datasets, and fewer requests where they had over 500. It prints a line of JSON for
each, and exits with 1 if a pair disagrees.
"""

import argparse
import asyncio
import contextlib
import json
import math
import os
import random
import shlex
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiohttp import web
from tokenizers import Tokenizer

VLLM = "vllm bench serve --port {port} --model {model}"
SGLANG = "python3 -m sglang.benchmark.serving --host 127.0.0.1 --port {port} --model {model}"
AIPERF = "aiperf profile --model {model} --endpoint-type chat --streaming --url 127.0.0.1:{port}"
# Each command, with the seconds for which the server holds a request, so that a limit on them is reached.
COMMANDS = {
    "vllm-chat": (
        f"{VLLM} --backend openai-chat --endpoint /v1/chat/completions --dataset-name random --num-prompts 10",
        1,
    ),
    "vllm-closed": (
        f"{VLLM} --backend vllm --dataset-name random --random-input-len 1024 --random-output-len 128 "
        "--num-prompts 400 --max-concurrency 200",
        3,
    ),
    "vllm-prefixes": (
        f"{VLLM} --backend openai --dataset-name prefix_repetition --num-prompts 100 "
        "--prefix-repetition-prefix-len 512 --prefix-repetition-suffix-len 128 --prefix-repetition-num-prefixes 5 "
        "--prefix-repetition-output-len 128",
        2,
    ),
    "vllm-custom": (
        f"{VLLM} --save-result --save-detailed --backend vllm --endpoint /v1/completions --dataset-name custom "
        "--dataset-path prompts.jsonl --skip-chat-template --num-prompts 80 --max-concurrency 1 --temperature=0.3 "
        "--top-p=0.75 --result-dir ./log/",
        0.02,
    ),
    "sglang-rate": (
        f"{SGLANG} --backend sglang --dataset-name random --dataset-path sharegpt.json --random-input-len 1024 "
        "--random-output-len 1024 --random-range-ratio 0.5 --num-prompts 500 --request-rate 100 "
        "--max-concurrency 512 --output-file sglang_random.jsonl --output-details",
        0.1,
    ),
    "sglang-sharegpt": (
        f"{SGLANG} --backend vllm --dataset-name sharegpt --dataset-path sharegpt.json --num-prompts 200 "
        "--sharegpt-output-len 256",
        2,
    ),
    "sglang-prefixes": (
        f"{SGLANG} --backend sglang --dataset-name generated-shared-prefix --gsp-num-groups 8 "
        "--gsp-prompts-per-group 16 --gsp-system-prompt-len 2048 --gsp-question-len 128 --gsp-output-len 256",
        3,
    ),
    "aiperf-closed": (f"{AIPERF} --concurrency 5 --request-count 10", 0.5),
    "aiperf-extras": (
        f"{AIPERF} --synthetic-input-tokens-mean 100 --synthetic-input-tokens-stddev 0 --output-tokens-mean 200 "
        "--output-tokens-stddev 0 --extra-inputs min_tokens:200 --extra-inputs ignore_eos:true --concurrency 4 "
        "--request-count 64 --warmup-request-count 1",
        0.2,
    ),
    "aiperf-timed": (
        f"{AIPERF} --benchmark-duration 30.0 --benchmark-grace-period 15.0 --synthetic-input-tokens-mean 200 "
        "--synthetic-input-tokens-stddev 50 --output-tokens-mean 100 --output-tokens-stddev 20 --concurrency 5 "
        "--warmup-request-count 3 --random-seed 33333",
        1.3,
    ),
    "guidellm": (
        "guidellm run --backend kind=openai_http,target=http://127.0.0.1:{port} --profile kind=constant,rate=10 "
        "--constraint kind=max_duration,seconds=20 --data kind=synthetic_text,prompt_tokens=128,output_tokens=256",
        0.05,
    ),
    "guidellm-0.6": (
        "guidellm-0.6 benchmark --target http://127.0.0.1:{port} --profile constant --rate 10 --max-seconds 20 "
        "--data prompt_tokens=128,output_tokens=256",
        0.05,
    ),
}
# Two prompts share a prefix if they start with this many equal characters.
PREFIX_CHARS = 400
TOLERANCE = 0.05


@dataclass
class Logged:
    at: float
    in_flight: int
    route: str
    opening: str
    input_tokens: int
    output_tokens: int | None
    streams: bool
    ignores_eos: bool


class LoggingServer:
    def __init__(self, model: str) -> None:
        self.model, self.tokenizer = model, Tokenizer.from_file(f"{model}/tokenizer.json")
        self.log: list[Logged] = []
        self.in_flight, self.hold_s = 0, 0.0

    async def describe(self, request: web.Request) -> web.Response:
        pages = {"/v1/models": {"data": [{"id": self.model}]}, "/health": {}}
        return web.json_response(pages.get(request.path, {}), status=200 if request.path in pages else 404)

    async def generate(self, request: web.Request) -> web.StreamResponse:
        at, body = time.monotonic(), await request.json()
        settings, text = body.get("sampling_params", body), prompt_of(body)
        tokens = len(self.tokenizer.encode(text).ids)
        cap = settings.get("max_completion_tokens") or settings.get("max_tokens") or settings.get("max_new_tokens")
        is_preflight = "-trial-" in request.headers.get("x-request-id", "")
        self.in_flight += 1
        if not is_preflight:
            flags = bool(body.get("stream")), bool(settings.get("ignore_eos"))
            self.log.append(Logged(at, self.in_flight, request.path, text[:PREFIX_CHARS], tokens, cap, *flags))
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        try:
            await response.prepare(request)
            for is_last in (False, True):
                await asyncio.sleep(0.005 if is_preflight else self.hold_s / 2)
                event = event_of(request.path, tokens, (cap or 2) if is_last else 1, is_last)
                await response.write(f"data: {json.dumps(event)}\n\n".encode())
        except ConnectionError:
            return response
        finally:
            self.in_flight -= 1
        with contextlib.suppress(ConnectionError):
            await response.write(b"data: [DONE]\n\n")
        return response


def prompt_of(body: dict[str, Any]) -> str:
    contents = [message["content"] for message in body.get("messages", [])] or [body.get("prompt") or body["text"]]
    return "".join(it if isinstance(it, str) else "".join(part["text"] for part in it) for it in contents)


def event_of(route: str, prompt: int, written: int, is_last: bool) -> dict[str, Any]:
    usage = {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written}
    if route == "/generate":
        ending = {"type": "length"} if is_last else None
        return {"text": " a b" if is_last else " a", "meta_info": {"id": "r", "finish_reason": ending, **usage}}
    choice = {"index": 0, "text": " a", "delta": {"content": " a"}, "finish_reason": "length" if is_last else None}
    kind = "chat.completion.chunk" if "chat" in route else "text_completion"
    return {"id": "r", "object": kind, "choices": [choice], **({"usage": usage} if is_last else {})}


def figures(log: list[Logged], is_open_loop: bool) -> dict[str, Any]:
    openings = [request.opening for request in log if len(request.opening) == PREFIX_CHARS]
    found: dict[str, Any] = {
        "requests": len(log),
        "kind": sorted({(it.route, it.streams, it.ignores_eos) for it in log}),
        "most_shared": max((openings.count(opening) for opening in set(openings)), default=1),
    }
    for side in ("input", "output"):
        lengths = [length for it in log if (length := getattr(it, f"{side}_tokens")) is not None]
        if lengths:
            found[side] = [round(statistics.mean(lengths), 1), round(statistics.pstdev(lengths), 1)]
    if is_open_loop:
        # The first request may be a warm-up, with a pause after it.
        found["rate"] = round((len(log) - 2) / (log[-1].at - log[1].at), 1)
    else:
        found["in_flight"] = max(it.in_flight for it in log)
    return found


def disagreements(theirs: dict[str, Any], ours: dict[str, Any], is_timed: bool) -> list[str]:
    """Drawn values may differ by three standard errors of their difference, beyond the tolerance."""
    chance = 3 * math.sqrt(2 / theirs["requests"])

    def agrees(key: str, a: Any, b: Any) -> bool:
        if key in ("input", "output"):
            return all(abs(x - y) <= TOLERANCE * a[0] + chance * a[1] for x, y in zip(a, b, strict=True))
        margin = {"rate": chance, "requests": TOLERANCE if is_timed else 0}.get(key)
        return bool(a == b if margin is None else abs(a - b) <= margin * a)

    return [key for key in theirs if key != "most_shared" and not agrees(key, theirs[key], ours[key])]


def write_datasets(folder: Path) -> None:
    draw, words = random.Random(0), ["river", "stone", "garden", "light", "window", "bread", "north", "music"]

    def text() -> str:
        return " ".join(draw.choices(words, k=draw.randint(20, 200)))

    Path(folder, "prompts.jsonl").write_text("".join(json.dumps({"prompt": text()}) + "\n" for _ in range(80)))
    chats = [{"conversations": [{"from": who, "value": text()} for who in ("human", "gpt")]} for _ in range(600)]
    Path(folder, "sharegpt.json").write_text(json.dumps(chats))


async def main(arguments: argparse.Namespace, folder: Path) -> int:
    server, app = LoggingServer(arguments.model), web.Application(client_max_size=1 << 26)
    routes = ["/v1/chat/completions", "/v1/completions", "/generate"]
    app.add_routes([web.get("/{any:.*}", server.describe), *(web.post(route, server.generate) for route in routes)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
    write_datasets(folder)
    path = f"{arguments.path}:{Path(arguments.binary).resolve().parent}:{os.environ['PATH']}"

    async def call(command: str) -> str:
        server.log = []
        environment = {**os.environ, "PATH": path, "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *shlex.split(command), cwd=folder, env=environment, stdout=pipe, stderr=pipe
        )
        stdout, stderr = await asyncio.wait_for(process.communicate(), 600)
        if process.returncode != 0:
            raise RuntimeError(f"{command}\n{stdout.decode()[-2000:]}\n{stderr.decode()[-2000:]}")
        return stdout.decode()

    all_agree = True
    for name in arguments.names or COMMANDS:
        template, server.hold_s = COMMANDS[name]
        command = template.format(port=runner.addresses[0][1], model=arguments.model)
        translation = await call(f"tokometer translate -- {command}")
        found = []
        for line in (command, translation):
            await call(line)
            found.append(figures(server.log, "--rate" in translation))
        differing = disagreements(found[0], found[1], "--duration" in translation)
        all_agree &= not differing
        print(json.dumps({"name": name, "differ": differing, "theirs": found[0], "ours": found[1]}), flush=True)
    await runner.cleanup()
    return 0 if all_agree else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("model", help="a folder with a tokenizer")
    parser.add_argument("names", nargs="*", help="the commands to run [default: all]")
    parser.add_argument("--path", default="")
    parser.add_argument("--keep", help="work in this folder, and leave the tools' results there")
    parsed = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(asyncio.run(main(parsed, Path(parsed.keep or scratch))))
