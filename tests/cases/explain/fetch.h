// This stands for a library's header, whose lines must not hide those of its caller.
template <typename T> static __device__ inline T fetch(const volatile T *from) { return *from; }
