// Ends a run that has no decoder, with a block for each image.

#include "backends/cuda/kernels/ptx.cuh"
#include "backends/cuda/run/report.cuh"

namespace besra::cuda {

extern "C" __global__ void report(const __grid_constant__ ReportArguments arguments) {
  const AlarmReport& alarms = arguments.report;
  await_inputs();
  if (alarms.raised[blockIdx.x] == 0) return;
  for (const ReportArguments::Output& output : arguments.spoiled) {
    for (unsigned long long i = threadIdx.x; i < output.image_bytes; i += blockDim.x) {
      output.first[blockIdx.x * output.image_bytes + i] = 0xff;
    }
  }
  __syncthreads();
  if (threadIdx.x != 0 || !arguments.is_last) return;
  alarms.reported[blockIdx.x * alarms.step] = 1;
  alarms.raised[blockIdx.x] = 0;
}

}  // namespace besra::cuda
