# shellcheck shell=bash
# Turns kernels that ship in Debian and PyPI packages into NVPTX LLVM IR. Sourced by build.sh.
# Works in the current folder: modules go to ir/, NVIDIA's tools to bin/. Installs nothing.
SOURCES=$(cd "$(dirname "${BASH_SOURCE[0]}")/sources" && pwd)
LIBDEVICE=cuda12/nvvm/libdevice/libdevice.10.bc
LIBCLC=deb/usr/lib/clc/nvptx64--nvidiacl.bc
OPENMP=deb/usr/lib/llvm-19/lib/libomptarget-nvptx-sm_80.bc
AMD_LIBCLC=deb/usr/lib/clc/amdgcn-amd-amdhsa.bc

unpack_packages() {
  [[ -e .unpacked ]] && return
  mkdir -p dl deb bin ir stage cuda12/{bin,include,lib64,nvvm}
  pip download -q --no-deps -d dl nvidia-cuda-nvcc==13.5.37 nvidia-cuda-nvdisasm==13.5.76 \
    nvidia-cuda-nvcc-cu12==12.9.86 nvidia-cuda-runtime-cu12==12.9.79 \
    nvidia-cuda-cccl-cu12==12.9.27 nvidia-curand-cu12==10.3.10.19
  for wheel in dl/*.whl; do unzip -qo "$wheel" -x '*/lib/*' -d wheels 2>/dev/null || [[ $? == 11 ]]; done
  install wheels/nvidia/cu13/bin/{ptxas,nvdisasm} bin/
  for dir in wheels/nvidia/{cuda_nvcc,cuda_runtime,cuda_cccl,curand}/include; do cp -r "$dir"/. cuda12/include/; done
  cp -r wheels/nvidia/cuda_nvcc/nvvm/libdevice cuda12/nvvm/
  (cd dl && apt-get download -qq libclc-22 libomp-19-dev hashcat-data darktable libclblast1 2>/dev/null)
  for package in dl/*.deb; do dpkg-deb -x "$package" deb; done
  pip install -q --no-deps --no-compile --target py triton==3.6.0 liger-kernel==0.8.7 sasmodels==1.1.0 numpy scipy
  touch .unpacked
}

# module NAME BUILDER ARG...: the builder writes $out.
module() {
  out=${FOLDER:-ir}/$1.ll
  mkdir -p "${out%/*}"
  shift
  [[ -s $out ]] || "$@"
  echo "$out"
}

cuda() {
  clang++-22 -x cuda --cuda-device-only --cuda-path="$PWD/cuda12" --cuda-gpu-arch=sm_80 \
    -std=c++17 -O3 -w -S -emit-llvm "$@" -o "$out"
}

# In as_is/, a module is clang's own output. Elsewhere it is optimised whole, as an OpenCL driver would, and keeps the
# kernels that match $KEEP and take no image (libclc has no image functions for NVPTX).
opencl() {
  if [[ $out == amdgpu*/* ]]; then
    amdgpu_opencl "$@"
    return
  fi
  local clang=(clang-22 -x cl -cl-std=CL1.2 -D__OPENCL_VERSION__=120 -Dasm=__asm__ -fgnu89-inline
    -target nvptx64-nvidia-nvcl -march=sm_80 -Xclang -target-feature -Xclang +ptx78 -O3 -w -S -emit-llvm
    -Xclang -mlink-builtin-bitcode -Xclang "$LIBCLC" -Xclang -mlink-builtin-bitcode -Xclang "$LIBDEVICE")
  if [[ $out == as_is/* ]]; then
    "${clang[@]}" "$@" -o "$out"
    return
  fi
  "${clang[@]}" -Xclang -disable-llvm-passes "$@" -o stage/cl.ll
  local kernels
  kernels=$(grep -E '^define.* ptx_kernel ' stage/cl.ll | while read -r line; do
    types=$(grep -oP 'kernel_arg_type \K!\d+' <<<"$line")
    grep -q "^$types = .*image" stage/cl.ll || grep -oP '@\K\w+(?=\()' <<<"$line"
  done | grep -E "${KEEP:-.}" | paste -sd,)
  sed -i '/^attributes /s/ noinline//' stage/cl.ll
  opt-22 -S -mcpu=sm_80 -passes='internalize,globaldce,default<O3>' \
    -internalize-public-api-list="$kernels" stage/cl.ll -o "$out"
}

# The same for AMDGPU. The IR names no GPU, so that each can be tried; functions that libclc lacks stay calls.
amdgpu_opencl() {
  clang-22 -x cl -cl-std=CL1.2 -D__OPENCL_VERSION__=120 -fgnu89-inline -target amdgcn-amd-amdhsa -nogpulib \
    -O3 -Xclang -disable-llvm-passes -w -S -emit-llvm -Xclang -mlink-builtin-bitcode -Xclang $AMD_LIBCLC "$@" -o stage/cl.ll
  local kernels
  kernels=$(grep -E '^define.* amdgpu_kernel ' stage/cl.ll | grep -v 'ptr addrspace(4)' | grep -oP '@\K\w+(?=\()' | paste -sd,)
  sed -i -E '/^attributes /s/ noinline| "target-(cpu|features)"="[^"]*"//g; s/^(attributes #[0-9]+ = \{) \}/\1 nounwind }/' stage/cl.ll
  opt-22 -S -passes='internalize,globaldce,default<O3>' -internalize-public-api-list="$kernels" stage/cl.ll -o "$out"
}

darktable() { opencl -Dnative_exp=exp -I deb/usr/share/darktable/kernels "deb/usr/share/darktable/kernels/$1.cl"; }

sasmodels() {
  python3 "$SOURCES/sas.py" "$PWD/py" "$1" "$2" >stage/model.cl
  opencl -DUSE_SINCOS stage/model.cl
  python3 "$SOURCES/sas_inputs.py" "$PWD/py" "$1" "$2" "${out%.ll}"
}

# clblast MARKER[,MARKER] FLAG...
clblast() {
  local markers
  IFS=, read -ra markers <<<"$1"
  shift
  python3 "$SOURCES/clblast.py" deb/usr/lib/x86_64-linux-gnu/libclblast.so.1 '#ifndef PRECISION' "${markers[@]}" >stage/blas.cl
  opencl -DUSE_INLINE_KEYWORD "$@" stage/blas.cl
}

# hashcat FILE DIGEST_WORDS MODE
hashcat() {
  local dir=$PWD/deb/usr/share/hashcat/OpenCL
  KEEP='_[ms]04' opencl -DKERNEL_STATIC -DINCLUDE_PATH="$dir" '-DXM2S(x)=#x' '-DM2S(x)=XM2S(x)' -I "$dir" \
    -DVENDOR_ID=32 -DCUDA_ARCH=800 -DDEVICE_TYPE=4 -DLOCAL_MEM_TYPE=1 -DVECT_SIZE=1 \
    -DHAS_LOP3=1 -DHAS_PRMT=1 -DHAS_BFE=1 -DHAS_MOV64=1 -DDGST_R0=0 -DDGST_R1=1 -DDGST_R2=2 -DDGST_R3=3 \
    -DDGST_ELEM="$2" -DKERN_TYPE="$3" -DATTACK_EXEC=11 -DATTACK_KERN=3 -D_unroll "$dir/$1.cl"
}

# Triton's IR stays as it is written, with line tables and no triple. Its own cubin lies beside it.
triton() { python3 "$SOURCES/triton_liger.py" "$PWD/py" "$PWD/${out%/*}" "$PWD/stage" "$1"; }

library() { opt-22 -S -mtriple=nvptx64-nvidia-cuda -mcpu=sm_80 -O3 "$1" -o "$out"; }

inlined() { opt-22 -S -passes='forceattrs,always-inline,default<O3>' -force-attribute=alwaysinline "$1" -o "$out"; }

openmp() { opt-22 -S "$OPENMP" -o "$out"; }

# native_* and half_* use intrinsics that llc cannot lower. The hidden `.str` globals stay: they are illegal PTX names.
libclc() {
  llvm-link-22 --only-needed $LIBCLC $LIBDEVICE -o stage/clc.bc
  llvm-extract-22 --delete --rfunc='^_Z[0-9]+(native|half)_' stage/clc.bc -o stage/clc-lowerable.bc
  library stage/clc-lowerable.bc
}
