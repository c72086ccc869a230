"""Checks request bodies against the types of the OpenAI and Anthropic SDKs.

    sdk_types.py FILE

Each line of FILE is {"api": ..., "body": ...}. For each, one line is printed: `ok`, or what is wrong. Pydantic is not
used, because it lets unknown keys pass and checks an Iterable only when it is read.
"""

import json
import sys
from importlib import import_module
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

TYPES = {
    "chat": ("openai.types.chat.completion_create_params", "CompletionCreateParamsStreaming"),
    "completions": ("openai.types.completion_create_params", "CompletionCreateParamsStreaming"),
    "responses": ("openai.types.responses.response_create_params", "ResponseCreateParamsStreaming"),
    "messages": ("anthropic.types.message_create_params", "MessageCreateParamsStreaming"),
}


def problems(value: Any, kind: Any, path: str) -> list[str]:
    origin, arguments = get_origin(kind), get_args(kind)
    mismatch = [f"{path} cannot be {json.dumps(value)[:80]}"]
    if kind in (object, Any):
        return []
    if origin in (Union, UnionType):
        return min((problems(value, option, path) for option in arguments), key=len)
    if origin is Literal:
        return [] if value in arguments else mismatch
    if is_typeddict(kind):
        return object_problems(value, kind, path) if isinstance(value, dict) else mismatch
    if origin is None:
        return [] if type(value) is kind or (kind is float and type(value) is int) else mismatch
    if origin is dict:
        if not isinstance(value, dict):
            return mismatch
        return [found for key, item in value.items() for found in problems(item, arguments[1], f"{path}.{key}")]
    # The other generic types in the SDKs are kinds of sequence.
    if not isinstance(value, list):
        return mismatch
    return [found for index, item in enumerate(value) for found in problems(item, arguments[0], f"{path}[{index}]")]


def is_required(kind: Any) -> bool:
    return is_required(get_args(kind)[0]) if get_origin(kind) is Annotated else get_origin(kind) is Required


def object_problems(value: dict[str, Any], kind: Any, path: str) -> list[str]:
    fields = get_type_hints(kind)
    required = [key for key, field in get_type_hints(kind, include_extras=True).items() if is_required(field)]
    found = [f"{path}.{key} is missing" for key in required if key not in value]
    for key, item in value.items():
        found += problems(item, fields[key], f"{path}.{key}") if key in fields else [f"{path}.{key} is unknown"]
    return found


def main() -> None:
    for line in Path(sys.argv[1]).read_text().splitlines():
        request = json.loads(line)
        module, name = TYPES[request["api"]]
        print("; ".join(problems(request["body"], getattr(import_module(module), name), "body")) or "ok")


if __name__ == "__main__":
    main()
