#!/usr/bin/env python3
"""Measures the client's memory with many requests, and a long run's disk.

Needs Linux, pyarrow, NumPy, a release build, and a temporary folder (TMPDIR) on a disk.
Prints JSON, and exits with 1 on a miss. Memory is the kernel's high-water mark.
The size of the run's folder is sampled, both alone and with the unnamed temporary files that are open in it.
"""

import argparse
import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy
import pyarrow.parquet
from processes import Simulator, Usage, conclude, folder_bytes, watch

MAX_MB = 100
# Keeping anything of each chunk would take at least four.
MAX_BYTES_PER_CHUNK = 1
MAX_REPORT_RATIO = 15
# The parts' footers and the journal's last segment come on top of twice the final size.
MAX_FOLDER_RATIO = 2.1
SEGMENT_MB = 9
# Short replies make the smallest files, so they are the hardest case for that ratio.
TOKENS = 2
MANY_TOKENS = 160
POLL_SECONDS = 0.05
METRICS = ["ttft_ms", "ttfo_ms", "tpot_ms", "e2e_ms", "longest_stall_ms", "input_tokens", "output_tokens"]
PERCENTS = {"min": 0, "p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}
# Interpolation may differ in the last bits.
MAX_RELATIVE_ERROR = 1e-12


def run(binary: Path, url: str, out: Path, load: str) -> Usage:
    flags = f"{load} --input-tokens 32 --progress none".split()
    return watch([str(binary), "run", url, *flags, "--out", str(out)], POLL_SECONDS, folder=out)


def estimated_mb(binary: Path, load: str) -> float:
    """The disk that `--dry-run` states."""
    text = subprocess.check_output([str(binary), "run", "127.0.0.1:1", "--dry-run", *load.split()], text=True)
    found = re.search(r"Disk +up to about ([\d.]+) (MB|GB)", text) or sys.exit(f"no disk is stated in:\n{text}")
    return float(found[1]) * {"MB": 1, "GB": 1000}[found[2]]


def percentile_errors(out: Path) -> list[float]:
    """How far each percentile in the summary is from NumPy's over `requests.parquet`, as a share of it."""
    stage, errors = json.loads((out / "summary.json").read_text())["stages"][0], []
    measured = [("warmup", "=", False), ("outcome", "=", "ok")]
    for metric in METRICS:
        column = pyarrow.parquet.read_table(out / "requests.parquet", columns=[metric], filters=measured)[metric]
        values, found = column.drop_null().to_numpy(), stage[metric] or {"count": 0}
        if found["count"] != len(values):
            sys.exit(f"the summary has {found['count']} values of {metric}, and the file has {len(values)}")
        if len(values):
            expected = numpy.percentile(values, list(PERCENTS.values()))
            errors += [abs(found[key] - it) / (it or 1) for key, it in zip(PERCENTS, expected, strict=True)]
    return errors


def sized_run(binary: Path, url: str, folder: Path, requests: int, tokens: int) -> dict[str, Any]:
    out = folder / f"{requests}x{tokens}"
    load = f"--concurrency 256 --requests {requests} --output-tokens {tokens}"
    usage = run(binary, url, out, load)
    chunks = pyarrow.parquet.read_metadata(out / "chunks.parquet").num_rows
    if chunks != requests * tokens:
        sys.exit(f"{chunks} chunks were saved of {requests * tokens}")
    errors, final_bytes, summary = percentile_errors(out), folder_bytes(out), (out / "summary.json").read_bytes()
    report = watch([str(binary), "report", str(out)], POLL_SECONDS)
    if (out / "summary.json").read_bytes() != summary:
        sys.exit("`report` gave another summary than `run`")
    shutil.rmtree(out)
    return {
        "requests": requests,
        "chunks": chunks,
        "run_mb": usage.peak_rss_bytes / 1e6,
        "report_mb": report.peak_rss_bytes / 1e6,
        "run_s": round(usage.seconds, 1),
        "report_s": round(report.seconds, 1),
        "final_folder_mb": final_bytes / 1e6,
        "peak_folder_mb": usage.peak_folder_bytes / 1e6,
        "peak_disk_mb": usage.peak_disk_bytes / 1e6,
        "estimated_disk_mb": estimated_mb(binary, load),
        "percentiles_checked": len(errors),
        "worst_percentile_error": float(max(errors, default=math.inf)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    parser.add_argument("--requests", type=int, default=500_000, help="other runs have a tenth and ten times as many")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, Simulator(args.binary, ["--instant"]) as simulator:
        runs = terse, wordy, short, long = [
            sized_run(args.binary, simulator.url, Path(folder), round(args.requests * scale), tokens)
            for scale, tokens in [(0.1, TOKENS), (0.1, MANY_TOKENS), (1, TOKENS), (10, TOKENS)]
        ]

    per_chunk = (wordy["run_mb"] - terse["run_mb"]) * 1e6 / (wordy["chunks"] - terse["chunks"])
    figures = {"runs": runs, "bytes_per_added_chunk": round(per_chunk, 2)}
    checks = {
        "memory of run": all(it["run_mb"] <= MAX_MB for it in runs),
        "memory of report": all(it["report_mb"] <= MAX_MB for it in runs),
        "memory for each chunk": per_chunk <= MAX_BYTES_PER_CHUNK,
        "percentiles": all(it["worst_percentile_error"] <= MAX_RELATIVE_ERROR for it in runs),
        "peak of the folder": all(
            it["peak_folder_mb"] <= it["final_folder_mb"] * MAX_FOLDER_RATIO + SEGMENT_MB for it in (short, long)
        ),
        "estimate of the disk": all(it["peak_disk_mb"] <= it["estimated_disk_mb"] for it in runs),
        "report time": long["report_s"] <= short["report_s"] * MAX_REPORT_RATIO,
    }
    conclude(figures, checks)


if __name__ == "__main__":
    main()
