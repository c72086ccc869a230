"""Reads a model's Hugging Face files and writes a GGUF file, for the converters beside this one.

llama.cpp's own converter needs PyTorch, and conda-forge's package leaves it out.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Tensor = NDArray[np.float32]
Json = dict[str, Any]


def read_tensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    """The weights. A safetensors file is the length of its JSON index, that index, and then the data."""
    with path.open("rb") as file:
        index: Json = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
        index.pop("__metadata__", None)
        for name, entry in index.items():
            start, end = entry["data_offsets"]
            file.seek(data_start + start)
            data = file.read(end - start)
            if entry["dtype"] == "F32":
                yield name, np.frombuffer(data, dtype="<f4").reshape(entry["shape"])
            elif entry["dtype"] == "BF16":
                # A bfloat16 is the upper half of a float32.
                halves = np.zeros((len(data) // 2, 2), dtype="<u2")
                halves[:, 1] = np.frombuffer(data, dtype="<u2")
                yield name, halves.view("<f4").reshape(entry["shape"])
            elif entry["dtype"] != "I64":
                raise SystemExit(f"{path}: {name} is {entry['dtype']}; expected F32 or BF16")


def convert(architecture: str, fill: Callable[[gguf.GGUFWriter, Path, Json], None]) -> None:
    """Runs a converter's command line. `fill` gets the writer, the model's folder and its config."""
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path, help="the model's downloaded files")
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    arguments = parser.parse_args()
    writer = gguf.GGUFWriter(arguments.output, architecture)
    fill(writer, arguments.folder, json.loads((arguments.folder / "config.json").read_bytes()))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
