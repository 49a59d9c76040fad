#pragma once

#include "backends/cuda/kernels/values.cuh"

namespace besra::cuda {

/// The sum of `x` over the earlier threads of the block, plus `total`, which then grows by the sum
/// over all of them.
template <class T>
__forceinline__ T add_up_block(T x, T& total) {
  __shared__ T of_warps[32];
  const u32 lane = threadIdx.x % 32;
  const auto with_earlier_lanes = [lane](T sum) {
#pragma unroll
    for (u32 distance = 1; distance < 32; distance *= 2) {
      const T before = __shfl_up_sync(kWholeWarp, sum, distance);
      if (lane >= distance) sum += before;
    }
    return sum;
  };
  const T in_warp = with_earlier_lanes(x);
  __syncthreads();
  if (lane == 31) of_warps[threadIdx.x / 32] = in_warp;
  __syncthreads();
  const T of_warp = lane < blockDim.x / 32 ? of_warps[lane] : 0;
  const T in_block = with_earlier_lanes(of_warp);
  const T result =
      total + __shfl_sync(kWholeWarp, in_block - of_warp, threadIdx.x / 32) + in_warp - x;
  total += __shfl_sync(kWholeWarp, in_block, 31);
  return result;
}

}  // namespace besra::cuda
