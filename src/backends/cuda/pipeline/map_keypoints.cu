// Decodes the findings' keypoints and maps them to the source, with a thread for each.

#include "backends/cuda/pipeline/extras.cuh"

namespace besra::cuda {

extern "C" __global__ void __launch_bounds__(kResultThreads)
    map_keypoints(const __grid_constant__ ExtrasArguments arguments) {
  await_inputs();
  release_dependents();
  const ImageFindings findings(arguments);
  const u32 each = arguments.table.keypoint_count;
  const u32 count = findings.count() * each;
  for (u32 i = blockIdx.x * kResultThreads + threadIdx.x; i < count;
       i += gridDim.x * kResultThreads) {
    float point[3];
    findings.reader_of(findings[i / each].candidate).read_keypoint(i % each, point);
    findings.image().to_source.keypoint(point, findings.keypoint(i / each, i % each));
  }
}

}  // namespace besra::cuda
