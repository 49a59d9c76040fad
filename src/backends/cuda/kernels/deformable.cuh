#pragma once

// Deformable attention. kSamplers threads share the points of each vector of the result, so that
// each has few loads to wait for. `Io` gives kSamplers, kVectors, kLanes, output(vector, values),
// and sample(vector, sampler), which is the sum of one sampler's points.

#include "backends/cuda/kernels/values.cuh"

namespace besra::cuda {

template <class Io>
__forceinline__ void deformable_attention(const Io& io) {
  // Neighbouring threads take neighbouring channels of one point.
  constexpr u32 kVectorsOfWarp = 32 / Io::kSamplers;
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
  const u32 vector = thread / 32 * kVectorsOfWarp + thread % kVectorsOfWarp;
  const u32 sampler = thread % 32 / kVectorsOfWarp;
  // Spare threads repeat the last vector, since they must take part in the shuffles.
  auto sum = io.sample(min(vector, Io::kVectors - 1), sampler);
#pragma unroll
  for (u32 mask = kVectorsOfWarp; mask < 32; mask *= 2) {
    sum = each<float, Io::kLanes>(
        [&](int lane) { return sum[lane] + __shfl_xor_sync(kWholeWarp, sum[lane], mask); });
  }
  if (sampler == 0 && vector < Io::kVectors) io.output(vector, sum);
}

}  // namespace besra::cuda
