#!/usr/bin/env bash
# Checks that every model gives the same results on 64-bit Arm, under qemu-user, as on this machine.
#
#     scripts/check_arm.sh CORPUS_FOLDER [WORK_FOLDER]
#
# It needs Debian 12 with qemu-user, and the package installed. Nothing outside WORK_FOLDER changes.
# The emulator keeps this machine's memory ordering, so it cannot show a fault of Arm's weaker one.
set -euo pipefail
corpus=$(realpath "$1")
work=$(realpath -m "${2:-.offline/arm}")
cd "$(dirname "$0")/.."

if [[ ! -e $work/ready ]]; then
    mkdir -p "$work"/{lists,archives}/partial "$work/root"
    touch "$work/status"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
        -o "Dir::State::Lists=$work/lists" -o "Dir::State::status=$work/status" -o "Dir::Cache=$work")
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends python3.11 libstdc++6 libgomp1
    for package in "$work"/archives/*.deb; do dpkg-deb --extract "$package" "$work/root"; done
    wheels=(pip install --quiet --target "$work/site" --only-binary :all: --python-version 3.11
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64)
    "${wheels[@]}" --no-deps torch==2.6.0
    "${wheels[@]}" "numba<0.69" regex tqdm typing_extensions sympy
    touch "$work/ready"
fi

python scripts/digest_corpus.py "$corpus" --download >"$work/models"
mapfile -t models <"$work/models"
python scripts/digest_corpus.py "$corpus" "${models[@]}" >"$work/here"
PYTHONPATH="$PWD:$work/site" NUMBA_CACHE_DIR="$work/kernels" \
    qemu-aarch64 -cpu neoverse-n1 -L "$work/root" "$work/root/usr/bin/python3.11" \
    scripts/digest_corpus.py "$corpus" "${models[@]}" | tee "$work/arm"
diff "$work/here" "$work/arm"
echo "All ${#models[@]} models give the same results on Arm."
