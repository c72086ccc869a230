"""Starts the simulator and the client on Linux, and watches what they use."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self


class Simulator:
    """`tokometer sim` on a loopback port that it keeps when started again."""

    def __init__(self, binary: Path, flags: list[str]) -> None:
        self.command = [str(binary), "sim", *flags]
        self.url = "http://127.0.0.1:0"

    def start(self, *flags: str) -> None:
        command = [*self.command, *flags, "--port", self.url.rpartition(":")[2]]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        assert self.process.stdout
        self.url = self.process.stdout.readline().strip()
        if not self.url:
            sys.exit(f"did not start: {' '.join(command)}")

    def stop(self) -> None:
        self.process.terminate()
        self.process.communicate()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


@dataclass
class Sample:
    seconds: float
    open_files: int
    rss_bytes: int


@dataclass
class Usage:
    seconds: float
    peak_rss_bytes: int
    samples: list[Sample]


def watch(command: list[str], every: float, tick: Callable[[float], None] | None = None) -> Usage:
    """Runs `command`, which must succeed. With each sample, `tick` gets the seconds so far."""
    began, samples = time.monotonic(), []
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    folder, peak = Path(f"/proc/{child.pid}"), 0
    try:
        while child.poll() is None:
            seconds = time.monotonic() - began
            lines = (folder / "status").read_text().splitlines()
            sizes = {line[:5]: int(line.split()[1]) * 1024 for line in lines if line[:2] == "Vm"}
            if sizes:
                # wait4 would give this script's own peak where that is higher than the child's.
                peak = sizes["VmHWM"]
                samples.append(Sample(seconds, open_files(folder), sizes["VmRSS"]))
            if tick:
                tick(seconds)
            time.sleep(every)
    finally:
        child.kill()
    if child.returncode:
        sys.exit(f"exit {child.returncode}: {' '.join(command)}")
    return Usage(time.monotonic() - began, peak, samples)


def open_files(process: Path) -> int:
    try:
        return len(os.listdir(process / "fd"))
    except PermissionError:  # It has just ended.
        return 0


def conclude(figures: dict[str, Any], checks: dict[str, bool]) -> NoReturn:
    misses = [name for name, held in checks.items() if not held]
    print(json.dumps(figures | {"misses": misses}, indent=2))
    sys.exit(1 if misses else 0)
