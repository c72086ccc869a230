"""Starts the simulator and the client on Linux, and watches what they use."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self

# The share of a core that measuring a folder may take.
MAX_WALK_SHARE = 0.03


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
    peak_folder_bytes: int
    # With the unnamed files that the process has open there.
    peak_disk_bytes: int


def watch(
    command: list[str], every: float, tick: Callable[[float], None] | None = None, folder: Path | None = None
) -> Usage:
    """Runs `command`, which must succeed. With each sample, `tick` gets the seconds so far.

    The disk that it uses is measured only in `folder`.
    """
    began, samples = time.monotonic(), []
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    process, peak = Path(f"/proc/{child.pid}"), 0
    peak_folder, peak_disk, next_walk = 0, 0, 0.0
    try:
        while child.poll() is None:
            seconds = time.monotonic() - began
            lines = (process / "status").read_text().splitlines()
            sizes = {line[:5]: int(line.split()[1]) * 1024 for line in lines if line[:2] == "Vm"}
            if sizes:
                # wait4 would give this script's own peak where that is higher than the child's.
                peak = sizes["VmHWM"]
                samples.append(Sample(seconds, open_files(process), sizes["VmRSS"]))
            if folder and seconds >= next_walk:
                cpu_s, named = time.process_time(), folder_bytes(folder)
                peak_folder, peak_disk = max(peak_folder, named), max(peak_disk, named + unnamed_bytes(process, folder))
                next_walk = seconds + (time.process_time() - cpu_s) / MAX_WALK_SHARE
            if tick:
                tick(seconds)
            time.sleep(every)
    finally:
        child.kill()
    if child.returncode:
        sys.exit(f"exit {child.returncode}: {' '.join(command)}")
    return Usage(time.monotonic() - began, peak, samples, peak_folder, peak_disk)


def open_files(process: Path) -> int:
    try:
        return len(os.listdir(process / "fd"))
    except PermissionError:  # It has just ended.
        return 0


def folder_bytes(folder: Path | str) -> int:
    """The disk blocks of all that is under `folder`, which may be changing."""
    total = 0
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                total += entry.stat().st_blocks * 512 + (folder_bytes(entry.path) if entry.is_dir() else 0)
    return total


def unnamed_bytes(process: Path, folder: Path) -> int:
    """The disk blocks of the files in `folder` that the process has open and that have no name."""
    blocks: dict[int, int] = {}
    with suppress(OSError):
        for link in (process / "fd").iterdir():
            with suppress(OSError):
                if link.readlink().is_relative_to(folder.resolve()) and (file := link.stat()).st_nlink == 0:
                    blocks[file.st_ino] = file.st_blocks
    return sum(blocks.values()) * 512


def conclude(figures: dict[str, Any], checks: dict[str, bool]) -> NoReturn:
    misses = [name for name, held in checks.items() if not held]
    print(json.dumps(figures | {"misses": misses}, indent=2))
    sys.exit(1 if misses else 0)
