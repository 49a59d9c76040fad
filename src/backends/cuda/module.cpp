#include "backends/cuda/module.hpp"

#include "backends/cuda/pipeline/jpeg.hpp"
#include "backends/cuda/pipeline/pipeline.hpp"
#include "backends/cuda/pipeline/tile_merger.hpp"
#include "backends/cuda/run/program.hpp"
#include "besra/version.hpp"
#include "core/device.hpp"
#include "core/limits.hpp"

namespace besra::cuda {
namespace {

class CudaBackend : public Backend {
 public:
  /// The GPU's device must be the current one.
  CudaBackend(std::shared_ptr<Gpu> gpu, std::shared_ptr<HostThreads> threads)
      : gpu_(std::move(gpu)),
        threads_(std::move(threads)),
        queue_{Stream(gpu_->options.performance.value_or(Performance::kNormal))},
        staging_(threads_, gpu_->device->info()) {}

  std::unique_ptr<Program> compile(const Graph& graph) override { return compile_batch(graph, 1); }
  std::unique_ptr<Program> compile_batch(const Graph& graph, int64_t parts) override {
    if (parts > limits::kBatch) return nullptr;
    return make_program(*gpu_, queue_, graph, parts);
  }
  std::unique_ptr<Pipeline> compile(const DetectionGraph& graph) override {
    return make_pipeline(*gpu_, queue_, staging_, graph, tuning_);
  }
  void finish_loading() override { tuning_ = Tuning::kInBackground; }

  void await_default_stream() override {
    const Device::Scope scope(*gpu_->device);
    default_stream_done_.record(Stream(CU_STREAM_LEGACY));
    default_stream_done_.hold_back(queue_.stream);
  }

  void release_buffers() override {
    const Device::Scope scope(*gpu_->device);
    tile_merger_.reset();
    staging_.release();
    jpeg_.reset();
  }

  std::vector<ImageView> decode(std::span<const std::span<const std::byte>> files) override {
    const Device::Scope scope(*gpu_->device);
    if (!jpeg_) jpeg_ = JpegDecoder::open(threads_for(gpu_->options));
    return *jpeg_ ? (*jpeg_)->decode(files, queue_.stream) : Backend::decode(files);
  }

  TileMerger* tile_merger() override {
    if (!tile_merger_) tile_merger_ = make_tile_merger(*gpu_, queue_, staging_);
    return tile_merger_.get();
  }

  int largest_batch() const override { return cuda::largest_batch(gpu_->options.batch); }

  Caches caches() const override { return gpu_->choices.to_caches(gpu_->device->info()); }
  void adopt(const Caches& caches) override { gpu_->choices.adopt(caches, gpu_->device->info()); }

  std::unique_ptr<Backend> clone() const override {
    const Device::Scope scope(*gpu_->device);
    return std::make_unique<CudaBackend>(gpu_, threads_);
  }

 private:
  std::shared_ptr<Gpu> gpu_;
  std::shared_ptr<HostThreads> threads_;
  RunQueue queue_;
  Event default_stream_done_{Event::kUntimed};
  Tuning tuning_ = Tuning::kMeasure;
  Staging staging_;
  std::optional<std::unique_ptr<JpegDecoder>> jpeg_;  ///< Opened on first use.
  std::unique_ptr<TileMerger> tile_merger_;
};

std::unique_ptr<Backend> make_backend(const Options& options, int ordinal) {
  require(options.precision != Precision::kBf16, ErrorCode::kUnsupported,
          "a GPU computes in fp16 or fp32; bf16 is for CPUs");
  auto gpu = std::make_shared<Gpu>();
  gpu->device = Device::open(ordinal);
  gpu->options = options;
  const Device::Scope scope(*gpu->device);
  return std::make_unique<CudaBackend>(gpu, std::make_shared<HostThreads>(options));
}

std::vector<std::string> describe_gpus() {
  std::vector<std::string> descriptions;
  for (const DeviceInfo& info : list_devices()) {
    descriptions.push_back(fmt::format("{}, compute capability {}.{}", info.name,
                                       info.capability / 10, info.capability % 10));
  }
  return descriptions;
}

Tensor make_pinned(const TensorType& type, int ordinal) {
  const auto device = std::make_shared<Device>(ordinal);
  const Device::Scope scope(*device);
  const auto memory = std::make_shared<PinnedMemory>(type.byte_size());
  std::fill_n(memory->data(), memory->size(), std::byte{0});
  return Tensor::borrow(type.dtype, type.shape, memory->data(), memory);
}

}  // namespace
}  // namespace besra::cuda

const besra::CudaModule* besra_cuda_module() {
  static constexpr besra::CudaModule kModule{besra::version, besra::set_log_callback,
                                             besra::cuda::make_backend, besra::cuda::describe_gpus,
                                             besra::cuda::make_pinned};
  return &kModule;
}
