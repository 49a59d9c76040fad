#include "backends/cuda/run/gpu.hpp"

#include "backends/cuda/driver/compiler.hpp"
#include "core/error.hpp"
#include "core/log.hpp"

namespace besra::cuda {

std::shared_ptr<const DeviceMemory> Constants::get(
    const std::vector<Tensor>& sources, const std::string& form, const Stream& stream,
    const std::function<std::vector<std::byte>()>& make) {
  // By content, since each plan makes its own copies of the weights that it joins, splits or
  // scales.
  std::string key = form;
  for (const Tensor& source : sources) {
    if (!source) continue;
    key += fmt::format(" {} {}", type_of(source),
                       fingerprint({static_cast<const char*>(source.data()), source.byte_size()}));
  }
  std::unique_lock lock(mutex_);
  if (auto memory = uploaded_[key].lock()) return memory;
  lock.unlock();
  const std::vector<std::byte> bytes = make();
  lock.lock();
  if (auto memory = uploaded_[key].lock()) return memory;
  std::erase_if(uploaded_, [](const auto& entry) { return entry.second.expired(); });

  const auto memory = std::make_shared<const DeviceMemory>(bytes.size());
  stream.upload(memory->address(), bytes);
  stream.synchronize();
  uploaded_[key] = memory;
  return memory;
}

RunOrder::RunOrder(Gpu& gpu, const RunQueue& queue)
    : gate_(gpu.gate),
      last_(std::make_shared<Event>(queue.last_run)),
      finishes_(Device::current().on_release([last = queue.last_run] {
        try {
          last.synchronize();
        } catch (const Error& error) {
          log_message(LogLevel::kDebug, error.what());
        }
      })) {
  gate_.watch(last_);
}

void RunOrder::add(const Stream& stream, const std::function<void()>& enqueue) const {
  CUstreamCaptureStatus capture{};
  BESRA_CU(cuStreamIsCapturing, stream.handle(), &capture);
  require(capture == CU_STREAM_CAPTURE_STATUS_NONE, ErrorCode::kInvalidArgument,
          "the stream is being captured, but a run is a CUDA graph already and cannot be");
  gate_.run_live(stream, [&] {
    last_->hold_back(stream);
    try {
      enqueue();
    } catch (...) {
      last_->record(stream);
      throw;
    }
    last_->record(stream);
  });
}

void check_reachable(const void* pointer, std::string_view what) {
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  CUdeviceptr seen = 0;
  const CUresult result =
      driver().cuPointerGetAttribute(&seen, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address);
  if (result != CUDA_ERROR_INVALID_VALUE) check(result, "cuPointerGetAttribute");
  require(result == CUDA_SUCCESS && seen == address, ErrorCode::kInvalidArgument,
          "{} is not in memory that GPU {} can reach", what, Device::current().ordinal());
}

}  // namespace besra::cuda
