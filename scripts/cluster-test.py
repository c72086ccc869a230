"""The steps of cluster-test.sh that read Parquet or JSON."""

import base64
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.parquet

PLAN = [
    "stage",
    "request",
    "conversation",
    "turn",
    "class",
    "planned_input_tokens",
    "planned_output_tokens",
    "output_tokens",
    "outcome",
]


def requests(run: str) -> list[str]:
    files = Path(run).rglob("requests.parquet")
    tables = (pyarrow.parquet.read_table(file, columns=PLAN) for file in files)
    return sorted(json.dumps(row) for table in tables for row in table.to_pylist())


def same_requests(whole: str, sharded: str) -> None:
    expected, found = requests(whole), requests(sharded)
    if not expected or found != expected:
        sys.exit(f"{len(found)} requests for {len(expected)}: {set(found) ^ set(expected)}")
    print(f"The shards hold the same {len(found)} requests as the unsharded run.")


def complete(whole: str) -> None:
    """Holds the merged summary on standard input against the unsharded one."""

    def facts(summary: Any) -> Any:
        return summary["tags"], [stage["requests"] for stage in summary["stages"]]

    expected = facts(json.loads(Path(whole, "summary.json").read_text()))
    found = facts(json.load(sys.stdin))
    if found != expected or found[1][0]["ok"] != found[1][0]["planned"]:
        sys.exit(f"merged: {found}; unsharded: {expected}")
    print(f"Merged: {found[1]}")


def expand(text: str, variables: dict[str, str]) -> str:
    """Kubernetes' rule: `$$` is a dollar sign, and `$(NAME)` a variable if there is one."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)",
        lambda found: "$" if found[0] == "$$" else variables.get(found[1], found[0]),
        text,
    )


def run_pods() -> None:
    """Does the kubelet's part for the Job, Secret and ConfigMap on standard input."""
    job, secret, config_map = json.load(sys.stdin)["items"]
    (container,) = job["spec"]["template"]["spec"]["containers"]
    (mount,) = container["volumeMounts"]
    if container["envFrom"][0]["secretRef"]["name"] != secret["metadata"]["name"]:
        sys.exit("the Job names another Secret")
    variables = {name: base64.b64decode(text).decode() for name, text in secret["data"].items()}
    for variable in container["env"]:
        variables[variable["name"]] = variables[variable["valueFrom"]["secretKeyRef"]["key"]]

    # No container runs here, so a local folder stands in for the mount.
    folder = Path("mount").absolute()
    folder.mkdir()
    for name, text in config_map["binaryData"].items():
        content = base64.b64decode(text).replace(mount["mountPath"].encode(), bytes(folder))
        (folder / name).write_bytes(content)
    command = [
        expand(word, variables).replace(mount["mountPath"], str(folder))
        for word in container["command"] + container["args"]
    ]
    variables["PATH"] = os.environ["PATH"]
    pods = [
        subprocess.Popen(
            command,
            env=variables | {"JOB_COMPLETION_INDEX": str(index)},
            cwd=folder,
            stdout=subprocess.DEVNULL,
        )
        for index in range(job["spec"]["completions"])
    ]
    codes = [pod.wait() for pod in pods]
    if any(codes):
        sys.exit(f"the pods ended with {codes}")


if __name__ == "__main__":
    steps: dict[str, Callable[..., None]] = {"same-requests": same_requests, "complete": complete, "run-pods": run_pods}
    steps[sys.argv[1]](*sys.argv[2:])
