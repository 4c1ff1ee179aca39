#!/usr/bin/env python3
"""Fails if Rust source files import each other in a circle, and names the imports that close each circle.

A file imports the file that defines a name, however many `pub use` lines lie between. Declaring a module and
re-exporting from it are no imports, and neither is anything in a test module.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Names = tuple[str, ...]
Imports = dict[Path, dict[Path, str]]

COMMENT_OR_STRING = re.compile(r"""//[^\n]*|r(#+)".*?"\1|'(?:\\.|[^\\'])'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
TEST_MODULE = re.compile(r"#\[cfg\(test\)\]\s*mod \w+ \{.*", re.DOTALL)
USE = re.compile(r"^\s*(pub(?:\([^)]*\))? )?use ([^;]+);", re.MULTILINE)
PATH = re.compile(r"\b\w+(?:::\w+)+")


def expand(tree: str) -> Iterator[tuple[str, Names]]:
    """Each name that a `use` brings in, with its path."""
    innermost = re.compile(r"([\w:]*)\{([^{}]*)\}")
    tree = re.sub(r"\s+", "", tree.replace(" as ", "@"))
    while innermost.search(tree):
        tree = innermost.sub(lambda group: ",".join(group[1] + it for it in group[2].split(",") if it), tree)
    for item in filter(None, tree.split(",")):
        path, _, alias = item.partition("@")
        names = tuple(path.removesuffix("::self").split("::"))
        yield alias or names[-1], names


class Crate:
    def __init__(self, root: Path, files: list[Path]) -> None:
        self.files: dict[Names, Path] = {}
        self.code: dict[Names, str] = {}
        for file in files:
            parts = file.relative_to(root).with_suffix("").parts
            module = parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts
            self.files[module] = file
            self.code[module] = TEST_MODULE.sub("", COMMENT_OR_STRING.sub("", file.read_text()))
        self.used = {
            module: {name: path for _, tree in USE.findall(code) for name, path in expand(tree)}
            for module, code in self.code.items()
        }

    def resolve(self, module: Names, path: Names, hops: int = 8) -> Names | None:
        """The module that defines what `path` names, if that is in this crate."""
        for position, name in enumerate(path):
            if name == "crate":
                module = ()
            elif name == "super":
                module = module[:-1]
            elif (*module, name) in self.files:
                module = (*module, name)
            elif hops and name in self.used[module]:
                return self.resolve(module, self.used[module][name] + path[position + 1 :], hops - 1)
            elif name != "self":
                return module if position else None
        return None

    def imports(self) -> Imports:
        found: Imports = {}
        for module, code in self.code.items():
            paths = [path for public, tree in USE.findall(code) if not public for _, path in expand(tree)]
            body = USE.sub("", code)
            paths += [tuple(path.split("::")) for path in PATH.findall(body)]
            paths += [
                path for name, path in self.used[module].items() if re.search(rf"\b{re.escape(name)}\b", body)
            ]
            targets = ((self.resolve(module, path), path) for path in paths)
            found[self.files[module]] = {
                self.files[target]: "::".join(path)
                for target, path in targets
                if target not in (None, module)
            }
        return found


def circles(imports: Imports) -> Iterator[list[str]]:
    while True:
        try:
            TopologicalSorter(imports).prepare()
            return
        except CycleError as error:
            files = error.args[1][::-1]
            yield [f"{file} uses {imports[file][used]}" for file, used in zip(files, files[1:], strict=False)]
            del imports[files[-2]][files[-1]]


def main() -> int:
    listed = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard", "*/src/*.rs"], text=True
    )
    crates: dict[Path, list[Path]] = {}
    for file in map(Path, listed.split()):
        if file.exists() and not {"tests", "tests.rs", "bin"} & set(file.parts[2:]):
            crates.setdefault(Path(*file.parts[:2]), []).append(file)
    found = [circle for root, files in crates.items() for circle in circles(Crate(root, files).imports())]
    for circle in found:
        print(
            "These files import each other. Move what they share into a file of its own:", *circle, sep="\n  "
        )
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
