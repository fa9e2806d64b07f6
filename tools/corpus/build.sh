#!/bin/bash
# usage: build.sh DIR
# Builds 22 real NVPTX modules into DIR/ir, nine of them for AMDGPU too into DIR/amdgpu, and puts ptxas and nvdisasm
# into DIR/bin (about 3 minutes). Triton's and CUDA's are their front ends' own output; DIR/as_is has that of the others.
# Needs clang-22, llvm-22, pip, unzip and current apt lists. Keep DIR outside the project: the code is other people's.
set -euo pipefail
# shellcheck source=tools/corpus/lib.sh
source "$(dirname "$0")/lib.sh"
mkdir -p "${1:?usage: build.sh DIR}" && cd "$1"
unpack_packages

for kernel in layernorm_bwd rmsnorm_bwd attn_qk mm_int8int2; do module "triton_$kernel" triton $kernel; done
module cub_radixsort cuda -DPART=1 "$SOURCES/cub.cu"
module cub_scan_select cuda -DPART=2 "$SOURCES/cub.cu"
module cub_mergesort cuda -DPART=3 "$SOURCES/cub.cu"
for FOLDER in amdgpu as_is ir; do
  module sas_parallelepiped_f32 sasmodels core_shell_parallelepiped float32
  module sas_cylinder_f32 sasmodels cylinder float32
  module sas_fcc_paracrystal_f64 sasmodels fcc_paracrystal float64
  module clblast_sgemm clblast 'void GlobalToLocalA(,void Xgemm(' -DPRECISION=32 -DMWG=128 -DNWG=64 -DKWG=32 \
    -DMDIMC=16 -DNDIMC=8 -DMDIMA=16 -DNDIMB=8 -DKWI=2 -DVWM=4 -DVWN=4 -DSA=1 -DSB=1
  module clblast_dgemm clblast 'void GlobalToLocalA(,void Xgemm(' -DPRECISION=64 -DMWG=64 -DNWG=64 -DKWG=16 \
    -DMDIMC=16 -DNDIMC=16 -DMDIMA=16 -DNDIMB=16 -DKWI=2 -DVWM=2 -DVWN=2 -DSA=1 -DSB=1
  module clblast_sgemm_direct clblast 'void XgemmDirectNN(' -DPRECISION=32 -DWGD=32 \
    -DMDIMCD=8 -DNDIMCD=8 -DMDIMAD=8 -DNDIMBD=8 -DKWID=2 -DVWMD=2 -DVWND=2
  module darktable_markesteijn darktable demosaic_markesteijn
  module darktable_rcd darktable demosaic_rcd
  module darktable_gaussian darktable gaussian
done
for FOLDER in as_is ir; do
  module hashcat_sha512 hashcat m01700_a3-optimized 16 1700
  module hashcat_sha3_256 hashcat m17400_a3-optimized 50 17400
  module hashcat_blake2b hashcat m00600_a3-optimized 16 600
done
cp "$LIBDEVICE" "$OPENMP" as_is/
module lib_libdevice library "$LIBDEVICE"
module lib_openmp openmp
module lib_libclc libclc

# More of CLBlast's tilings, which are short of registers before they are short of shared memory, for suite.toml
# and for spills_to_lds.py.
for FOLDER in amdgpu_suite suite; do
  module sgemm_unstaged clblast 'void GlobalToLocalA(,void Xgemm(' -DPRECISION=32 -DMWG=64 -DNWG=128 -DKWG=16 \
    -DMDIMC=8 -DNDIMC=16 -DMDIMA=8 -DNDIMB=16 -DKWI=2 -DVWM=4 -DVWN=4 -DSA=0 -DSB=0
  module sgemm_thin clblast 'void GlobalToLocalA(,void Xgemm(' -DPRECISION=32 -DMWG=64 -DNWG=128 -DKWG=8 \
    -DMDIMC=8 -DNDIMC=16 -DMDIMA=16 -DNDIMB=16 -DKWI=2 -DVWM=4 -DVWN=4 -DSA=1 -DSB=1
  module dgemm_unstaged clblast 'void GlobalToLocalA(,void Xgemm(' -DPRECISION=64 -DMWG=32 -DNWG=64 -DKWG=16 \
    -DMDIMC=8 -DNDIMC=16 -DMDIMA=8 -DNDIMB=16 -DKWI=8 -DVWM=2 -DVWN=2 -DSA=0 -DSB=0
done
# The simulator aborts on a call with arguments.
for model in sas_cylinder_f32 sas_parallelepiped_f32; do module $model inlined ir/$model.ll; done
cp "$SOURCES"/../{h100,suite}.toml .
