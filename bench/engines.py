#!/usr/bin/env python3
"""Set Tokometer's mean TTFT and TPOT beside those that real engines report of themselves.

    scripts/real-engines.sh install
    scripts/real-engines.sh isolate bench/engines.py target/release/tokometer [SETUP ...]

It needs idle cores. A figure agrees if it is within 5% of the engine's, or within 3 ms for TTFT and 0.5 ms for
TPOT. The exit code is 1 if one does not and the run does not say why.
"""

import argparse
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SCRIPT = Path(__file__).parent.parent / "scripts/real-engines.sh"
ENGINE_PORT, FRONT_PORT = 18300, 18310
ENGINE_URL = f"http://127.0.0.1:{ENGINE_PORT}"
KEY = f"sk-{secrets.token_hex(32)}"
START_TIMEOUT_S = 400
TOLERANCE_MS = {"TTFT": 3.0, "TPOT": 0.5}
TOLERANCE_SHARE = 0.05


@dataclass
class Setup:
    """An engine, and what stands in front of it. The engine's own figures are the reference."""

    engine: str
    front: tuple[str, ...] = ()


SETUPS = {
    "vllm": Setup("vllm"),
    "vllm-rust": Setup("vllm-rust"),
    "sglang": Setup("sglang"),
    "sglang-rust": Setup("sglang-rust"),
    "dynamo": Setup("dynamo"),
    "dynamo-disaggregated": Setup("dynamo-disaggregated"),
    "vllm-router": Setup("vllm", ("vllm-router", "--worker-urls", ENGINE_URL)),
    "sglang-router": Setup("sglang", ("sglang-router", "--worker-urls", ENGINE_URL)),
    "litellm": Setup("vllm", ("litellm", ENGINE_URL)),
}


def run(binary: str, port: int, flags: str) -> dict[str, Any] | None:
    """The stage of a run, if that succeeded."""
    with tempfile.TemporaryDirectory() as folder:
        command = [binary, "run", f"127.0.0.1:{port}", "--out", f"{folder}/run", *flags.split()]
        if subprocess.run(command, capture_output=True, env=os.environ | {"TOKOMETER_API_KEY": KEY}).returncode:
            return None
        stage: dict[str, Any] = json.loads(Path(folder, "run/summary.json").read_text())["stages"][0]
        return stage


@contextmanager
def served(binary: str, port: int, kind: str, *flags: str) -> Iterator[None]:
    with tempfile.TemporaryFile("w+") as log:
        command = [str(SCRIPT), "serve", kind, str(port), *flags]
        environment = os.environ | {"LITELLM_MASTER_KEY": KEY}
        server = subprocess.Popen(command, stdout=log, stderr=log, env=environment, start_new_session=True)
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not run(binary, port, "--requests 4 --input-tokens 50 --output-tokens 8 --timeout 30s"):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    sys.exit(f"{kind} did not start:\n{log.read()}")
                time.sleep(1)
            time.sleep(3)  # SGLang sends itself a request once it listens.
            yield
        finally:
            for stop in (signal.SIGTERM, signal.SIGKILL):
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(server.pid, stop)
                    server.wait(5)


def row(name: str, streams: int, stage: dict[str, Any]) -> tuple[str, bool]:
    """A line of the table, and whether each figure in it agrees or is explained."""
    said = " ".join(warning["message"] for warning in stage["warnings"] if warning["code"] == "server_disagrees")
    cells, holds = [name, str(streams)], True
    for figure, tolerance_ms in TOLERANCE_MS.items():
        pair = (stage["server"] or {}).get("cross_check", {}).get(f"{figure.lower()}_mean_ms")
        if not pair:
            cells.append("not given")
            holds = False
            continue
        agrees = abs(pair["client"] - pair["server"]) <= max(tolerance_ms, TOLERANCE_SHARE * pair["server"])
        holds &= agrees or f"Mean {figure}" in said
        cells.append(f"{pair['client']:.1f} / {pair['server']:.1f}")
    warnings = [warning["code"] for warning in stage["warnings"] if warning["level"] == "warning"]
    return f"| {' | '.join([*cells, said, ', '.join(warnings)])} |", holds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("setups", nargs="*", metavar="SETUP", help=f"any of {', '.join(SETUPS)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.setups) - set(SETUPS):
        parser.error(f"no such setup: {', '.join(sorted(unknown))}")

    print("| Server | Streams | TTFT, ours / its own | TPOT, ours / its own | The run says | Warnings |")
    print("|---|---|---|---|---|---|")
    all_hold = True
    for name in arguments.setups or SETUPS:
        setup, port, pages = SETUPS[name], ENGINE_PORT, ""
        with ExitStack() as servers:
            servers.enter_context(served(arguments.binary, ENGINE_PORT, setup.engine))
            if setup.front:
                port, pages = FRONT_PORT, f"--metrics-url {ENGINE_URL}"
                servers.enter_context(served(arguments.binary, port, *setup.front))
            for streams, requests in [(1, 20), (4, 60)]:
                load = f"-c {streams} -n {requests} --input-tokens 200 --output-tokens 32 --warmup {streams} {pages}"
                stage = run(arguments.binary, port, load) or sys.exit(f"{name}: the run failed: {load}")
                line, holds = row(name, streams, stage)
                print(line, flush=True)
                all_hold &= holds
    sys.exit(0 if all_hold else 1)


if __name__ == "__main__":
    main()
