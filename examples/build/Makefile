# A clang CUDA build with `regroom llc` where the device code generator would be. `make -f THIS-FILE` builds main.o in
# the current folder; link it with libcudart as usual. fatbinary is the CUDA toolkit's, or `pip install nvidia-cuda-nvcc`.
CLANG ?= clang++-22
REGROOM ?= regroom
SM ?= 80
# With a CUDA installation: CUDA_FLAGS=--cuda-path=/usr/local/cuda
CUDA_FLAGS ?= -nocudainc -nocudalib -Xclang -target-sdk-version=12.0
GOAL ?= --regroom-max-regs=48

VPATH := $(dir $(lastword $(MAKEFILE_LIST)))
CUDA = $(CLANG) -x cuda $(CUDA_FLAGS) --cuda-gpu-arch=sm_$(SM) -O2 -MMD -MF $@.d

main.o:

%.device.bc: %.cu
	$(CUDA) --cuda-device-only --cuda-feature=+ptx87 -emit-llvm -c $< -o $@

# The block size comes from the launches in here.
%.host.bc: %.cu
	$(CUDA) --cuda-host-only -emit-llvm -c $< -o $@

%.ptx: %.device.bc %.host.bc
	$(REGROOM) llc -mcpu=sm_$(SM) -mattr=+ptx87 $< -o $@ --regroom-host=$*.host.bc $(GOAL)

%.cubin: %.ptx
	ptxas -arch=sm_$(SM) $< -o $@

%.fatbin: %.cubin %.ptx
	fatbinary --64 --create=$@ --image3=kind=elf,sm=$(SM),file=$*.cubin --image3=kind=ptx,sm=$(SM),file=$*.ptx

%.o: %.cu %.fatbin
	$(CUDA) --cuda-host-only -Xclang -fcuda-include-gpubinary -Xclang $*.fatbin -c $< -o $@

.SECONDARY:
.DELETE_ON_ERROR:
-include $(wildcard *.d)
