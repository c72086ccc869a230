#!/usr/bin/env python3
"""Measures the memory of runs from workload files of 100 MB and 1 GB, and how fast absurd files are refused.

    bench/large_workloads.py target/release/tokometer

It needs pyarrow and 3 GB of disk, and exits with 1 if a figure misses its limit.
"""

import argparse
import csv
import gzip
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

from workload_scale import check, measure, simulator

MAX_MEGABYTES = 150
MAX_REFUSAL_SECONDS = 5
MEMORY_CAP_KB = 1_000_000
REQUESTS = 20_000
Row = dict[str, object]


def prompts() -> Iterator[Row]:
    """Rows of about 1 kB, whose text hardly compresses."""
    draw = random.Random(1)
    while True:
        yield {"prompt": draw.randbytes(450).hex(" ", 4), "output_tokens": 2}


def trace() -> Iterator[Row]:
    """Rows of about 200 bytes with times that are out of order, and ten new prefix blocks each."""
    draw = random.Random(1)
    for row in range(sys.maxsize):
        blocks = [row % 50, *range(10**9 + 10 * row, 10**9 + 10 * row + 10)]
        lengths = {"input_tokens": 176, "block_tokens": 16, "output_tokens": 2}
        yield {"at_ms": row + draw.randrange(1000), **lengths, "hash_ids": blocks}


def write(path: Path, size: int) -> None:
    """Writes rows until the file has `size` bytes."""
    rows = trace() if "trace" in path.name else prompts()
    with path.open("wb" if path.suffix == ".parquet" else "w") as file:
        if path.suffix == ".parquet":
            import pyarrow.parquet  # noqa: PLC0415

            table = pyarrow.Table.from_pylist(list(islice(rows, 20_000)))
            with pyarrow.parquet.ParquetWriter(file, table.schema) as writer:
                while file.tell() < size:
                    writer.write_table(table)
                    table = pyarrow.Table.from_pylist(list(islice(rows, 20_000)))
            return
        sheet = csv.DictWriter(file, ["prompt", "output_tokens"])
        if path.suffix == ".csv":
            sheet.writeheader()
        while file.tell() < size:
            if path.suffix == ".csv":
                sheet.writerows(islice(rows, 1000))
            else:
                file.writelines(json.dumps(row) + "\n" for row in islice(rows, 1000))


def large_file(binary: str, folder: Path, name: str, size: int) -> bool:
    path = folder / name
    # A child's peak memory starts at its parent's, so this process must stay small.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write, path, size).result()
    with simulator(binary, folder) as url:
        run = [binary, "run", url, "--workload", name, "--concurrency", "16", "--requests", str(REQUESTS), "--out"]
        costs = {
            "run": measure([*run, f"run-{size}-{name}"], folder),
            "shuffled": measure([*run, f"shuffled-{size}-{name}", "--shuffle"], folder),
            "all rows described, shuffled": measure([binary, "workload", name, "--shuffle"], folder),
        }
    path.unlink()
    figure = "; ".join(f"{job} {megabytes:.0f} MB in {seconds:.0f} s" for job, (seconds, megabytes) in costs.items())
    holds = all(megabytes <= MAX_MEGABYTES for _, megabytes in costs.values())
    return check(f"{size // 10**6} MB of {name}", f"{figure} (limit {MAX_MEGABYTES} MB)", holds)


def repeated(head: str, item: str, megabytes: int) -> bytes:
    block = gzip.compress(item.encode() * (10**6 // len(item)))
    return gzip.compress(head.encode()) + block * megabytes


def refusals(binary: str, folder: Path) -> bool:
    files = {
        "rows.txt.gz": repeated("", "a\n", 60),
        "rows.csv.gz": repeated("prompt\n", "a\n", 60),
        "rows.json.gz": repeated("[", '"a",', 60),
        "size.jsonl.gz": repeated("", json.dumps({"prompt": "a" * 985}) + "\n", 3000),
        "line.txt.gz": repeated("", "a", 500),
        "string.jsonl.gz": repeated('{"prompt": "', "a", 500),
        "ids.jsonl.gz": repeated('{"input_ids": [', "1,", 100) + gzip.compress(b"1]}"),
        "cells.csv.gz": repeated("prompt,x\na", ",", 500),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    with (folder / "size.txt").open("wb") as sparse:
        sparse.truncate(65 << 30)
    held = True
    for name in [*files, "size.txt"]:
        start = time.monotonic()
        capped = ["sh", "-c", f'ulimit -v {MEMORY_CAP_KB} && exec "$0" workload {name}', binary]
        result = subprocess.run(capped, cwd=folder, capture_output=True, text=True, check=False)
        seconds = time.monotonic() - start
        figure = f"exit {result.returncode} in {seconds:.1f} s: {result.stderr.strip()[:110]}"
        held &= check(f"refusal of {name}", figure, result.returncode == 2 and seconds < MAX_REFUSAL_SECONDS)
    return held


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--megabytes", type=int, nargs="*", default=[100, 1000])
    args = parser.parse_args()
    binary = str(args.binary.resolve())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        results = [refusals(binary, folder)]
        for megabytes in args.megabytes:
            files = ["prompts.jsonl", "prompts.csv", "prompts.parquet", "trace.jsonl"]
            results += [large_file(binary, folder, file, megabytes * 10**6) for file in files]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
