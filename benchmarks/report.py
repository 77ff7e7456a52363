"""Tables of results, and their places in the docs."""

import platform
import re
from datetime import date
from pathlib import Path

import torch

DOCS = Path(__file__).parent.parent / "docs/performance.md"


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
