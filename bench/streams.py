#!/usr/bin/env python3
"""Holds many slow streams open at once, and measures the client's memory.

Needs Linux, pyarrow and a release build. Each stream takes an open file in the client and one in the simulator.
Where the hard limit on open files is below --streams, the streams are spread over several clients that run at
the same time, each with a simulator of its own, and their memory is added up.
Prints JSON, and exits with 1 on a miss.
"""

import argparse
import itertools
import json
import math
import resource
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet
from processes import Simulator, conclude, watch

MAX_MB = 300
# Left free in each process, for spare connections and result files.
RESERVED_FILES = 1000
TOKEN_GAP_S = 2
POLL_SECONDS = 1


@dataclass
class Client:
    """What one client did. `changes` has the simulator's time, and +1 or -1, for each stream's start and end."""

    whole: int
    peak_mb: float
    changes: list[tuple[int, int]]


def hold(binary: Path, streams: int, tokens: int) -> Client:
    """The streams start over half of a stream's life, so that all are open for the rest of it."""
    with tempfile.TemporaryDirectory() as folder:
        log, out = Path(folder, "truth.jsonl"), Path(folder, "run")
        with Simulator(binary, ["--instant", "--itl", f"{TOKEN_GAP_S}s", "--log", str(log)]) as simulator:
            load = f"--rate {2 * streams / (tokens * TOKEN_GAP_S)} --arrival constant --requests {streams}"
            flags = f"{load} --input-tokens 32 --output-tokens {tokens} --progress none".split()
            usage = watch([str(binary), "run", simulator.url, *flags, "--out", str(out)], POLL_SECONDS)
        prefix = json.loads((out / "run.json").read_text())["id"] + "-0-"
        lines = map(json.loads, log.read_text().splitlines())
        served = [it for it in lines if it["outcome"] == "ok" and (it["request_id"] or "").startswith(prefix)]
        rows = pyarrow.parquet.read_table(out / "requests.parquet", columns=["outcome", "chunks"]).to_pylist()
    changes = [(it["arrival_ns"], 1) for it in served] + [(it["last_token_ns"], -1) for it in served]
    return Client(rows.count({"outcome": "ok", "chunks": tokens}), usage.peak_rss_bytes / 1e6, changes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    parser.add_argument("--streams", type=int, default=50_000)
    parser.add_argument("--tokens", type=int, default=10, help=f"in each reply, {TOKEN_GAP_S} s apart")
    args = parser.parse_args()

    processes = math.ceil(args.streams / (resource.getrlimit(resource.RLIMIT_NOFILE)[1] - RESERVED_FILES))
    shares = [len(range(first, args.streams, processes)) for first in range(processes)]
    with ThreadPoolExecutor(processes) as pool:
        clients = list(pool.map(lambda share: hold(args.binary, share, args.tokens), shares))

    changes = sorted(change for client in clients for change in client.changes)
    most_open = max(itertools.accumulate(step for _, step in changes), default=0)
    whole, peak_mb = sum(client.whole for client in clients), sum(client.peak_mb for client in clients)
    figures = {"processes": processes, "most_open": most_open, "whole": whole, "peak_mb": round(peak_mb)}
    checks = {
        "all streams were open at once": most_open == args.streams,
        "no stream was lost": whole == args.streams,
        "memory": peak_mb <= MAX_MB,
    }
    conclude(figures, checks)


if __name__ == "__main__":
    main()
