cmake_minimum_required(VERSION 3.20)
set(CMAKE_CUDA_ARCHITECTURES 80-real)
project(tuned LANGUAGES CUDA)

add_library(kernels STATIC hot.cu cold.cu)
