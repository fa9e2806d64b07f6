# A clang CUDA build with `regroom llc` where the device code generator would be. Link the library with libcudart.
cmake_minimum_required(VERSION 3.20)
project(polynomial LANGUAGES CXX)

set(SM 80 CACHE STRING "The GPU")
set(CUDA_FLAGS "-nocudainc;-nocudalib;-Xclang;-target-sdk-version=12.0" CACHE STRING "With a toolkit: --cuda-path=DIR")
find_program(CLANG NAMES clang++-22 clang++ REQUIRED)
find_program(REGROOM regroom REQUIRED)
find_program(PTXAS ptxas REQUIRED)
find_program(FATBINARY fatbinary REQUIRED)

# regroom_object(NAME SOURCE OPTION...) makes NAME.o. The block sizes come from the source's own launches.
function(regroom_object name source)
  set(cuda ${CLANG} -x cuda ${CUDA_FLAGS} --cuda-gpu-arch=sm_${SM} -O2 -c
      ${CMAKE_CURRENT_SOURCE_DIR}/${source})
  add_custom_command(
    OUTPUT ${name}.o
    BYPRODUCTS ${name}.device.bc ${name}.host.bc ${name}.ptx ${name}.cubin ${name}.fatbin
    COMMAND ${cuda} --cuda-device-only --cuda-feature=+ptx87 -emit-llvm -o ${name}.device.bc
    COMMAND ${cuda} --cuda-host-only -emit-llvm -o ${name}.host.bc
    COMMAND ${REGROOM} llc -mcpu=sm_${SM} -mattr=+ptx87 ${name}.device.bc -o ${name}.ptx
            --regroom-host=${name}.host.bc ${ARGN}
    COMMAND ${PTXAS} -arch=sm_${SM} ${name}.ptx -o ${name}.cubin
    COMMAND ${FATBINARY} --64 --create=${name}.fatbin --image3=kind=elf,sm=${SM},file=${name}.cubin
            --image3=kind=ptx,sm=${SM},file=${name}.ptx
    COMMAND ${cuda} --cuda-host-only -Xclang -fcuda-include-gpubinary -Xclang ${name}.fatbin -MMD -MF ${name}.d -o ${name}.o
    DEPENDS ${source}
    DEPFILE ${name}.d
    VERBATIM)
endfunction()

regroom_object(main main.cu --regroom-max-regs=48)
add_library(polynomial STATIC main.o)
set_target_properties(polynomial PROPERTIES LINKER_LANGUAGE CXX)
