#!/usr/bin/env bash
# Tests and times the CUDA path on a machine that is offline.
#
#   scripts/gpu_check.sh pack CORPUS_FOLDER    online: gathers models, corpus and wheels in .offline/
#   scripts/gpu_check.sh run [STEP ...]        on the GPU machine
#   scripts/gpu_check.sh rehearse [STEP ...]   anywhere: the same, small, in Triton's interpreter
#
# The steps are: tests hardware check sweep benchmark corpus sanitizer. The GPU machine needs
# Python 3.12 with torch, Triton, Numba, transformers, sentencepiece, pytest, pytest-xdist and
# Hypothesis. Logs go to $OUT, or else to .offline/.
set -euo pipefail
cd "$(dirname "$0")/.."
export HF_HOME=$PWD/.offline/hub PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
oracle=0.23.3 # tokenizers 0.23.2 drops overflow windows
corpus=.offline/corpus
mode=${1-}

case $mode in
pack)
    rm -rf .offline/wheels && mkdir -p $corpus
    cp -f "$2"/*.jsonl.gz $corpus
    PYTHONPATH=$PYTHONPATH:tests:tests/models python3 -c \
        'import test_wordpiece as t; [t.hub_folder(name) for name in t.MODELS]'
    python3 -m pip download --quiet --no-deps --only-binary :all: --python-version 3.12 \
        --dest .offline/wheels nanotoken tokenizers==$oracle
    du -sh .offline
    exit
    ;;
run | rehearse) shift ;;
*) sed -n '2,10p' "$0" && exit 2 ;;
esac

packages=$(mktemp -d)
trap 'rm -rf "$packages"' EXIT
for wheel in .offline/wheels/*.whl; do python3 -m zipfile -e "$wheel" "$packages"; done
export PYTHONPATH=$packages:$PYTHONPATH HF_HUB_OFFLINE=1
if [[ $mode == run ]]; then
    rows=() rehearse=() workers=(-n 8)
else
    rows=(--rows 2 --device cpu) rehearse=(--rehearse) workers=()
    export TRITON_INTERPRET=1
fi

# This fails early on a machine that is not ready, and compiles the kernels once for all steps.
python3 - "$mode" $oracle <<'END'
import sys, tokenizers, torch
import lodestar_torch as lt

if tokenizers.__version__ != sys.argv[2]:
    sys.exit(f"the oracle must be tokenizers {sys.argv[2]}, not {tokenizers.__version__}")
device = "cuda" if sys.argv[1] == "run" else "cpu"
vocabulary = lt.WordPieceVocabulary(["[PAD]", "[UNK]", "[CLS]", "[SEP]"])
lt.BertTokenizer.create(vocabulary, device=device, matcher="triton")
END

files=(tests/text/test_{text,added_tokens,inputs}.py tests/batch/test_{rows,packed}.py
    tests/models/test_{triton,wordpiece,memo}.py
    tests/runtime/test_{routes,single_text}.py tests/integrations/test_{collate,stream,masking}.py
    tests/jit/test_threads.py)

step() {
    case $1 in
    tests) python3 -m pytest "${workers[@]}" -k "not embeddings" "${files[@]}" ;;
    hardware) python3 -m pytest tests/runtime/test_cuda.py ;; # One of these fills the GPU, so none shares it.
    sanitizer) # Without torch's pool, each tensor is an allocation whose edges can be watched.
        local sanitizer=(timeout 200 compute-sanitizer --error-exitcode 1 --report-api-errors no)
        [[ $mode == run ]] || sanitizer=()
        PYTORCH_NO_CUDA_MEMORY_CACHING=1 "${sanitizer[@]}" python3 -m pytest \
            tests/*/test_{triton,routes,text,rows,inputs}.py \
            -k "[triton and not (any_call or ids_and_offsets) or wordpiece-40000" ;;
    corpus) python3 scripts/check_corpus.py $corpus --matcher triton "${rows[@]}" \
        google-bert/bert-base-{uncased,multilingual-cased} ;;
    check) python3 -m lodestar_torch --check ;;
    sweep) python3 benchmarks/gpu.py $corpus "${rehearse[@]}" ;;
    benchmark) python3 benchmarks/run.py $corpus cuda --trials 3 &&
        python3 benchmarks/extras.py $corpus threads ;;
    *) echo "no step named $1" && return 2 ;;
    esac
}

failed=0
for name in ${*:-tests hardware check sweep benchmark corpus sanitizer}; do
    started=$SECONDS verdict=passed log=${OUT:-.offline}/$name.log
    step "$name" >"$log" 2>&1 || verdict=FAILED failed=1
    tail -n 15 "$log"
    echo "== $name $verdict in $((SECONDS - started)) s"
done
exit $failed
