#!/bin/bash
# usage: build-ptx.sh DIR
# Adds 15 real PTX modules to DIR/ptx, after build.sh DIR (about 2 minutes): CUB by nvcc, Liger's kernels by Triton 3.9 with
# its defaults, and llama.cpp as it ships. DIR/cuda13 gets a whole nvcc, and DIR/libs cuRAND and cuBLAS.
# Needs pip and micromamba.
set -euo pipefail
# shellcheck source=tools/corpus/lib.sh
source "$(dirname "$0")/lib.sh"
cd "${1:?usage: build-ptx.sh DIR}"

if [[ ! -e .unpacked-ptx ]]; then
  mkdir -p ptx stage/llama
  pip install -q --no-deps --target cuda13-wheels nvidia-cuda-nvcc==13.5.37 nvidia-cuda-crt==13.5.37 nvidia-nvvm==13.5.37 \
    nvidia-cuda-runtime==13.5.76 nvidia-cuda-cccl==13.3.5.0.6 nvidia-cuda-cuobjdump==13.4.92
  ln -sfn cuda13-wheels/nvidia/cu13 cuda13
  pip install -q --no-deps --no-compile --target py39 triton==3.9.0 liger-kernel==0.8.7
  pip install -q --no-deps --target libs nvidia-curand==10.4.4.72 nvidia-cublas==13.10.0.20
  CONDA_OVERRIDE_CUDA=12.9 micromamba create -q -y --no-deps -p "$PWD/llama" -c conda-forge 'llama.cpp=7880=cuda129*'
  (cd stage/llama && ../../cuda13/bin/cuobjdump -xptx all ../../llama/lib/libggml-cuda.so >/dev/null)
  touch .unpacked-ptx
fi

# ptx_module NAME BUILDER ARG...: the builder writes $out.
ptx_module() {
  out=ptx/$1.ptx
  shift
  [[ -s $out ]] || "$@"
  echo "$out"
}

cub() { cuda13/bin/nvcc -w -O3 -std=c++17 -lineinfo -arch=sm_80 -ptx -DPART="$1" "$SOURCES/cub.cu" -o "$out"; }

# ggml PREFIX: takes the module of llama.cpp's library that has a kernel whose name starts so.
ggml() { cp "$(grep -lE "\.entry _Z[0-9]+$1" stage/llama/*.ptx)" "$out"; }

# liger KERNEL SM
liger() { python3 "$SOURCES/triton_liger.py" "$PWD/py39" "$PWD/ptx" "$PWD/stage" "$@"; }

ptx_module nvcc_cub_radixsort cub 1
ptx_module nvcc_cub_scan_select cub 2
ptx_module nvcc_cub_mergesort cub 3
ptx_module ggml_attention_vec ggml flash_attn_ext_vecILi64ELi1EL9ggml_type8E
ptx_module ggml_attention_mma ggml flash_attn_ext_f16ILi64ELi64ELi16ELi4E
ptx_module ggml_attention_tile ggml flash_attn_tileILi64ELi64E
ptx_module ggml_matmul_q4k ggml mul_mat_qIL9ggml_type12E
for kernel in layernorm_bwd rmsnorm_bwd attn_qk mm_int8int2; do
  for sm in 80 90; do ptx_module "triton_${kernel}_sm$sm" liger $kernel $sm; done
done
