#!/usr/bin/env bash
# Tests and times the CUDA path on a machine that is offline.
#
#   scripts/gpu_check.sh pack CORPUS_FOLDER    online: gathers models, corpus and peers in .offline/
#   scripts/gpu_check.sh run [STEP ...]        there: tests, sanitizer, corpus, benchmark
#
# That machine needs Python 3.12 with torch, Triton, Numba, transformers, pytest and Hypothesis.
# Logs go to $OUT, or else to .offline/.
set -euo pipefail
cd "$(dirname "$0")/.."
export HF_HOME=$PWD/.offline/hub PYTHONPATH=$PWD

if [[ ${1-} == pack ]]; then
    mkdir -p .offline/corpus
    cp -f "$2"/*.jsonl.gz .offline/corpus
    PYTHONPATH=$PWD:tests python3 -c \
        'import test_models; [test_models.hub_folder(name) for name in test_models.MODELS]'
    python3 -m pip download --quiet --no-deps --only-binary :all: --python-version 3.12 \
        --dest .offline/wheels nanotoken tokie
    du -sh .offline
    exit
fi
[[ ${1-} == run ]] || { sed -n '2,8p' "$0"; exit 2; }
shift

peers=$(mktemp -d)
trap 'rm -rf "$peers"' EXIT
for wheel in .offline/wheels/*.whl; do python3 -m zipfile -e "$wheel" "$peers"; done
export PYTHONPATH=$PWD:$peers HF_HUB_OFFLINE=1
files=(tests/test_{triton,text,rows,added_tokens,single_text,inputs,models,collate,stream}.py)

step() {
    case $1 in
    tests) python3 -m pytest -k "triton or data_loader" "${files[@]}" ;;
    sanitizer) # without torch's pool, each tensor is an allocation whose edges can be watched
        PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 \
            python3 -m pytest -k "triton and (block or by_hand or widths or fixed)" "${files[@]}" ;;
    corpus) python3 scripts/check_corpus.py .offline/corpus --matcher triton --rows 1000 \
        google-bert/bert-base-{uncased,multilingual-cased} ;;
    benchmark) python3 benchmarks/run.py .offline/corpus cuda --trials 3 ;;
    *) echo "no step named $1" && return 2 ;;
    esac
}

failed=0
for name in ${*:-tests sanitizer corpus benchmark}; do
    echo "== $name"
    step "$name" 2>&1 | tee "${OUT:-.offline}/$name.log" | tail -n 25 || failed=1
done
exit $failed
