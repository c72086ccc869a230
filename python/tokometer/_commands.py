"""The program's commands as functions. Each keyword is a flag, with `_` for `-`."""

from __future__ import annotations

import json
import os
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Union

from ._flags import Flag
from ._process import call
from ._results import Comparison, InputError, Result, Twin

Location = Union[str, "os.PathLike[str]"]


def run(*urls: Location, out: Location | None = None, quiet: bool = False, **flags: Flag) -> Result:
    """Benchmarks a server. A scenario file or an earlier result may stand among `urls`."""
    return benchmark("run", urls, out, quiet, flags)


def capacity(*urls: Location, out: Location | None = None, quiet: bool = False, **flags: Flag) -> Result:
    """Finds the highest load that meets `slo`. The answer is `summary["capacity"]`."""
    return benchmark("capacity", urls, out, quiet, flags)


def versus(*urls: Location, out: Location | None = None, quiet: bool = False, **flags: Flag) -> Result:
    """Compares servers or settings in one run. The answer is `summary["versus"]`."""
    return benchmark("versus", urls, out, quiet, flags)


def predict(twin: Location, *, out: Location | None = None, quiet: bool = False, **flags: Flag) -> Result:
    """Predicts a run or a capacity from a twin, without the server."""
    return benchmark("predict", [twin], out, quiet, flags)


def fit(*sources: Location, out: Location = "twin.json", quiet: bool = False, **flags: Flag) -> Twin:
    """Fits a twin to the server at a URL, or to saved results."""
    finished = call("fit", [os.fspath(source) for source in sources], {**flags, "out": out}, quiet)
    if finished.code != 0 or finished.was_interrupted:
        raise finished.exception()
    return Twin(Path(out).absolute(), json.loads(Path(out).read_text(encoding="utf-8")))


def compare(base: Location | Sequence[Location], new: Location | Sequence[Location], **flags: Flag) -> Comparison:
    """Says whether `new` is worse than `base`. Each is one run, or a list of repeats."""
    finished = call("compare", [], {**flags, "base": base, "new": new, "format": "json"}, quiet=False)
    details = finished.document()
    if finished.code not in (0, 1) or details is None or finished.was_interrupted:
        raise finished.exception()
    return Comparison(details["regressed"], details["inconclusive"], details)


def load(location: Location) -> Result:
    """Opens a saved run."""
    finished = call("report", [os.fspath(location)], {"format": "json"}, quiet=False)
    summary = finished.document()
    if finished.code not in (0, 1) or summary is None or finished.was_interrupted:
        raise finished.exception()
    if isinstance(summary, list):
        raise InputError(f"{os.fspath(location)} holds {len(summary)} runs; name one of them")
    return Result(lasting(location), summary)


def benchmark(
    command: str, positional: Sequence[Location], out: Location | None, quiet: bool, flags: dict[str, Flag]
) -> Result:
    location = lasting(out or f"runs/{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:4]}")
    finished = call(command, [os.fspath(word) for word in positional], {**flags, "out": location, "json": True}, quiet)
    summary = finished.document()
    if summary is None:
        raise finished.exception()
    result = Result(location, summary)
    has_figures = any(stage["requests"]["ok"] for stage in result.stages)
    has_error = "\nerror: " in f"\n{finished.stderr}"
    only_missed_a_gate = finished.code == 1 and not result.passed and has_figures and not has_error
    if finished.was_interrupted or not (finished.code == 0 or only_missed_a_gate):
        raise finished.exception(result)
    return result


def lasting(location: Location) -> str:
    """A location that still holds when the working folder changes."""
    text = os.fspath(location)
    return text if "://" in text else os.path.abspath(text)
