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
  DeviceDetections part = results;
  const auto skip = [&](auto*& array, std::size_t each) {
    if (array != nullptr) array += first * each;
  };
  const std::size_t places = results.capacity;
  skip(part.counts, 1);
  skip(part.boxes, 4 * places);
  skip(part.scores, places);
  skip(part.class_ids, places);
  skip(part.truncated, 1);
  skip(part.rotated, 5 * places);
  skip(part.keypoints, 3 * places * results.keypoint_count);
  skip(part.mask_pixels, results.mask_capacity);
  skip(part.mask_rects, 4 * places);
  skip(part.mask_offsets, places);
  return part;
}

std::vector<Tensor> allocate(const std::vector<TensorType>& types) {
  std::vector<Tensor> tensors;
  tensors.reserve(types.size());
  for (const TensorType& type : types) tensors.emplace_back(type.dtype, type.shape);
  return tensors;
}

}  // namespace besra
