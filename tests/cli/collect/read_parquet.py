"""Reads the Parquet files of a test with pandas and with DuckDB, and checks what they hold."""

import sys
from importlib import import_module
from pathlib import Path

# Imported by name, so that this file type-checks where they are not installed.
duckdb = import_module("duckdb")
pd = import_module("pandas")


def check(path: Path, rows: int, column: str, total: float) -> None:
    for frame in (pd.read_parquet(path), duckdb.read_parquet(str(path)).df()):
        assert (len(frame), frame[column].sum()) == (rows, total), (path, frame)


def main(scratch: Path, fixture: Path) -> None:
    run = scratch / "in" / "run"
    check(scratch / "all.parquet", 5, "requests_ok", 34)
    check(scratch / "theirs.parquet", 5, "failed_requests", 9)
    check(run / "requests.parquet", 3, "ttft_ms", 400)
    check(run / "chunks.parquet", 22, "read_lag_us", 440)
    check(run / "server.parquet", 0, "value", 0)
    check(run / "timings.parquet", 0, "server_queue_ms", 0)
    check(fixture / "server.parquet", 4, "value", 2.5)
    check(fixture / "timings.parquet", 1, "server_prefill_ms", 20.5)
    first_tokens = duckdb.sql(
        f"select min(at_ns - sent_ns) / 1e6 as ms from '{run}/chunks.parquet'"
        f" join '{run}/requests.parquet' using (seq) group by seq order by ms"
    )
    assert first_tokens.fetchall() == [(100.0,), (300.0,)]


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
