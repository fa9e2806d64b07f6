# An ordinary CUDA project. regroom comes in from outside, and reads regroom.toml:
#
#   cmake -B build -DCMAKE_CUDA_COMPILER_LAUNCHER="regroom;wrap" && cmake --build build
cmake_minimum_required(VERSION 3.20)
set(CMAKE_CUDA_ARCHITECTURES 80 CACHE STRING "The GPUs")
project(polynomial LANGUAGES CUDA)

add_library(polynomial STATIC evaluate.cu)
