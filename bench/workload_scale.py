#!/usr/bin/env python3
"""Measures how workloads scale, and replays whole traces against the simulator.

    bench/workload_scale.py target/release/tokometer [MOONCAKE.jsonl AZURE.csv ...]

It exits with 1 if a figure misses its limit. Run it on an idle machine.
"""

import argparse
import csv
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MOONCAKE_BLOCK = 512


def check(name: str, figure: str, holds: bool) -> bool:
    print(f"{'ok  ' if holds else 'MISS'} {name}: {figure}", flush=True)
    return holds


@contextmanager
def started(command: list[str], folder: Path) -> Iterator[subprocess.Popen[str]]:
    """A process that is interrupted, and waited for, on leaving."""
    with (
        tempfile.TemporaryFile(dir=folder) as errors,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=errors, text=True) as process,
    ):
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()


@contextmanager
def simulator(binary: str, folder: Path, *flags: str) -> Iterator[str]:
    with started([binary, "sim", "--port", "0", "--instant", *flags], folder) as process:
        assert process.stdout is not None
        yield process.stdout.readline().strip()


def measure(command: list[str], folder: Path) -> tuple[float, float]:
    """The seconds and the peak megabytes of a command that must succeed."""
    log = folder / "output.txt"
    with log.open("w") as output:
        start = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed:\n{log.read_text()[-2000:]}")
    return time.monotonic() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def first_request(binary: str, folder: Path) -> bool:
    """From the start of the process to the arrival of its first measured request, by the server's log."""
    log = folder / "first.jsonl"
    with simulator(binary, folder, "--log", str(log)) as url:
        start = time.time()
        with started(
            [
                binary,
                "run",
                url,
                "--requests",
                "1000000",
                "--rate",
                "100",
                "--out",
                "first",
            ],
            folder,
        ):
            while time.time() < start + 30:
                time.sleep(0.1)
                # The last piece is empty, or still being written.
                for row in map(json.loads, log.read_text().split("\n")[:-1]):
                    if (row.get("request_id") or "").endswith("-0-0"):
                        seconds = row["arrival_ns"] / 1e9 - start
                        return check(
                            "first of a million requests",
                            f"{seconds:.3f} s (limit 2)",
                            seconds <= 2,
                        )
    return check("first of a million requests", "none within 30 s", holds=False)


def growth(binary: str, folder: Path, rows: int) -> bool:
    """A closed loop, so that the work and not the trace's own times sets the pace."""
    costs: dict[str, list[tuple[float, float]]] = {"describe": [], "run": []}
    for count in (rows, 10 * rows):
        trace = folder / f"{count}.jsonl"
        with trace.open("w") as file:
            for row in range(count):
                lengths = {"input_length": 600 + row % 400, "output_length": 4}
                print(
                    json.dumps({"timestamp": row, **lengths, "hash_ids": [row % 50, 50 + row]}),
                    file=file,
                )
        costs["describe"].append(measure([binary, "workload", str(trace)], folder))
        with simulator(binary, folder) as url:
            flags = [
                "--workload",
                str(trace),
                "--concurrency",
                "16",
                "--out",
                f"run{count}",
            ]
            costs["run"].append(measure([binary, "run", url, *flags], folder))
    held = True
    for job, ((seconds, megabytes), (more_seconds, more_megabytes)) in costs.items():
        slower, larger = more_seconds / seconds, more_megabytes / megabytes
        figure = (
            f"{seconds:.2f} to {more_seconds:.2f} s, {slower:.1f} times (limit 15); "
            f"{megabytes:.0f} to {more_megabytes:.0f} MB, {larger:.1f} times (limit 10)"
        )
        held &= check(f"{job} {rows} and {10 * rows} rows", figure, slower <= 15 and larger <= 10)
    return held


def read_trace(path: Path) -> list[tuple[int, int, int]]:
    """Each row's input, output and repeated tokens, worked out here and not by Tokometer."""
    with path.open(newline="") as file:
        if path.suffix == ".csv":
            return [(int(row["ContextTokens"]), int(row["GeneratedTokens"]), 0) for row in csv.DictReader(file)]
        rows = []
        seen: set[int] = set()
        for row in map(json.loads, file):
            ids, length = row["hash_ids"], row["input_length"]
            known = next(
                (place for place, block in enumerate(ids) if block not in seen),
                len(ids),
            )
            rows.append((length, row["output_length"], min(length, known * MOONCAKE_BLOCK)))
            seen.update(ids)
        return rows


def replay(binary: str, folder: Path, trace: Path, speed: float) -> bool:
    rows = read_trace(trace)
    inputs, outputs, repeated = map(sum, zip(*rows, strict=True))
    out = Path(tempfile.mkdtemp(dir=folder)) / "run"
    with simulator(binary, folder, "--cache-tokens", "unlimited") as url:
        flags = [
            "--workload",
            str(trace),
            "--speed",
            str(speed),
            "--max-in-flight",
            "64",
            "--out",
            str(out),
        ]
        seconds, megabytes = measure([binary, "run", url, *flags], folder)
    stage = json.loads((out / "summary.json").read_text())["stages"][0]
    (trial,) = json.loads((out / "run.json").read_text())["trials"].values()
    sent = stage["requests"]["ok"]
    totals = (
        sent,
        stage["total_input_tokens"] - sent * trial["template_tokens"],
        stage["total_output_tokens"],
    )
    wanted = (len(rows), inputs, outputs)
    figure = f"{totals} for the file's {wanted}, in {seconds:.0f} s and {megabytes:.0f} MB"
    held = check(f"{trace.name} requests, input and output tokens", figure, totals == wanted)
    planned, reported = (100 * stage["prefix_hit_rate"][key] for key in ("planned", "reported"))
    best = 100 * repeated / inputs
    figure = f"{reported:.2f}% by the simulator, {planned:.2f}% planned, {best:.2f}% in the file (limit 2 points)"
    return held & check(
        f"{trace.name} hit rate",
        figure,
        abs(reported - planned) <= 2 and abs(planned - best) < 0.01,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument(
        "traces",
        type=Path,
        nargs="*",
        help="Mooncake JSONL or Azure CSV files to replay whole",
    )
    parser.add_argument("--rows", type=int, default=20_000, help="the smaller of the two made-up traces")
    parser.add_argument(
        "--speed",
        type=float,
        default=100,
        help="how much faster the traces are replayed",
    )
    args = parser.parse_args()
    binary = str(args.binary.resolve())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        results = [first_request(binary, folder), growth(binary, folder, args.rows)]
        results += [replay(binary, folder, trace.resolve(), args.speed) for trace in args.traces]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
