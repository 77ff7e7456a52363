import os

import torch

# Triton reads this when it is imported. With a GPU, the same tests run on it instead.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

import pytest
from hypothesis import HealthCheck, settings
from support import PIECES, TRITON_DEVICE, running, small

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


MATCHERS_RUN = pytest.StashKey()


@pytest.fixture(params=["cpu", "triton"])
def where(request, monkeypatch):
    """Keywords that choose a matcher. The test fails unless that matcher, and it alone, ran."""
    from lodestar_torch.runtime import pipeline

    ran = set()

    def watch(kernel, name):
        original = kernel.run

        def watched(*args, **kwargs):
            ran.add(name)
            return original(*args, **kwargs)

        monkeypatch.setattr(kernel, "run", watched)

    def plan(self, scratch, *args, original=pipeline.Pipeline._encode):
        if scratch.device_ids is None:
            ran.add("cpu")
        return original(self, scratch, *args)

    if request.param == "triton":
        pytest.importorskip("triton")
        from lodestar_torch.models.wordpiece import triton_kernels
        from lodestar_torch.runtime import triton_fill

        # The probe runs both matchers, so it must be over before the watching starts.
        assert pipeline.triton_failure(torch.empty(0, device=TRITON_DEVICE).device) is None
        watch(triton_kernels.match_words, "match")
        watch(triton_kernels.gather_pieces, "gather")
        watch(triton_fill.fill_rows, "fill")
        expected, device = {"match", "gather", "fill"}, TRITON_DEVICE
    else:
        expected, device = {"cpu"}, "cpu"
    monkeypatch.setattr(pipeline.Pipeline, "_encode", plan)
    request.node.stash[MATCHERS_RUN] = ran, expected
    return {"matcher": request.param, "device": device}


def pytest_runtest_setup(item):
    running["test"] = item


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Checks what `where` saw, but only after a test that has neither failed nor been skipped."""
    result = yield
    if MATCHERS_RUN in item.stash:
        ran, expected = item.stash[MATCHERS_RUN]
        assert ran == expected
    return result


@pytest.fixture
def cuda(monkeypatch):
    """Makes `device="cuda"` usable, lowers auto's threshold to 1,000 bytes, and forgets probes."""
    from lodestar_torch.runtime import route

    if not torch.cuda.is_available():
        monkeypatch.setattr(route, "usable_cuda_device", lambda device: torch.device("cpu", 0))
    monkeypatch.setattr(route, "TRITON_BYTES_PER_THREAD", 1000)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    route._is_trusted.cache_clear()
    yield {"device": "cuda"}
    route._is_trusted.cache_clear()


@pytest.fixture
def tiny_chunks(monkeypatch):
    """New tokenizers cut even a small batch into many chunks, for four threads."""
    monkeypatch.setattr("lodestar_torch.runtime.scratch.LARGEST_CHUNK", 50)
    monkeypatch.setattr("lodestar_torch.runtime.scratch.HELPERS_CAN_LOCATE", True)
    monkeypatch.setattr("lodestar_torch._jit.threads.HANDING_OVER", 2)
    monkeypatch.setattr("lodestar_torch._jit.threads.SHORT_BREAK", 1 << 62)
    monkeypatch.setattr("lodestar_torch.runtime.scratch._THREAD_LIMIT", (4).__int__)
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
    from unigram import create, trained

    return small() if request.param == "wordpiece" else create(trained())
