#!/usr/bin/env python3
"""Kills runs with SIGKILL at seeded moments, from start-up to the final write, and checks each folder.

A folder must either give a report, or take a new run. Either way at most a second of finished requests
may be lost, by the simulator's own log, and no temporary file may stay. Prints JSON, and exits with 1 on
a miss.
"""

import argparse
import json
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from processes import Simulator, conclude

MAX_LOST_SECONDS = 1.0
POLL_SECONDS = 0.0005
SHORT_LOAD = "--concurrency 1 --requests 1 --input-tokens 16 --output-tokens 4"
# RUNID-STAGE-INDEX; preflight requests have another form.
MEASURED_REQUEST = re.compile(r"[0-9a-f]+-\d+-\d+")
TEMPORARY_FILES = ".tokometer-*.tmp"
SEGMENTS = "journal.segments"

# Each phase of a run, with the test of its folder that says that the phase has begun.
PHASES: dict[str, Callable[[Path], bool]] = {
    "start-up": lambda _: True,
    "load": lambda out: (out / "run.json").exists(),
    "final write": lambda out: any(out.glob(TEMPORARY_FILES)) or (out / "requests.parquet").exists(),
}


@dataclass
class Setting:
    simulator: list[str]
    load: str


# Each stage outlasts the allowed loss, so a journal that was written only between stages would miss.
SLOW = Setting(
    ["--ttft", "20ms", "--itl", "5ms"], "--concurrency 1,2 --duration 1500ms --input-tokens 16 --output-tokens 4"
)
# About four segments of journal, so that kills meet their replacement by Parquet.
LONG = Setting(["--instant"], "--concurrency 4,8 --requests 20000 --input-tokens 16 --output-tokens 4")


@dataclass
class Kill:
    phase: str
    delay_s: float
    # False if the run had ended by then.
    landed: bool
    outcome: str
    lost_s: float
    had_segments: bool
    had_temporary_files: bool
    kept_temporary_files: bool


def start_run(binary: Path, url: str, out: Path, load: str) -> subprocess.Popen[bytes]:
    command = [str(binary), "run", url, *load.split(), "--progress", "none", "--out", str(out)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def wait_for_phase(run: subprocess.Popen[bytes], out: Path, phase: str) -> None:
    for name, has_begun in PHASES.items():
        while run.poll() is None and not has_begun(out):
            time.sleep(POLL_SECONDS)
        if name == phase:
            return


def phase_lengths(binary: Path, setting: Setting) -> dict[str, float]:
    """The seconds that each phase takes on this machine, in a run that is left alone."""
    with tempfile.TemporaryDirectory() as folder, Simulator(binary, setting.simulator) as simulator:
        out, starts = Path(folder) / "run", []
        run = start_run(binary, simulator.url, out, setting.load)
        for phase in PHASES:
            wait_for_phase(run, out, phase)
            starts.append(time.monotonic())
        if run.wait():
            sys.exit(f"a run that was not killed gave exit code {run.returncode}")
        ends = [*starts[1:], time.monotonic()]
    return {phase: end - start for phase, start, end in zip(PHASES, starts, ends, strict=True)}


def lost_seconds(log: Path, saved: int, killed_ns: int) -> float:
    """How long before the kill the simulator finished the first request beyond the `saved` ones."""
    lines = (json.loads(line) for line in log.read_text().splitlines())
    served = (it for it in lines if it["outcome"] == "ok" and MEASURED_REQUEST.fullmatch(it["request_id"] or ""))
    ends: list[int] = sorted(it["last_token_ns"] for it in served)
    if len(ends) < saved:
        sys.exit(f"{saved} requests were saved, but the simulator's log has only {len(ends)}")
    return max(0.0, (killed_ns - ends[saved]) / 1e9) if len(ends) > saved else 0.0


def kill_run(binary: Path, setting: Setting, phase: str, delay_s: float) -> Kill:
    with tempfile.TemporaryDirectory() as folder:
        out, log = Path(folder) / "run", Path(folder) / "truth.jsonl"
        with Simulator(binary, [*setting.simulator, "--log", str(log)]) as simulator:
            run = start_run(binary, simulator.url, out, setting.load)
            wait_for_phase(run, out, phase)
            time.sleep(delay_s)
            run.kill()
            killed_ns = time.time_ns()
            landed = run.wait() == -signal.SIGKILL
        had_segments = (out / SEGMENTS).exists()
        had_temporary_files, saved = any(out.glob(TEMPORARY_FILES)), 0
        if subprocess.run([str(binary), "report", str(out)], capture_output=True).returncode == 0:
            stages = json.loads((out / "summary.json").read_text())["stages"]
            outcome, saved = "reported", sum(stage["requests"]["ok"] for stage in stages)
        else:
            with Simulator(binary, setting.simulator) as simulator:
                outcome = "blocked" if start_run(binary, simulator.url, out, SHORT_LOAD).wait() else "used again"
        lost_s = lost_seconds(log, saved, killed_ns)
        kept_files = any(out.glob(TEMPORARY_FILES)) or (out / SEGMENTS).exists()
        return Kill(phase, delay_s, landed, outcome, lost_s, had_segments, had_temporary_files, kept_files)


def kill_in_phase(binary: Path, setting: Setting, phase: str, delay_s: float) -> Kill:
    """A run that ends before its kill proves nothing, so it is tried again with half the delay."""
    for halvings in range(5):
        kill = kill_run(binary, setting, phase, delay_s / 2**halvings)
        if kill.landed:
            break
    return kill


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2, help="how many runs go on at once")
    parser.add_argument("--long", action="store_true", help="kill runs that fill several segments of the journal")
    args = parser.parse_args()
    setting = LONG if args.long else SLOW

    lengths, draw, names = phase_lengths(args.binary, setting), random.Random(args.seed), list(PHASES)
    # The phases take turns, as moments drawn over the whole run would seldom fall in the short ones.
    phases = [names[index % len(names)] for index in range(args.kills)]
    delays = [draw.random() * lengths[phase] for phase in phases]
    with ThreadPoolExecutor(args.jobs) as pool:
        kills = list(pool.map(partial(kill_in_phase, args.binary, setting), phases, delays))

    figures = {
        "phase_s": {phase: round(length, 3) for phase, length in lengths.items()},
        "outcomes": {phase: Counter(kill.outcome for kill in kills if kill.phase == phase) for phase in PHASES},
        "max_lost_s": round(max(kill.lost_s for kill in kills), 3),
        "kills_that_left_segments": sum(kill.had_segments for kill in kills),
        "kills_that_left_temporary_files": sum(kill.had_temporary_files for kill in kills),
    }
    checks = {
        "every kill met a live run": all(kill.landed for kill in kills),
        "no folder is blocked": all(kill.outcome != "blocked" for kill in kills),
        "at most a second is lost": all(kill.lost_s <= MAX_LOST_SECONDS for kill in kills),
        "no temporary file stays": not any(kill.kept_temporary_files for kill in kills),
    }
    conclude(figures, checks)


if __name__ == "__main__":
    main()
