#include "plan/backend.hpp"

#include "core/stopwatch.hpp"

namespace besra {
namespace {

[[noreturn]] void refuse_stream() {
  fail(ErrorCode::kInvalidArgument, "enqueue() needs a GPU, but the device is the CPU");
}

}  // namespace

double Program::time(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  const Stopwatch stopwatch;
  run(inputs, outputs);
  return stopwatch.milliseconds();
}

void Program::enqueue(std::span<const Tensor>, std::span<const Tensor>, void*) { refuse_stream(); }

void Pipeline::enqueue(std::span<const PlacedImage>, const Selection&, const DeviceDetections&,
                       void*) {
  refuse_stream();
}

std::unique_ptr<Program> Backend::compile_batch(const Graph&, int64_t) { return nullptr; }

std::vector<ImageView> Backend::decode(std::span<const std::span<const std::byte>> files) {
  return std::vector<ImageView>(files.size());
}

DeviceDetections from_image(const DeviceDetections& results, std::size_t first) {
  const std::size_t places = first * results.capacity;
  return {results.capacity, results.counts + first, results.boxes + 4 * places,
          results.scores + places, results.class_ids + places};
}

std::vector<Tensor> allocate(const std::vector<TensorType>& types) {
  std::vector<Tensor> tensors;
  tensors.reserve(types.size());
  for (const TensorType& type : types) tensors.emplace_back(type.dtype, type.shape);
  return tensors;
}

}  // namespace besra
