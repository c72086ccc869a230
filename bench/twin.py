#!/usr/bin/env python3
"""Fits a twin to a running server, and holds its predictions against workloads that the fit never saw.

    twin.py target/release/tokometer localhost:8000

Each workload is run on the server and predicted with the same seed. Prints a line of JSON for the fit, for each
workload and for the medians.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

FIGURES = [("ttft_ms", "p50"), ("ttft_ms", "p90"), ("tpot_ms", "mean")]
CHAT = "--input-tokens 100..500 --output-tokens 20..60"
WORKLOADS = {
    "long prompts": "--concurrency 2 --input-tokens 800..2000 --output-tokens 10..30",
    "long replies": "--concurrency 10 --input-tokens 30..200 --output-tokens 60..180",
    "overload": f"--concurrency 32 {CHAT}",
    "open loop": f"--rate 2 {CHAT}",
    "shared prefixes": f"--concurrency 6 --prefix-tokens 600 --prefix-groups 2 {CHAT}",
    "agent sessions": "--concurrency 5 --turns 5 --think-time 100ms..600ms "
    "--input-tokens 80..240 --output-tokens 10..40",
}


def scaled(flags: str, scale: float) -> list[str]:
    """The words of `flags`, with its lengths and its rate scaled."""

    def value(flag: str, text: str) -> str:
        if flag.endswith("-tokens"):
            return "..".join(str(max(4, round(int(part) * scale))) for part in text.split(".."))
        return f"{float(text) * scale**0.5:g}" if flag == "--rate" else text

    words = flags.split()
    return [word for flag, text in zip(words[::2], words[1::2], strict=True) for word in (flag, value(flag, text))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("url")
    parser.add_argument("--budget", default="3m", help="of the fit")
    parser.add_argument("--duration", default="15s", help="of each workload")
    parser.add_argument(
        "--scale", type=float, default=1, help="for a slow server: scales lengths, and rates by its root"
    )
    parser.add_argument("--slo", help="also compare the capacity for this target")
    parser.add_argument("--replicas", nargs=2, metavar=("N", "URL"), help="predict for this router over N such servers")
    parser.add_argument("--keep", type=Path, help="a folder for the twin and the runs; its measurements are used again")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.keep or Path(temporary)

        def summary(name: str, *words: str) -> Any:
            if words[0] == "predict":
                shutil.rmtree(folder / name, ignore_errors=True)
            if not (folder / name).exists():
                command = [args.binary, *words, "--progress", "none", "--out", folder / name]
                subprocess.run(command, capture_output=True, check=False)
            return json.loads((folder / name / "summary.json").read_text())

        twin = folder / "twin.json"
        measure = [args.url, "--wait", "10m", "--budget", args.budget, "--run-out", folder / "fit"]
        source = [folder / "fit"] if (folder / "fit").exists() else measure
        if subprocess.run([args.binary, "fit", *source, "--progress", "none", "--out", twin], check=False).returncode:
            raise SystemExit("the fit gave no twin")
        print(json.dumps({key: json.loads(twin.read_text())[key] for key in ("limits", "prefill")}), flush=True)
        replicas, url = args.replicas or ("1", args.url)
        predict = ["predict", str(twin), "--replicas", replicas]

        errors = []
        for name, flags in WORKLOADS.items():
            words = [*scaled(flags, args.scale), "--duration", args.duration, "--seed", "7"]
            measured = summary(name, "run", url, *words)["stages"][0]
            predicted = summary(f"{name}, predicted", *predict, *words)["stages"][0]
            errors.append([predicted[metric][key] / measured[metric][key] - 1 for metric, key in FIGURES])
            warned = any(warning["code"] == "beyond_evidence" for warning in predicted["warnings"])
            rounded = [round(error, 3) for error in errors[-1]]
            print(json.dumps({"workload": name, "errors": rounded, "beyond_evidence": warned}), flush=True)
        medians = [statistics.median(map(abs, column)) for column in zip(*errors, strict=True)]
        print(
            json.dumps(
                {"median_errors": {".".join(key): round(it, 3) for key, it in zip(FIGURES, medians, strict=True)}}
            )
        )

        if args.slo:
            words = [*CHAT.split(), "--slo", args.slo]
            measured = summary("capacity", "capacity", url, *words, "--budget", args.budget)["capacity"]
            predicted = summary("capacity, predicted", *predict, *words)["capacity"]
            sides = {"measured": measured, "predicted": predicted}
            print(json.dumps({side: [it["low"], it["value"], it["high"]] for side, it in sides.items()}))


if __name__ == "__main__":
    main()
