#!/usr/bin/env python3
"""Hold benchmark clients against a server that knows the true timings.

    timing.py tokometer=target/release/tokometer [vllm-rs=PATH aiperf=PATH guidellm=PATH]

Each client gets one core and the server gets another. The floor client always runs too. To set two builds of one
client side by side, label them, as in tokometer@old=PATH tokometer@new=PATH.
Errors are reported TTFT minus true TTFT. CPU is the whole process tree's, start-up included.
"""

import argparse
import ctypes
import itertools
import json
import os
import resource
import signal
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from typing import Any

SOURCES = Path(__file__).resolve().parent / "referee"
TTFT_MS, ITL_MS = 200, 20
CLIENT_TIMEOUT_S = 400
PR_SET_CHILD_SUBREAPER = 36

Steps = Iterator[Sequence[Any]]


@dataclass
class Job:
    binary: str
    port: int
    out: Path
    tokenizer: str
    requests: int
    tokens: int
    input_tokens: int
    streams: int | None = None
    rate: int | None = None
    agents: int | None = None
    # The newest protocol that the server offers over TLS, or None for plain HTTP/1.1.
    tls: str | None = None

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"

    @property
    def insecure(self) -> list[str]:
        return ["--insecure"] if self.tls else []


# Each client is a generator: it yields its command, then its (mean, p50, p99) TTFT in ms.
def floor(j: Job) -> Steps:
    yield [j.binary, j.port, j.streams, j.requests, j.tokens, j.input_tokens, *(["tls"] if j.tls else [])]
    yield [float(x) for x in (j.out / "log").read_text().split()[1:4]]


def tokometer(j: Job) -> Steps:
    load = ["--rate", j.rate, "--arrival", "constant"] if j.rate else ["--concurrency", j.streams]
    yield [
        j.binary,
        "run",
        j.url,
        *j.insecure,
        *load,
        "--requests",
        j.requests,
        "--input-tokens",
        j.input_tokens,
        "--output-tokens",
        j.tokens,
        "--tokenizer",
        j.tokenizer,
        "--out",
        j.out / "run",
    ]
    ttft = json.loads((j.out / "run/summary.json").read_text())["stages"][0]["ttft_ms"]
    yield ttft["mean"], ttft["p50"], ttft["p99"]


def tokometer_agents(j: Job) -> Steps:
    """With replies of 100 tokens and these pauses, a session takes a step about every 3.3 s."""
    load = ["--preset", "coding-agent", "--concurrency", j.agents, "--mid-session", "--max-pause", "2s"]
    load += ["--output-tokens", j.tokens, "--duration", "20s"]
    yield [j.binary, "run", j.url, *j.insecure, *load, "--out", j.out / "run"]
    stage = json.loads((j.out / "run/summary.json").read_text())["stages"][0]
    j.requests = stage["requests"]["ok"]
    yield stage["ttft_ms"]["mean"], stage["ttft_ms"]["p50"], stage["ttft_ms"]["p99"]


def vllm_rs(j: Job) -> Steps:
    load = ["--request-rate", j.rate, "--burstiness", "inf"] if j.rate else ["--max-concurrency", j.streams]
    yield [
        j.binary,
        "bench",
        "serve",
        *j.insecure,
        "--backend",
        "openai-chat",
        "--endpoint",
        "/v1/chat/completions",
        "--base-url",
        j.url,
        "--model",
        "referee",
        *load,
        "--tokenizer",
        j.tokenizer,
        "--num-prompts",
        j.requests,
        "--random-input-len",
        j.input_tokens,
        "--random-output-len",
        j.tokens,
        "--disable-tqdm",
        "--save-result",
        "--result-filename",
        "r.json",
    ]
    r = json.loads((j.out / "r.json").read_text())
    yield r["mean_ttft_ms"], r["median_ttft_ms"], r["p99_ttft_ms"]


def aiperf(j: Job) -> Steps:
    load = ["--request-rate", j.rate, "--arrival-pattern", "constant"] if j.rate else ["--concurrency", j.streams]
    yield [
        j.binary,
        "profile",
        "--url",
        j.url,
        "--model",
        "referee",
        "--endpoint-type",
        "chat",
        "--streaming",
        *load,
        "--tokenizer",
        j.tokenizer,
        "--request-count",
        j.requests,
        "--isl",
        j.input_tokens,
        "--osl",
        j.tokens,
        "--use-server-token-count",
        "--no-server-metrics",
        "--no-gpu-telemetry",
        "--ui",
        "none",
        "--artifact-dir",
        j.out,
    ]
    ttft = json.loads((j.out / "profile_export_aiperf.json").read_text())["time_to_first_token"]
    yield ttft["avg"], ttft["p50"], ttft["p99"]


def guidellm(j: Job) -> Steps:
    load = f"kind=constant,rate={j.rate}" if j.rate else f"kind=concurrent,streams={j.streams}"
    yield [
        j.binary,
        "run",
        "--backend",
        f"kind=openai_http,target={j.url},model=referee",
        "--profile",
        load,
        "--constraint",
        f"kind=max_requests,count={j.requests}",
        "--disable-console",
        "--tokenizer",
        f"kind=hf_auto,model={j.tokenizer}",
        "--output",
        f"kind=json,path={j.out}/r.json",
        "--data",
        f"kind=synthetic_text,prompt_tokens={j.input_tokens},output_tokens={j.tokens}",
    ]
    report = json.loads((j.out / "r.json").read_text())
    ttft = report["benchmarks"][0]["metrics"]["time_to_first_token_ms"]["successful"]
    yield ttft["mean"], ttft["median"], ttft["percentiles"]["p99"]


CLIENTS = {"floor": floor, "tokometer": tokometer, "vllm-rs": vllm_rs, "aiperf": aiperf, "guidellm": guidellm}


def percentile(values: list[float], p: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[p - 1]


def execute(command: Sequence[Any], out: Path, core: int) -> tuple[float, float]:
    """Run a client on one core. Return its CPU seconds and its largest process's peak MB."""
    peak = out / "peak"
    with open(out / "log", "w") as log:
        process = subprocess.Popen(
            ["taskset", "-c", str(core), "/usr/bin/time", "-qf", "%M", "-o", peak, *map(str, command)],
            cwd=out,
            stdout=log,
            stderr=log,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
    deadline = threading.Timer(CLIENT_TIMEOUT_S, os.killpg, (process.pid, signal.SIGKILL))
    deadline.start()
    cpu = 0.0
    try:
        while True:
            usage = os.wait4(-process.pid, 0)[2]
            cpu += usage.ru_utime + usage.ru_stime
    except ChildProcessError:
        return cpu, int(peak.read_text()) / 1024
    finally:
        deadline.cancel()


def build(work: Path) -> None:
    """Compile the server and the floor client, and make the server's certificate."""
    for program, parts in {"server": ["server", "wire", "http2"], "floor": ["floor"]}.items():
        sources = [SOURCES / f"{part}.c" for part in parts]
        subprocess.run(["cc", "-O2", "-o", work / program, *sources, "-lssl", "-lcrypto", "-lnghttp2"], check=True)
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout key -out cert"
    subprocess.run(["openssl", *request.split()], cwd=work, check=True, capture_output=True)


def truth(job: Job) -> list[list[int]]:
    """The server's rows for the measured requests, in order of arrival."""
    unverified = ssl.create_default_context()
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    address = f"127.0.0.1:{job.port}"
    connection = HTTPSConnection(address, context=unverified) if job.tls else HTTPConnection(address)
    connection.request("GET", "/truth")
    rows = sorted(json.load(connection.getresponse()))[-job.requests :]  # Preflight and warm-up come first.
    if len(rows) < job.requests:
        raise ValueError(f"the server finished {len(rows)} of {job.requests} requests")
    return rows


def measure(name: str, binary: str, work: Path, tokenizer: str, **load: Any) -> dict[str, Any]:
    client_core, server_core = sorted(os.sched_getaffinity(0))[:2]
    serve = ["./server", str(TTFT_MS), str(ITL_MS), *(["cert", "key", load["tls"]] if "tls" in load else [])]
    server = subprocess.Popen(["taskset", "-c", str(server_core), *serve], cwd=work, stdout=subprocess.PIPE)
    assert server.stdout
    job = Job(binary, int(server.stdout.readline()), Path(tempfile.mkdtemp(dir=work)), tokenizer, **load)
    try:
        steps = tokometer_agents(job) if job.agents else CLIENTS[name.partition("@")[0]](job)
        cpu, peak_mb = execute(next(steps), job.out, client_core)
        mean, p50, p99 = next(steps)
        rows = truth(job)
    except (OSError, KeyError, TypeError, ValueError) as error:
        return {"client": name, **load, "failed": f"{error!r}: {(job.out / 'log').read_text()[-400:]}"}
    finally:
        server.kill()
        server.wait()

    true_ttft = [(first - arrival) / 1e6 for arrival, first, *_ in rows]
    chunks = sum(row[3] for row in rows)
    result: dict[str, Any] = {
        "client": name,
        **load,
        "http_version": rows[-1][4],
        "ttft_error_mean_ms": mean - statistics.fmean(true_ttft),
        "ttft_error_p50_ms": p50 - percentile(true_ttft, 50),
        "ttft_error_p99_ms": p99 - percentile(true_ttft, 99),
        "chunks_per_s": chunks / ((max(row[2] for row in rows) - rows[0][0]) / 1e9),
        "cpu_us_per_chunk": cpu * 1e6 / chunks,
        "peak_mb": peak_mb,
    }
    if name.startswith("tokometer"):
        warnings = json.loads((job.out / "run/summary.json").read_text())["stages"][0]["warnings"]
        result["client_overloaded"] = any(warning["code"] == "client_overloaded" for warning in warnings)
    if job.agents:
        result |= {"requests": job.requests, "steps_per_s": (len(rows) - 1) / ((rows[-1][0] - rows[0][0]) / 1e9)}
    if job.rate:
        offsets = [(row[0] - rows[0][0]) / 1e6 - i * 1000 / job.rate for i, row in enumerate(rows)]
        centre = statistics.median(offsets)
        jitter = [abs(offset - centre) for offset in offsets]
        result |= {"send_jitter_p50_ms": percentile(jitter, 50), "send_jitter_p99_ms": percentile(jitter, 99)}
    return result


def can_send(name: str, load: dict[str, Any]) -> bool:
    return name.startswith("tokometer") if "agents" in load else name != "floor" or "rate" not in load


def medians(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """The median of each figure, or the first run that failed."""
    failed = [run for run in runs if "failed" in run]
    return failed[0] if failed else {key: statistics.median_low(run[key] for run in runs) for key in runs[0]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clients", nargs="*", metavar="NAME=PATH")
    parser.add_argument("--streams", type=int, nargs="*", default=[10, 100, 1000])
    parser.add_argument("--rates", type=int, nargs="*", default=[300])
    parser.add_argument("--tokens", type=int, default=128, help="output tokens a request in the stream tests")
    parser.add_argument("--input-tokens", type=int, default=128, help="prompt tokens a request")
    parser.add_argument("--agents", type=int, nargs="*", default=[], help="sessions of the coding-agent preset")
    parser.add_argument("--tls", nargs="*", default=[], choices=["http/1.1", "h2"], help="in place of plain HTTP")
    parser.add_argument("--runs", type=int, default=1, help="report the median of this many runs")
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="a hub name or an absolute path")
    args = parser.parse_args()
    paths = {name: os.path.abspath(path) for name, _, path in (client.partition("=") for client in args.clients)}
    for name in paths:
        if name.partition("@")[0] not in CLIENTS:
            parser.error(f"{name} is no client; choose from {', '.join(CLIENTS)}, with a label after @ if you like")
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # so that orphaned workers' CPU time counts
    files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 65536)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))

    failed = False
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        build(work)
        clients = {"floor": str(work / "floor"), **paths}
        loads: list[dict[str, Any]] = [{"streams": n, "requests": 4 * n, "tokens": args.tokens} for n in args.streams]
        loads += [{"rate": r, "requests": 8 * r, "tokens": 16} for r in args.rates]
        loads += [{"agents": n, "requests": 0, "tokens": 100} for n in args.agents]
        if args.tls:
            loads = [{**load, "tls": protocol} for load in loads for protocol in args.tls]
        for load in loads:
            load["input_tokens"] = args.input_tokens
            runs: dict[str, list[dict[str, Any]]] = {name: [] for name in clients if can_send(name, load)}
            # The clients take turns, so that a drift of the machine's speed touches them alike.
            for _, name in itertools.product(range(args.runs), runs):
                runs[name].append(measure(name, clients[name], work, args.tokenizer, **load))
            for result in map(medians, runs.values()):
                failed |= "failed" in result
                rounded = {key: round(value, 3) if isinstance(value, float) else value for key, value in result.items()}
                print(json.dumps(rounded), flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
