#!/usr/bin/env python3
"""Measures the client's memory with many streams open, and its growth with requests and chunks.

Needs Linux, pyarrow, a release build, and a hard limit on open files above --streams. Prints JSON,
and exits with 1 on a miss. Peaks are the kernel's high-water mark, read every 10 ms or so.
"""

import argparse
import itertools
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import pyarrow.parquet
from processes import Simulator, Usage, conclude, watch

MOST_BYTES = 400e6
MOST_BYTES_PER_REQUEST = 200
# Keeping anything of each chunk would take at least four.
MOST_BYTES_PER_CHUNK = 1
MOST_REPORT_RATIO = 15
TOKENS = 16


def run(binary: Path, url: str, out: Path, load: str, every: float = 0.01) -> Usage:
    flags = f"{load} --input-tokens 32 --progress none".split()
    return watch([str(binary), "run", url, *flags, "--out", str(out)], every)


def slow_streams(binary: Path, folder: Path, streams: int, seconds: int) -> dict[str, Any]:
    """They start over a third of a stream's life, so that all are open for the rest of it."""
    log, out = folder / "truth.jsonl", folder / "slow"
    with Simulator(binary, ["--instant", "--itl", "1s", "--log", str(log)]) as simulator:
        load = f"--rate {3 * streams / seconds} --requests {streams} --output-tokens {seconds}"
        usage = run(binary, simulator.url, out, f"{load} --arrival constant", every=0.05)
    prefix = json.loads((out / "run.json").read_text())["id"] + "-0-"
    lines = (json.loads(line) for line in log.read_text().splitlines())
    served = [it for it in lines if it["outcome"] == "ok" and (it["request_id"] or "").startswith(prefix)]
    steps = [(it["arrival_ns"], 1) for it in served] + [(it["last_token_ns"], -1) for it in served]
    rows = pyarrow.parquet.read_table(out / "requests.parquet", columns=["outcome", "chunks"])
    return {
        "streams": streams,
        "most_open": max(itertools.accumulate(step for _, step in sorted(steps)), default=0),
        "whole": rows.to_pylist().count({"outcome": "ok", "chunks": seconds}),
        "peak_mb": usage.peak_rss_bytes / 1e6,
    }


def sized_run(binary: Path, url: str, folder: Path, requests: int, tokens: int) -> dict[str, Any]:
    out = folder / f"{requests}x{tokens}"
    usage = run(binary, url, out, f"--concurrency 32 --requests {requests} --output-tokens {tokens}")
    chunks = pyarrow.parquet.read_metadata(out / "chunks.parquet").num_rows
    if chunks != requests * tokens:
        sys.exit(f"{chunks} chunks were saved of {requests * tokens}")
    report = min(watch([str(binary), "report", str(out)], 0.002).seconds for _ in range(3))
    return {
        "requests": requests,
        "chunks": chunks,
        "peak_bytes": usage.peak_rss_bytes,
        "report_s": round(report, 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    parser.add_argument("--streams", type=int, default=10_000)
    parser.add_argument("--stream-seconds", type=int, default=30)
    parser.add_argument("--requests", type=int, default=50_000, help="of the shorter run")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        slow = slow_streams(args.binary, Path(folder), args.streams, args.stream_seconds)
        with Simulator(args.binary, ["--instant"]) as simulator:
            short, long, wordy = (
                sized_run(args.binary, simulator.url, Path(folder), args.requests * more, tokens)
                for more, tokens in [(1, TOKENS), (10, TOKENS), (1, 10 * TOKENS)]
            )

    def bytes_per_added(unit: str, larger: dict[str, Any]) -> float:
        return float((larger["peak_bytes"] - short["peak_bytes"]) / (larger[unit] - short[unit]))

    per_request, per_chunk = bytes_per_added("requests", long), bytes_per_added("chunks", wordy)
    report_ratio = long["report_s"] / short["report_s"]
    figures = {
        "slow_streams": slow,
        "runs": [short, long, wordy],
        "bytes_per_added_request": round(per_request, 1),
        "bytes_per_added_chunk": round(per_chunk, 2),
        "report_time_ratio": round(report_ratio, 1),
    }
    checks = {
        "all streams were open at once": slow["most_open"] == args.streams,
        "no stream was lost": slow["whole"] == args.streams,
        "peak memory": slow["peak_mb"] * 1e6 < MOST_BYTES,
        "memory for each request": per_request <= MOST_BYTES_PER_REQUEST,
        "memory for each chunk": per_chunk <= MOST_BYTES_PER_CHUNK,
        "report time": report_ratio <= MOST_REPORT_RATIO,
    }
    conclude(figures, checks)


if __name__ == "__main__":
    main()
