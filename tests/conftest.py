import os

import torch

# Triton reads this when it is imported. With a GPU, the same tests run on it instead.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

import pytest
from hypothesis import HealthCheck, settings
from support import PIECES, TRITON_DEVICE, small

settings.register_profile(
    "quick",
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=5_000, derandomize=False
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(params=["cpu", "triton"])
def where(request, monkeypatch):
    """Keywords that choose a matcher. The test fails unless that matcher, and it alone, ran."""
    from lodestar_torch.batch import pipeline

    ran = set()

    def watch(owner, method, name):
        original = getattr(owner, method)

        def watched(*args, **kwargs):
            ran.add(name)
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, method, watched)

    def plan(job, *args, original=pipeline._encode):
        if job.device_ids is None:
            ran.add("cpu")
        return original(job, *args)

    monkeypatch.setattr(pipeline, "_encode", plan)
    if request.param == "cpu":
        yield {"matcher": "cpu", "device": "cpu"}
        assert ran == {"cpu"}
        return
    pytest.importorskip("triton")
    from lodestar_torch.batch import triton_fill
    from lodestar_torch.match import triton_kernels

    watch(triton_kernels.match_words, "run", "match")
    watch(triton_kernels.gather_pieces, "run", "gather")
    watch(triton_fill.fill_rows, "run", "fill")
    yield {"matcher": "triton", "device": TRITON_DEVICE}
    assert ran == {"match", "gather", "fill"}


@pytest.fixture
def tiny_shares(monkeypatch):
    """New tokenizers cut even a small batch into many shares, for four threads."""
    monkeypatch.setattr("lodestar_torch.batch.job.LARGEST_SHARE", 50)
    monkeypatch.setattr("lodestar_torch.jit.threads.HANDING_OVER", 2)
    monkeypatch.setattr("lodestar_torch.batch.job.perf_counter_ns", lambda: 0)  # no breaks
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)


@pytest.fixture(scope="session")
def vocab_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("vocab") / "vocab.txt"
    path.write_text("".join(f"{piece}\n" for piece in PIECES), encoding="utf-8", newline="")
    return path


@pytest.fixture(scope="session")
def tok(vocab_file):
    import lodestar_torch as lt

    return lt.BertTokenizer.create(
        vocab_file, lt.BertOptions(lower_case_before_tokenization=True), device="cpu"
    )


@pytest.fixture(params=["wordpiece", "unigram"])
def either(request):
    from test_sentencepiece import create, trained

    return small() if request.param == "wordpiece" else create(trained())
