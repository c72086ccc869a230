#!/usr/bin/env python3
"""Hold benchmark clients against a server that knows the true timings.

    timing.py tokometer=target/release/tokometer [vllm-bench=PATH aiperf=PATH guidellm=PATH]

Each client gets one core and the server gets another. The floor client always runs too. To set two builds of one
client side by side, label them, as in tokometer@old=PATH tokometer@new=PATH.
Errors are reported TTFT minus true TTFT. CPU is the whole process tree's, start-up included.
"""

import argparse
import ctypes
import json
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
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

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


# Each client is a generator: it yields its command, then its (mean, p50, p99) TTFT in ms.
def floor(j: Job) -> Steps:
    yield [j.binary, j.port, j.streams, j.requests, j.tokens, j.input_tokens]
    yield [float(x) for x in (j.out / "log").read_text().split()[1:4]]


def tokometer(j: Job) -> Steps:
    load = ["--rate", j.rate, "--arrival", "constant"] if j.rate else ["--concurrency", j.streams]
    yield [
        j.binary,
        "run",
        j.url,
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
    yield [j.binary, "run", j.url, *load, "--output-tokens", j.tokens, "--duration", "20s", "--out", j.out / "run"]
    stage = json.loads((j.out / "run/summary.json").read_text())["stages"][0]
    j.requests = stage["requests"]["ok"]
    yield stage["ttft_ms"]["mean"], stage["ttft_ms"]["p50"], stage["ttft_ms"]["p99"]


def vllm_bench(j: Job) -> Steps:
    load = ["--request-rate", j.rate, "--burstiness", "inf"] if j.rate else ["--max-concurrency", j.streams]
    yield [
        j.binary,
        "--backend",
        "openai-chat",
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


CLIENTS = {"floor": floor, "tokometer": tokometer, "vllm-bench": vllm_bench, "aiperf": aiperf, "guidellm": guidellm}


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


def measure(name: str, binary: str, work: Path, tokenizer: str, **load: int) -> dict[str, Any]:
    client_core, server_core = sorted(os.sched_getaffinity(0))[:2]
    server = subprocess.Popen(
        ["taskset", "-c", str(server_core), work / "server", str(TTFT_MS), str(ITL_MS)], stdout=subprocess.PIPE
    )
    assert server.stdout
    job = Job(binary, int(server.stdout.readline()), Path(tempfile.mkdtemp(dir=work)), tokenizer, **load)
    try:
        steps = tokometer_agents(job) if job.agents else CLIENTS[name.partition("@")[0]](job)
        cpu, peak_mb = execute(next(steps), job.out, client_core)
        mean, p50, p99 = next(steps)
        connection = HTTPConnection("127.0.0.1", job.port)
        connection.request("GET", "/truth")
        rows = sorted(json.load(connection.getresponse()))[-job.requests :]  # trial and warm-up come first
        if len(rows) < job.requests:
            raise ValueError(f"the server finished {len(rows)} of {job.requests} requests")
    except (OSError, KeyError, TypeError, ValueError) as error:
        return {"client": name, **load, "failed": f"{error!r}: {(job.out / 'log').read_text()[-400:]}"}
    finally:
        server.kill()
        server.wait()

    true_ttft = [(first - arrival) / 1e6 for arrival, first, _, _ in rows]
    chunks = sum(row[3] for row in rows)
    result: dict[str, Any] = {
        "client": name,
        **load,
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
    parser.add_argument("--runs", type=int, default=1, help="report the median of this many runs")
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="a hub name or an absolute path")
    args = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # so that orphaned workers' CPU time counts
    files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 65536)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))

    failed = False
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        for program in ("server", "floor"):
            subprocess.run(["cc", "-O2", "-o", work / program, HERE / f"{program}.c"], check=True)
        clients = {"floor": str(work / "floor")}
        clients |= {name: os.path.abspath(path) for name, path in (c.split("=", 1) for c in args.clients)}
        loads = [{"streams": n, "requests": 4 * n, "tokens": args.tokens} for n in args.streams]
        loads += [{"rate": r, "requests": 8 * r, "tokens": 16} for r in args.rates]
        loads += [{"agents": n, "requests": 0, "tokens": 100} for n in args.agents]
        for load in loads:
            for name, binary in clients.items():
                if (name == "floor" and "rate" in load) or ("agents" in load and not name.startswith("tokometer")):
                    continue
                load["input_tokens"] = args.input_tokens
                result = medians([measure(name, binary, work, args.tokenizer, **load) for _ in range(args.runs)])
                failed |= "failed" in result
                print(
                    json.dumps({k: round(v, 3) if isinstance(v, float) else v for k, v in result.items()}), flush=True
                )
    return failed


if __name__ == "__main__":
    sys.exit(main())
