// The second half of Matrix NMS: each score falls by the strongest decay from a better candidate.

#include "backends/cuda/pipeline/rescore.cuh"

namespace besra::cuda {

extern "C" __global__ void __launch_bounds__(kRescoreThreads)
    matrix_decay(const __grid_constant__ RescoreArguments arguments) {
  await_inputs();
  release_dependents();
  const Rescoring candidates(arguments);
  const MatrixDecay decay_of = arguments.earlier->decay;
  candidates.by_warps([&](int i) {
    float decay = 1;
    candidates.for_each_better(i, [&](int better, float overlap) {
      decay = fminf(decay, decay_of(overlap, candidates.scratch()[better]));
    });
    decay = -warp_max(-decay);
    if (threadIdx.x % 32 == 0) candidates.hand_on(candidates[i], candidates[i].score * decay);
  });
}

}  // namespace besra::cuda
