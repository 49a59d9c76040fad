#include "yolo_layer.hpp"

namespace {

constexpr int kThreads = 256;

__global__ void decode(YoloJob job) {
  const long index = static_cast<long>(blockIdx.x) * kThreads + threadIdx.x;
  if (index < job.count) decode_element(job, index);
}

}  // namespace

const char* launch_on_gpu(const YoloJob& job, void* stream) {
  const auto blocks = static_cast<unsigned>((job.count + kThreads - 1) / kThreads);
  decode<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(job);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
