"""Count HEIR's test files that heirlog reads and prints back to the same IR, by heir-opt's generic print of both.

python -m benchmarks.round_trip HEIR_CHECKOUT

A file counts if it is under tests/, has the word "secret", and heir-opt parses every part of it. Each is tried as it is
written, as heir-opt prints it, and as heir-opt prints it with locations.
"""

import subprocess
import sys
from collections import Counter
from pathlib import Path

from heirlog.heir.tools import find_tool
from heirlog.ir.syntax import parts
from heirlog.ir.syntax.reader import parse
from heirlog.support.errors import HeirlogError

GENERIC = "--mlir-print-op-generic"
PRINTINGS = {"as written": None, "as heir-opt prints it": (), "with locations": ("--mlir-print-debuginfo",)}


def heir_opt(text: str, *flags: str) -> str | None:
    """None if heir-opt refuses the text. It can print an error and exit 0."""
    command = [str(find_tool("heir-opt")), "--split-input-file", *flags]
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", timeout=600)
    return None if done.returncode or "error:" in done.stderr else done.stdout


def fault(text: str, name: str, expected: str) -> str | None:
    """Why the text does not come back as the same IR."""
    try:
        printed = ["\n" if part.blank else str(parse(part.text, name)) for part in parts.split(text)]
    except HeirlogError as refusal:
        return f"refused: {str(refusal).splitlines()[0]}"
    return None if heir_opt(parts.SEPARATOR.join(printed), GENERIC) == expected else f"changed: {name}"


def main(checkout: Path) -> int:
    tried, outcomes = Counter[str](), Counter[tuple[str, str]]()
    for path in sorted((checkout / "tests").rglob("*.mlir")):
        source = path.read_text(encoding="utf-8")
        if "secret" not in source or (original := heir_opt(source, GENERIC)) is None:
            continue
        for printing, flags in PRINTINGS.items():
            text = source if flags is None else heir_opt(source, *flags)
            if text is None:
                continue
            # heir-opt cannot read back all that it prints, such as a secret.generic with a location.
            expected = heir_opt(text, GENERIC) or original
            tried[printing] += 1
            if why := fault(text, str(path.relative_to(checkout)), expected):
                print(f"{printing}: {why}")
            outcomes[printing, (why or "same").partition(":")[0]] += 1
    if not tried:
        sys.exit(f"{checkout}/tests has no file that mentions secrets and that heir-opt parses")
    for printing, count in tried.items():
        same, refused, changed = (outcomes[printing, outcome] for outcome in ("same", "refused", "changed"))
        print(f"{printing}: {same} of {count} the same ({same / count:.1%}), {refused} refused, {changed} changed")
    return int(any(outcome == "changed" for _, outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
