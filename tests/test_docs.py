"""Runs every example: the docs' Python blocks, the docstrings, the recipes and the notebooks."""

import doctest
import importlib
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import UNCASED, hub_folder, pretrained

import lodestar_torch as lt

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text(encoding="utf-8")
]
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("lodestar_torch/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
TEXTS = [f"Row {i}: naïve 中文 " + "tokenization " * (i % 70) for i in range(101)]

# In a new network namespace, brings up the loopback device and runs the command.
LOOPBACK_ONLY = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


@pytest.mark.hub
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    shutil.copy(Path(hub_folder(UNCASED), "vocab.txt"), tmp_path)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        exec(block, names)
        # A line `expression  # => value` is a claim about the block's result.
        for expression, value in re.findall(r"^(.*?)  # => (.*)$", block, re.MULTILINE):
            assert repr(eval(expression, names)) == value


@pytest.mark.hub
@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_docstrings(name):
    """The examples may use `lt`, and the `tok` that the package's own docstring makes."""
    module = importlib.import_module(name)
    for model in re.findall(r'from_pretrained\("([\w-]+/[\w-]+)"', inspect.getsource(module)):
        hub_folder(model)
    names = {"lt": lt, "tok": pretrained(UNCASED)}
    failed, attempted = doctest.testmod(module, globs=names, optionflags=doctest.ELLIPSIS)
    assert attempted
    assert not failed


@pytest.mark.hub
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook(path, tmp_path):
    import nbclient
    import nbformat

    hub_folder(UNCASED)
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=tmp_path, timeout=600)
    assert any("data" in output for cell in notebook.cells for output in cell.get("outputs", ()))


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook_is_saved_with_clean_outputs(path):
    """`scripts/run_notebooks.py` saves them so."""
    cells = [cell for cell in json.loads(path.read_bytes())["cells"] if "outputs" in cell]
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert any("data" in output for output in outputs)
    assert not re.search(r"'stderr'|'error'|site-packages|it/s\]|widget-view", repr(outputs))


def run_isolated(*arguments, **environment):
    """Both engines listen on the network, and Ray asks cloud metadata services where it runs."""
    unshare = ["unshare", "--net", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs a network namespace")
    command = [*unshare, sys.executable, "-c", LOOPBACK_ONLY, *map(str, arguments)]
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stderr[-3000:]


def expected_ids():
    ids, bounds = pretrained(UNCASED).encode_ragged(TEXTS, max_length=128)
    return {row: part.tolist() for row, part in enumerate(ids.split(bounds.diff().tolist()))}


@pytest.mark.hub
def test_torchrun_recipe(tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    job = [
        ROOT / "docs/recipes/torchrun_job.py",
        hub_folder(UNCASED),
        tmp_path / "texts.txt",
        tmp_path,
    ]
    run_isolated(*launcher, *job, GLOO_SOCKET_IFNAME="lo")
    found = {
        int(row): ids[mask.bool()].tolist()
        for rank in range(2)
        for batch in torch.load(tmp_path / f"rank{rank}.pt")
        for row, ids, mask in zip(
            batch["row"], batch["input_ids"], batch["attention_mask"], strict=True
        )
    }
    assert found == expected_ids()


@pytest.mark.hub
def test_ray_recipe(tmp_path):
    import pandas as pd

    (tmp_path / "in").mkdir()
    for part in range(2):
        pd.DataFrame({"text": TEXTS, "row": range(len(TEXTS))})[part::2].to_parquet(
            tmp_path / f"in/{part}.parquet"
        )
    job = [ROOT / "docs/recipes/ray_job.py", hub_folder(UNCASED), tmp_path / "in", tmp_path / "out"]
    run_isolated(
        *job,
        RAY_ADDRESS="local",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    )
    table = pd.read_parquet(tmp_path / "out")
    assert dict(zip(table["row"], map(list, table["input_ids"]), strict=True)) == expected_ids()
