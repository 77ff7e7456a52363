import json
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import torch
from support import hub_folder, pretrained_oracle

TESTS = Path(__file__).parents[1]
EVERY_CALL = """
import sys, pyarrow, torch, lodestar_torch as lt
from lodestar_torch._jit import compile as jit
from lodestar_torch.models import memo
from lodestar_torch.models.bpe.vocabulary import ALPHABET
from support import small
from unigram import create, trained

tok = {
    "wordpiece": small,
    "unigram": lambda: create(trained()),
    "bpe": lambda: lt.ByteLevelBPETokenizer.create({c: i for i, c in enumerate(ALPHABET)}, []),
}[sys.argv[1]]().warm_up()
jit.cached = memo._make_memo = None  # Loading a kernel or building a memo now fails.
texts = ["hello wörld", "a b c d e f g"]
batch = tok(texts, texts, max_length=9, return_overflowing_tokens=True, return_offsets_mapping=True)
tok.decode_batch(batch.input_ids), tok.decode([5]), tok.encode_ragged(pyarrow.array(texts))
tok([["a", "b"]], is_split_into_words=True), tok.count_tokens(texts * 50_000)
tok.encode_to_ids("a"), tok.encode_to_tokens("a"), tok.encode_prefix("a b", 5), [*tok.stream(texts)]
tok(texts, out={"input_ids": torch.empty(2, 30, dtype=torch.int64)})
collate = lt.Collator(tok, split=True)
collate.finish(collate(texts))
tok(texts), tok(texts, return_tensors="np"), tok(texts, packed=True), tok.count_tokens("a")
tok.profile(texts), tok.explain("a"), tok.chunk(texts, 9), lt.Collator(tok)(texts)
tok.encode_to_ids("a", consider_normalization=False, consider_pre_tokenization=False)
if sys.argv[1] == "wordpiece":
    tok.train_new(texts, 25)
"""


@pytest.mark.parametrize("model", ["wordpiece", "unigram", "bpe"])
def test_after_warm_up_no_call_loads_a_kernel_or_builds_a_memo(model):
    subprocess.run([sys.executable, "-c", EVERY_CALL, model], cwd=TESTS, check=True)


@pytest.mark.hub
def test_the_server_recipe():
    from transformers import AutoModel

    name = "sentence-transformers/all-MiniLM-L6-v2"
    folder, text = hub_folder(name, weights=True), "Naïve <b>text</b>"
    command = [sys.executable, TESTS.parent / "docs/recipes/server.py", folder, "127.0.0.1", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline().split()[-1])}"
            post = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
            vectors = json.load(post(url, json.dumps([text, "a " * 999]).encode()))["vectors"]
            with pytest.raises(urllib.error.HTTPError) as refused:
                post(url, b'["a", null]')
            assert "row 1" in json.load(refused.value)["error"]
        finally:
            server.kill()
    inputs = pretrained_oracle(name)(text, return_tensors="pt")
    expected = AutoModel.from_pretrained(folder)(**inputs).last_hidden_state.mean(1)
    torch.testing.assert_close(torch.tensor(vectors[:1]), expected, atol=1e-4, rtol=1e-4)
