"""Turns keyword arguments into the program's flags."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Union

Scalar = Union[str, int, float, timedelta, "os.PathLike[str]"]
Flag = Union[None, bool, Scalar, Sequence[Scalar], Mapping[str, object]]
"""A flag's value. `None` and `False` leave the flag out, and `True` gives it without a value."""

# These take one comma list, and may not be repeated.
JOINED = {"slo", "threshold"}


def text(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, Sequence) and not isinstance(value, str):
        return ",".join(map(text, value))
    return str(value)


def arguments(flags: Mapping[str, Flag]) -> list[str]:
    words = []
    for keyword, value in flags.items():
        name = keyword.replace("_", "-")
        if value is True:
            words.append(f"--{name}")
        elif value is not None and value is not False:
            words.extend(f"--{name}={item}" for item in values(name, value))
    return words


def values(name: str, value: Flag) -> list[str]:
    if isinstance(value, Mapping):
        return [json.dumps(dict(value))] if name == "extra-body" else [f"{k}={text(v)}" for k, v in value.items()]
    if isinstance(value, Sequence) and not isinstance(value, str) and name not in JOINED:
        return [text(item) for item in value]
    return [text(value)]
