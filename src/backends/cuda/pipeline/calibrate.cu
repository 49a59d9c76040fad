// Score calibration, as calibrate() does it on the host.

#include "backends/cuda/pipeline/rescore.cuh"

namespace besra::cuda {

extern "C" __global__ void __launch_bounds__(kRescoreThreads)
    calibrate(const __grid_constant__ RescoreArguments arguments) {
  await_inputs();
  release_dependents();
  const Rescoring candidates(arguments);
  for (int i = blockIdx.x * kRescoreThreads + threadIdx.x; i < candidates.count();
       i += gridDim.x * kRescoreThreads) {
    const Candidate& own = candidates[i];
    if (!candidates.hand_on(own, arguments.curves[own.class_id](own.score))) {
      candidates.tally().truncated = 0;
    }
  }
}

}  // namespace besra::cuda
