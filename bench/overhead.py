#!/usr/bin/env python3
"""Show what scraping the server and the live view add to the timing error.

    overhead.py target/release/tokometer

Each setting runs against the simulator, whose log has the true times. The client gets one core and the
simulator another. The error is the reported mean TTFT minus the true one.
"""

import argparse
import fcntl
import json
import os
import pty
import statistics
import struct
import subprocess
import tempfile
import termios
from contextlib import suppress
from pathlib import Path

SETTINGS = {
    "plain": "--no-server-metrics --progress none",
    "scraping": "--scrape-interval 250ms --progress none",
    "scraping and live view": "--scrape-interval 250ms --progress live",
}
SIMULATOR = "sim --port 0 --instant --ttft 200ms --itl 20ms --jitter 10% --log truth.jsonl"


def on_terminal(command: list[str], folder: Path) -> int:
    """Run `command` on a 120 by 40 terminal, and return how many bytes it drew."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 120, 0, 0))
    environment = {**os.environ, "TERM": "xterm-256color"}
    client = subprocess.Popen(command, cwd=folder, env=environment, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    drawn = 0
    with suppress(OSError):  # Linux ends a terminal with an error
        while block := os.read(ours, 65536):
            drawn += len(block)
    os.close(ours)
    if client.wait():
        raise SystemExit(f"{command} exited with {client.returncode}")
    return drawn


def measure(binary: str, flags: str, streams: int, folder: Path) -> dict[str, float]:
    client_core, server_core = map(str, sorted(os.sched_getaffinity(0))[:2])
    serve = ["taskset", "-c", server_core, binary, *SIMULATOR.split()]
    with subprocess.Popen(serve, cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout
            load = f"run {server.stdout.readline()} -c {streams} -n {4 * streams} --input-tokens 128 --out run {flags}"
            drawn = on_terminal(["taskset", "-c", client_core, binary, *load.split()], folder)
        finally:
            server.terminate()
    rows = map(json.loads, (folder / "truth.jsonl").read_text().splitlines())
    truth = [row["ttft_ms"] for row in rows if "-trial-" not in row["request_id"]]
    ttft = json.loads((folder / "run/summary.json").read_text())["stages"][0]["ttft_ms"]
    if ttft["count"] != len(truth):
        raise SystemExit(f"the client timed {ttft['count']} requests and the simulator {len(truth)}")
    return {"ttft_error_mean_ms": round(ttft["mean"] - statistics.fmean(truth), 3), "terminal_bytes": drawn}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=os.path.abspath)
    parser.add_argument("--streams", type=int, default=100)
    args = parser.parse_args()
    for name, flags in SETTINGS.items():
        with tempfile.TemporaryDirectory() as folder:
            figures = measure(args.binary, flags, args.streams, Path(folder))
        print(json.dumps({"setting": name, "streams": args.streams, **figures}), flush=True)


if __name__ == "__main__":
    main()
