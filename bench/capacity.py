#!/usr/bin/env python3
"""Checks `tokometer capacity` against an exhaustive sweep, or against a real server.

    bench/capacity.py BINARY              five simulator settings, side by side
    bench/capacity.py BINARY --real URL   a short search, then `run` on both sides of its answer

It exits with 1 if any check fails.
"""

import argparse
import json
import math
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LEVELS = 40
REQUESTS = 2000
TOLERANCE = 0.05
SMALL = "--input-tokens 8 --output-tokens 2"


@dataclass(frozen=True)
class Setting:
    name: str
    sim: str
    slo: str
    # The sweep's lowest and highest level.
    span: tuple[float, float]
    by: str = "rate"
    lengths: str = SMALL
    theory: float | None = None


SETTINGS = [
    # The time in an M/M/1 queue is exponential with the rate of service less that of arrival.
    Setting("M/M/1", "--service-time 2ms", "ttft.p90<25ms", (280, 475), theory=500 - math.log(10) / 0.025),
    Setting("M/M/8", "--service-time 16ms --slots 8", "ttft.p95<90ms", (300, 495)),
    Setting("slots", "--instant --slots 16 --ttft 10ms --itl 25ms", "ttft.p99<70ms", (270, 465)),
    Setting(
        "batch cost",
        "--instant --ttft 5ms --itl 20ms --batch-cost 1ms",
        "ttft.p99<1s,tpot.p50<35ms",
        (280, 475),
    ),
    Setting("concurrency", "--service-time 8ms --slots 4", "ttft.p90<100ms", (20, 59), by="concurrency"),
]


@contextmanager
def simulator(binary: str, flags: str) -> Iterator[str]:
    command = [binary, "sim", "--port", "0", *shlex.split(flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            assert process.stdout is not None
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def summary(binary: str, line: str) -> Any:
    """Calls the binary, and returns the summary that it saved."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        command = [binary, *shlex.split(line), "--progress", "none", "--out", str(out)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode not in (0, 1):
            sys.exit(f"`{line}` failed:\n{done.stderr}")
        return json.loads((out / "summary.json").read_text())


def sweep(binary: str, setting: Setting, flags: str) -> float:
    """The limit, as many levels above the lowest as there are levels that meet the targets.

    Near the limit, levels pass and fail by chance. A count lets those errors cancel, and a seed for each
    level keeps one draw of arrivals from tilting them all.
    """
    lowest, highest = setting.span
    step = (highest - lowest) / (LEVELS - 1)
    met = 0
    for place in range(LEVELS):
        level = f"--{setting.by} {lowest + step * place:g} --requests {REQUESTS} --seed {1000 + place}"
        met += summary(binary, f"run {flags} {level}")["stages"][0]["slo"]["met"]
    if met in (0, LEVELS):
        return math.nan
    return lowest + step * (met - (0.5 if setting.by == "rate" else 1))


def check(binary: str, setting: Setting) -> tuple[bool, str]:
    with simulator(binary, setting.sim) as url:
        flags = f"{url} --slo '{setting.slo}' {setting.lengths} --workers 1"
        found = summary(binary, f"capacity {flags} --by {setting.by}")
        swept = sweep(binary, setting, flags)
    capacity = found["capacity"]
    requests = sum(stage["requests"]["planned"] for stage in found["stages"])
    value = capacity["value"] or math.nan
    truths = [swept] if setting.theory is None else [swept, setting.theory]
    held = all(abs(value / truth - 1) <= TOLERANCE for truth in truths) and requests * 3 <= LEVELS * REQUESTS
    cells = [
        setting.name,
        f"`{setting.slo}`",
        f"{value:g} ({capacity['low']} to {capacity['high']})",
        f"{swept:.4g}" + ("" if setting.theory is None else f" (theory {setting.theory:.4g})"),
        f"{value / swept - 1:+.1%}",
        f"{requests:,}",
        "ok" if held else "MISSED",
    ]
    return held, f"| {' | '.join(cells)} |"


def simulated(binary: str, settings: list[Setting], jobs: int) -> bool:
    print("| Setting | Targets | `capacity` | Sweep | Difference | Requests | Result |\n" + "|---" * 7 + "|")
    all_held = True
    with ThreadPoolExecutor(jobs) as pool:
        for held, row in pool.map(lambda setting: check(binary, setting), settings):
            print(row, flush=True)
            all_held &= held
    return all_held


def real(binary: str, url: str, slo: str, budget: str, duration: str) -> bool:
    flags = f"{url} --slo '{slo}' --api completions {SMALL}"
    capacity = summary(binary, f"capacity {flags} --budget {budget}")["capacity"]
    print(json.dumps(capacity, indent=2))
    if capacity["high"] is None:
        return False
    all_held = True
    for rate, expected in [(capacity["low"] * 0.8, True), (capacity["high"] * 1.25, False)]:
        verdicts = summary(binary, f"run {flags} --rate {rate:.3g} --duration {duration}")["stages"][0]["slo"]
        measured = ", ".join(f"{target['figure']} {target['value']}" for target in verdicts["targets"])
        print(f"run at {rate:.3g} req/s: {'met' if verdicts['met'] else 'missed'} ({measured})", flush=True)
        all_held &= verdicts["met"] == expected
    return all_held


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--only", choices=[setting.name for setting in SETTINGS], action="append")
    parser.add_argument("--jobs", type=int, default=len(SETTINGS), help="settings that run at once")
    parser.add_argument("--real", metavar="URL", help="such as that of `scripts/real-servers.sh serve llama PORT`")
    parser.add_argument("--slo", default="ttft.p90<1s", help="with --real")
    parser.add_argument("--budget", default="2m", help="with --real")
    parser.add_argument("--duration", default="40s", help="of each `run`, with --real")
    args = parser.parse_args()
    if args.real:
        held = real(args.binary, args.real, args.slo, args.budget, args.duration)
    else:
        chosen = [setting for setting in SETTINGS if not args.only or setting.name in args.only]
        held = simulated(args.binary, chosen, args.jobs)
    sys.exit(0 if held else 1)


if __name__ == "__main__":
    main()
