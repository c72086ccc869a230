#!/usr/bin/env python3
"""Fail if source files of one crate use each other in a circle.

A file uses another if it names an item that the other defines, directly or through a re-export. Declaring a module
and re-exporting from it are not uses. Tests are left out.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ModulePath = tuple[str, ...]
ROOT = Path(__file__).parent.parent
USE = re.compile(r"^\s*(pub(?:\([^)]*\))?\s+)?use\s+([^;]+);", re.MULTILINE)
INLINE_PATH = re.compile(r"(?<![\w:$])\w+(?:::\w+)+")
DEFINITION = r"\b(?:struct|enum|trait|type|fn|const|static)\s+{0}\b|^\s+{0} \{{"


def expand(tree: str) -> Iterator[ModulePath]:
    """The paths of a `use` tree such as `a::{b, c::{d, e}}`."""
    prefixes: list[ModulePath] = [()]
    path: ModulePath = ()
    for token in re.findall(r"[\w*]+|[{},]", re.sub(r"\sas\s+\w+", "", tree) + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
        elif token in ",}":
            if path:
                yield prefixes[-1] + path
            if token == "}":
                prefixes.pop()
        path = () if token in "{}," else (*path, token)


class Crate:
    def __init__(self, source: Path) -> None:
        self.files: dict[ModulePath, Path] = {}
        self.code: dict[ModulePath, str] = {}
        for file in sorted(source.rglob("*.rs")):
            parts = file.relative_to(source).with_suffix("").parts
            if not any(part.endswith("tests") for part in parts):
                module = parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts
                self.files[module] = file
                code = re.split(r"#\[cfg\(test\)\]\nmod \w+ \{", file.read_text())[0]
                self.code[module] = re.sub(r"(^|\s)//.*", "", code)

    def owner(self, module: ModulePath, path: ModulePath) -> ModulePath | None:
        """The module that defines what `path` names in `module`; None for another crate's item."""
        head, rest = path[0], path[1:]
        step = {"crate": (), "super": module[:-1], "self": module}.get(head, (*module, head))
        if step in self.code:
            return self.owner(step, rest) if rest else step
        if self.defines(module, head):
            return module
        for _, tree in USE.findall(self.code[module]):
            for used in expand(tree):
                if used[-1] == head and used != path and used[0] != head:
                    return self.owner(module, used + rest)
                is_glob = used[-1] == "*" and head[0].isupper() and used[0][0].islower()
                if is_glob and (source := self.owner(module, used[:-1])) and self.defines(source, head):
                    return source
        return None

    def defines(self, module: ModulePath, name: str) -> bool:
        return re.search(DEFINITION.format(re.escape(name)), self.code[module], re.MULTILINE) is not None

    def uses(self, module: ModulePath) -> set[ModulePath]:
        code = self.code[module]
        body = USE.sub("", code)
        paths = [tuple(path.split("::")) for path in INLINE_PATH.findall(body)]
        words = set(re.findall(r"\w+", body))
        for is_reexport, tree in USE.findall(code):
            paths += [path for path in expand(tree) if not is_reexport or path[-1] in words]
        owners = {self.owner(module, path[:-1] if path[-1] == "*" else path) for path in paths}
        return {owner for owner in owners if owner is not None and owner != module}

    def cycles(self) -> set[frozenset[ModulePath]]:
        reach = {module: self.uses(module) for module in self.code}
        for middle in reach:
            for reached in reach.values():
                if middle in reached:
                    reached |= reach[middle]
        return {frozenset(b for b in reach[a] if a in reach[b]) for a in reach if a in reach[a]}


def main() -> None:
    found = False
    for source in [ROOT / "src", *sorted(ROOT.glob("crates/*/src"))]:
        crate = Crate(source)
        for cycle in sorted(crate.cycles(), key=sorted):
            found = True
            print(f"These files of {source.relative_to(ROOT)} use each other in a circle:")
            for module in sorted(cycle):
                used = sorted(str(crate.files[other].relative_to(source)) for other in crate.uses(module) & cycle)
                print(f"  {crate.files[module].relative_to(source)} uses {', '.join(used)}")
    sys.exit(found)


if __name__ == "__main__":
    main()
