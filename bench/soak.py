#!/usr/bin/env python3
"""Runs an open loop against a simulator that resets, stalls, sends garbage and restarts.

Every request must have one outcome, which agrees with the simulator's log, and the client's open
files and memory must stay flat. Needs Linux and pyarrow. Prints JSON, and exits with 1 on a miss.

A request that was sent may be absent from the log in one case: it went into a connection that the
old simulator no longer read. It must then have failed, with no chunk, while that simulator stopped.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow.parquet
from processes import Sample, Simulator, conclude, watch

Row = dict[str, Any]

FAULTS = "--fault reset=2%,stall=1%,garbage=2%,stream_error=1%,incomplete=1%,http_503=1%"
# What the client must say of each of the simulator's outcomes, where it has another name for it.
VERDICTS = {
    "reset": "incomplete",
    "stall": "timeout",
    "garbage": "malformed",
    "shutdown": "incomplete",
}
DOWN_SECONDS = 1
MOST_FILE_GROWTH = 16
MOST_MEMORY_GROWTH = 2 << 20
BYTES_PER_REQUEST = 200


class Restarts:
    def __init__(self, simulator: Simulator, every: float, until: float) -> None:
        self.simulator, self.every, self.until = simulator, every, until
        self.spans: list[tuple[int, int]] = []

    def tick(self, seconds: float) -> None:
        if (len(self.spans) + 1) * self.every <= seconds < self.until:
            began = time.time_ns()
            self.simulator.stop()
            self.spans.append((began, time.time_ns()))
            time.sleep(DOWN_SECONDS)
            self.simulator.start("--seed", str(len(self.spans)))

    def met(self, sent_ns: int, ended_ns: int) -> bool:
        return any(sent_ns <= ended and began <= ended_ns for began, ended in self.spans)


def verdict(request: Row) -> str:
    return str(request["error_kind"] or request["outcome"])


def judge(request: Row, truth: Row | None, at_restart: bool) -> str:
    """How a request stands to its line in the log."""
    said = verdict(request)
    if truth is None:
        if request["sent_ns"] is None and said in ("connect", "incomplete"):
            return "never_sent"
        unread = at_restart and said in ("connect", "incomplete") and request["chunks"] == 0
        return "unread_at_restart" if unread else "mismatched"
    if said == VERDICTS.get(truth["outcome"], truth["outcome"]):
        counted = said != "ok" or request["output_tokens"] == truth["output_tokens"]
        return "matched" if counted else "mismatched"
    cut_short = at_restart and said == "incomplete" and truth["outcome"] == "stall"
    return "stall_ended_by_restart" if cut_short else "mismatched"


def growth(samples: list[Sample], seconds: float, field: str) -> tuple[float, float]:
    """The medians of the second fifth of the load, when buffers have filled, and of the last."""

    def median(start: float) -> float:
        part = [it for it in samples if start <= it.seconds / seconds < start + 0.2]
        return float(statistics.median(getattr(it, field) for it in part))

    return median(0.2), median(0.8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--rate", type=int, default=50, help="requests a second")
    parser.add_argument("--restart-every", type=float, default=45, metavar="SECONDS")
    args = parser.parse_args()
    planned = args.rate * args.seconds

    with tempfile.TemporaryDirectory() as folder:
        log, out = Path(folder, "truth.jsonl"), Path(folder, "run")
        flags = f"--instant --ttft 30ms --itl 20ms --fault-after 10 {FAULTS}".split()
        with Simulator(args.binary, [*flags, "--log", str(log)]) as simulator:
            restarts = Restarts(simulator, min(args.restart_every, args.seconds / 2), args.seconds)
            load = f"--rate {args.rate} --requests {planned} --input-tokens 64 --output-tokens 16"
            limits = "--idle-timeout 5s --progress none"
            command = [str(args.binary), "run", simulator.url, *f"{load} {limits}".split()]
            usage = watch([*command, "--out", str(out)], 0.25, restarts.tick)
        info = json.loads((out / "run.json").read_text())
        requests: list[Row] = pyarrow.parquet.read_table(out / "requests.parquet").to_pylist()
        lines: list[Row] = [json.loads(line) for line in log.read_text().splitlines()]

    prefix, zero = f"{info['id']}-0-", info["origin_unix_ns"]
    lines = [line for line in lines if (line["request_id"] or "").startswith(prefix)]
    truths = {line["request_id"]: line for line in lines}
    logged_twice = len(lines) - len(truths)
    standings: Counter[str] = Counter()
    mismatches = []
    for request in requests:
        truth, sent = truths.pop(f"{prefix}{request['request']}", None), request["sent_ns"]
        at_restart = sent is not None and restarts.met(zero + sent, zero + request["ended_ns"])
        standing = judge(request, truth, at_restart)
        standings[standing] += 1
        if standing == "mismatched":
            said = [request[key] for key in ("request", "error_kind", "error_message", "chunks")]
            mismatches.append({"client": said, "simulator": truth and truth["outcome"]})

    outcomes = Counter(map(verdict, requests))
    files = growth(usage.samples, args.seconds, "open_files")
    memory = growth(usage.samples, args.seconds, "rss_bytes")
    figures = {
        "seconds": round(usage.seconds),
        "restarts": len(restarts.spans),
        "requests": len(requests),
        "outcomes": outcomes,
        "against_the_log": standings,
        "first_mismatches": mismatches[:10],
        "open_files_early_and_late": files,
        "rss_mb_early_and_late": [round(size / 1e6, 1) for size in memory],
    }
    kinds = {"ok", "connect", "incomplete", "timeout", "malformed"}
    allowance = MOST_MEMORY_GROWTH + BYTES_PER_REQUEST * planned
    checks = {
        "one outcome each": sorted(it["request"] for it in requests) == list(range(planned)),
        "every fault was met": kinds <= set(outcomes),
        "outcomes match the log": not mismatches,
        "nothing was sent twice or left unrecorded": not logged_twice and not truths,
        "open files are flat": files[1] - files[0] <= MOST_FILE_GROWTH,
        "memory is flat": memory[1] - memory[0] <= allowance,
    }
    conclude(figures, checks)


if __name__ == "__main__":
    main()
