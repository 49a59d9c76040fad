#include "backends/cuda/pipeline/parameters.cuh"

extern "C" __global__ void deliver(unsigned* to,
                                   const __grid_constant__ besra::cuda::Parcel parcel) {
  to[threadIdx.x] = parcel.words[threadIdx.x];
}
