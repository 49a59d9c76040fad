"""Runs clang-tidy on the sources that are named on standard input.

    tidy.py BUILD_FOLDER

Nearly all of clang-tidy's time goes to the standard headers. So sources that are compiled alike are
checked together, as one unit that includes them all, unless they have a private name in common.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

MOST_SOURCES = 24
# Clang cannot read GCC's precompiled headers, and its warnings are not GCC's.
NOT_FOR_CLANG = re.compile(
    r" -include \S*cmake_pch\.hxx| -Winvalid-pch| -fpch-preprocess| -Werror| -[oc] \S+"
)
PRIVATE_PART = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
DECLARED_NAME = re.compile(
    r"^(?:(?:class|struct|enum class|enum|using|concept) (\w+)\b(?!::)"
    r"|[\w\[][^=(\n]*?\b(\w+)(?:\[\w*\])?(?: =|\(|\{|;))",
    re.MULTILINE,
)
# These include themselves, or cannot stand twice in one program.
STANDS_ALONE = re.compile(r"HWY_TARGET_INCLUDE|^int main\(", re.MULTILINE)


@dataclass
class Unit:
    folder: Path
    flags: str
    sources: list[Path] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    is_open: bool = True


def private_names(text: str) -> set[str]:
    found = (match for part in PRIVATE_PART.findall(text) for match in DECLARED_NAME.findall(part))
    return {kind or other for kind, other in found} - {
        "TEST",
        "TEST_F",
        "TEST_P",
        "INSTANTIATE_TEST_SUITE_P",
        "static_assert",
    }


def group(sources: list[Path], commands: dict[Path, str]) -> list[Unit]:
    units: list[Unit] = []
    for source in sources:
        flags = NOT_FOR_CLANG.sub("", commands[source]).partition(" ")[2]
        text = source.read_text()
        names = private_names(text)
        joins = source.suffix == ".cpp" and not STANDS_ALONE.search(text)
        folder = next(path for path in source.parents if (path / "CMakeLists.txt").exists())
        alike = (u for u in units if joins and u.is_open and (u.folder, u.flags) == (folder, flags))
        unit = next((u for u in alike if not u.names & names), None) or Unit(folder, flags)
        if not unit.sources:
            units.append(unit)
        unit.sources.append(source)
        unit.names |= names
        unit.is_open = joins and len(unit.sources) < MOST_SOURCES
    return sorted(units, key=lambda unit: -len(unit.sources))


def check(unit: Unit) -> bool:
    *others, last = unit.sources
    included = [word for source in others for word in ("-include", str(source))]
    command = ["clang-tidy-19", "--quiet", str(last), "--", *shlex.split(unit.flags), *included]
    result = subprocess.run(
        [*command, "-fno-caret-diagnostics", "-ferror-limit=0"],
        check=False,
        text=True,
        capture_output=True,
    )
    if result.returncode != 0:
        print(result.stdout, result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    database = json.loads((Path(sys.argv[1]) / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): entry["command"] for entry in database}
    sources = [Path(line).absolute() for line in sys.stdin.read().splitlines()]
    for source in sources:
        if source not in commands:
            print(f"clang-tidy skipped {source}: it is not part of this build", file=sys.stderr)
    units = group([source for source in sources if source in commands], commands)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return int(not all(list(pool.map(check, units))))


if __name__ == "__main__":
    sys.exit(main())
