"""Tables of results, and their places in the docs."""

import argparse
import platform
import re
from collections.abc import Collection
from datetime import date
from pathlib import Path
from typing import Any

import torch

DOCS = Path(__file__).parent.parent / "docs/performance.md"


def parse_arguments(
    description: str | None, tables: Collection[str], **options: dict[str, Any]
) -> argparse.Namespace:
    """Reads the arguments that every benchmark takes, and a benchmark's own `options`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("corpus", type=Path, help="a folder of gzipped JSON Lines files")
    parser.add_argument("tables", nargs="*", help=f"by default all of: {', '.join(tables)}")
    parser.add_argument("--write", action="store_true", help="put the tables in the docs")
    for name, settings in options.items():
        parser.add_argument(f"--{name}", **settings)
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.tables) - set(tables):
        parser.error(f"no table named {', '.join(unknown)}")
    return arguments


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}"


def machine(on_gpu: bool = False) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    gpu = f", {torch.cuda.get_device_name()}" if on_gpu else ""
    return (
        f"{found[1] if found else platform.machine()}, {torch.get_num_threads()} threads{gpu}; "
        f"Python {platform.python_version()}, torch {torch.__version__}; {date.today()}"
    )


def publish(name: str, text: str, write: bool) -> None:
    """Prints a result; with `write`, also puts it between its two markers in the docs."""
    print(f"\n## {name}\n\n{text}", flush=True)
    if write:
        before, rest = DOCS.read_text(encoding="utf-8").split(f"<!-- {name} -->\n")
        DOCS.write_text(
            f"{before}<!-- {name} -->\n\n{text}\n\n{rest[rest.index('<!-- end -->') :]}",
            encoding="utf-8",
        )
