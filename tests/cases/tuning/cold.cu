__global__ void clear(float *y) { y[threadIdx.x] = 0; }
