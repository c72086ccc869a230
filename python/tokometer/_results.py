"""What the commands return and raise."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow


@dataclass(frozen=True)
class Result:
    """A saved run."""

    location: str
    """Its folder, or its address in S3."""
    summary: dict[str, Any] = field(repr=False)
    """The contents of `summary.json`."""

    @property
    def stages(self) -> list[dict[str, Any]]:
        return list(self.summary["stages"])

    @property
    def passed(self) -> bool:
        """Whether every target and gate held."""
        return not self.summary["failures"]

    @property
    def warnings(self) -> list[dict[str, Any]]:
        """The reasons to doubt its figures, and the notes on them."""
        return [warning for part in [self.summary, *self.stages] for warning in part["warnings"]]

    def requests(self) -> pyarrow.Table:
        """A row for each request, those of the warm-up and of every shard too. It needs pyarrow."""
        try:
            import pyarrow.parquet
        except ImportError as error:
            raise ImportError("a table needs pyarrow: pip install pyarrow") from error
        folder = Path(self.location)
        files = sorted([*folder.glob("requests.parquet"), *folder.glob("shard-*-of-*/requests.parquet")])
        if not files:
            raise Error(
                f"{self.location} has no requests.parquet on this machine. "
                "Copy a run from S3 first, and complete one that was killed with `tokometer report`."
            )
        return pyarrow.concat_tables(pyarrow.parquet.read_table(file) for file in files)

    def __fspath__(self) -> str:
        return self.location


@dataclass(frozen=True)
class Comparison:
    regressed: bool
    """A gated figure is worse beyond both the noise and the threshold."""
    inconclusive: bool
    """No figure regressed, but the noise leaves room for it."""
    details: dict[str, Any] = field(repr=False)
    """What `compare --format json` prints."""


@dataclass(frozen=True)
class Twin:
    path: Path
    details: dict[str, Any] = field(repr=False)
    """The contents of its file, with its errors under `validation`."""

    def __fspath__(self) -> str:
        return str(self.path)


class Error(Exception):
    """A command gave no usable result. `result` is what it saved, if anything."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


class InputError(Error):
    """A flag or a file is wrong."""


class UnreachableError(Error):
    """The server cannot be reached, or refuses the first requests."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a command. `result` is the part of the run that was saved, if any."""

    def __init__(self, result: Result | None = None) -> None:
        super().__init__(f"the run so far is in {result.location}" if result else "nothing was saved")
        self.result = result
