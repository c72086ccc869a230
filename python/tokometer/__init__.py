"""Benchmarks LLM inference servers, through the `tokometer` program that is installed with this package."""

from ._commands import capacity, compare, fit, load, predict, run, versus
from ._flags import Flag
from ._results import Comparison, Error, InputError, Interrupted, Result, Twin, UnreachableError

__all__ = [
    "Comparison",
    "Error",
    "Flag",
    "InputError",
    "Interrupted",
    "Result",
    "Twin",
    "UnreachableError",
    "capacity",
    "compare",
    "fit",
    "load",
    "predict",
    "run",
    "versus",
]
