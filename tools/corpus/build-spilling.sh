#!/bin/bash
# usage: build-spilling.sh DIR HECBENCH
# Adds kernels that spill as their authors build them to DIR/spilling, after build-ptx.sh DIR (about a minute), and copies
# their manifest to DIR/spilling.toml. HECBENCH is a checkout of https://github.com/zjin-lcf/HeCBench, which no registry has.
set -euo pipefail
# shellcheck source=tools/corpus/lib.sh
source "$(dirname "$0")/lib.sh"
HECBENCH=$(realpath "${2:?usage: build-spilling.sh DIR HECBENCH}")
cd "$1"
mkdir -p spilling

# hecbench PROGRAM KERNEL: builds with the flags of the program's makefile. ptxas would read all its kernels in every run,
# so only those stay whose names match.
hecbench() {
  cuda13/bin/nvcc -w -O3 -std=c++17 -arch=sm_86 -I"$HECBENCH/src/mis-cuda" -ptx "$HECBENCH/src/$1-cuda/main.cu" -o stage/all.ptx
  awk -v kernel="$2" '/^[.a-z ]*\.(entry|func) / { skips = /\.entry/ && $0 !~ kernel } !skips' stage/all.ptx >"spilling/$1.ptx"
}

hecbench attention-paged v1_kernelIffLi256ELi16ELi128ELb0E
hecbench floydwarshall2 FWrem_64
hecbench hadamard traitsILi256ELi15EfE
hecbench kalman kalman
for kernel in layernorm_bwd rmsnorm_bwd add_rmsnorm_bwd modulated_fwd modulated_bwd geglu_bwd swiglu_bwd; do
  python3 "$SOURCES/triton_liger.py" "$PWD/py39" "$PWD/spilling" "$PWD/stage" "wide_$kernel" 86
done
cp "$SOURCES/../spilling.toml" .
