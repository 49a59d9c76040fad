// The first half of Matrix NMS: each candidate's largest overlap with a better one.

#include "backends/cuda/pipeline/rescore.cuh"

namespace besra::cuda {

extern "C" __global__ void __launch_bounds__(kRescoreThreads)
    matrix_overlaps(const __grid_constant__ RescoreArguments arguments) {
  await_inputs();
  release_dependents();
  const Rescoring candidates(arguments);
  candidates.by_warps([&](int i) {
    float largest = 0;
    candidates.for_each_better(i, [&](int, float overlap) { largest = fmaxf(largest, overlap); });
    candidates.scratch()[i] = warp_max(largest);
  });
}

}  // namespace besra::cuda
