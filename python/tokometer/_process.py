"""Finds the program and runs it."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from ._flags import Flag, arguments
from ._results import Error, InputError, Interrupted, Result, UnreachableError

ERRORS = {2: InputError, 3: UnreachableError}
INTERRUPTED = 130
KEPT_LINES = 200


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: str
    stderr: str
    was_interrupted: bool

    def document(self) -> Any:
        """The JSON that it printed, or `None`."""
        try:
            return json.loads(self.stdout)
        except ValueError:
            return None

    def exception(self, result: Result | None = None) -> BaseException:
        if self.was_interrupted or self.code == INTERRUPTED:
            return Interrupted(result)
        _, found, message = f"\n{self.stderr}".partition("\nerror: ")
        reasons = " ".join(failure["message"] for failure in result.summary["failures"]) if result else ""
        text = message if found else reasons or self.stderr or f"tokometer ended with code {self.code}"
        return ERRORS.get(self.code, Error)(text.strip(), result)


def program() -> str:
    """The program of this package's own wheel comes before any other on the path."""
    try:
        installed = [str(file.locate()) for file in metadata.files("tokometer") or [] if file.name == "tokometer"]
    except metadata.PackageNotFoundError:
        installed = []
    found = next(filter(None, map(shutil.which, [*installed, "tokometer"])), None)
    if found is None:
        raise Error("the tokometer program is neither installed with this package nor on the PATH")
    return found


def call(command: str, positional: Sequence[str], flags: Mapping[str, Flag], quiet: bool) -> Finished:
    flags, environment = dict(flags), dict(os.environ)
    # Other users of the machine can read a command line.
    key = flags.pop("api_key", None)
    if key is not None:
        environment["TOKOMETER_API_KEY"] = str(key)
        flags["api_key_env"] = "TOKOMETER_API_KEY"
    lines: deque[str] = deque(maxlen=KEPT_LINES)

    def pass_on(stream: Iterable[str]) -> None:
        for line in stream:
            lines.append(line)
            if not quiet:
                with contextlib.suppress(OSError, ValueError):
                    print(line, end="", file=sys.stderr, flush=True)

    # In a session of its own it gets Ctrl-C once, from us. A second one would end it before it has saved.
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8") as stdout,
        subprocess.Popen(
            [program(), command, *arguments(flags), "--", *positional],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
            env=environment,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as process,
    ):
        reader = threading.Thread(target=pass_on, args=[process.stderr], daemon=True)
        reader.start()
        was_interrupted = wait(process)
        reader.join()
        stdout.seek(0)
        return Finished(process.returncode, stdout.read(), "".join(lines), was_interrupted)


def wait(process: subprocess.Popen[str]) -> bool:
    """Passes each Ctrl-C on, and returns whether there was one. Any other exception stops the load too."""
    was_interrupted = False
    while True:
        try:
            process.wait()
            return was_interrupted
        except KeyboardInterrupt:
            was_interrupted = True
            process.send_signal(signal.SIGINT)
        except BaseException:
            process.send_signal(signal.SIGINT)
            raise
