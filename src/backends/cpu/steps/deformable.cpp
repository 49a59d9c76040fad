#include "backends/cpu/kernels/deformable.hpp"

#include "backends/cpu/step.hpp"

namespace besra::cpu {

Step make_step(const StepContext& context, const op::DeformableAttention& attention) {
  const Shape& shape = context.input(2).shape;
  const int64_t queries = shape[1];
  const int64_t heads = shape[2];
  const int64_t points = shape[3];
  const int64_t padded = round_up(heads * points, context.machine.gemm.lanes);

  std::vector<float> widths;
  std::vector<float> heights;
  std::vector<std::int32_t> first_pixels;
  for (int64_t head = 0; head < heads; ++head) {
    std::int32_t first = 0;
    for (const op::DeformableAttention::Level& level : attention.levels) {
      widths.insert(widths.end(), level.points, static_cast<float>(level.width));
      heights.insert(heights.end(), level.points, static_cast<float>(level.height));
      first_pixels.insert(first_pixels.end(), level.points, first);
      first += level.height * level.width;
    }
  }
  widths.resize(padded);
  heights.resize(padded);
  first_pixels.resize(padded);

  ScratchLayout scratch;
  const std::size_t pixels = scratch.add<std::int32_t>(4 * padded);
  const std::size_t weights = scratch.add<float>(4 * padded);
  const DeformableKernel kernel = deformable_kernel(context.machine.isa);
  const int64_t rows = shape[0] * queries;
  const int64_t channels = context.output().shape[2];
  const int64_t image_stride = context.input(0).shape[1] * channels;
  const auto run = [=](const Frame& frame) {
    frame.parallel_ranges(rows, channels * points, [&](int64_t first, int64_t end, Worker& worker) {
      for (int64_t row = first; row < end; ++row) {
        kernel({.heads = heads,
                .points = points,
                .depth = channels / heads,
                .levels = {widths.data(), heights.data(), first_pixels.data()},
                .values = frame.input(0) + row / queries * image_stride,
                .places = frame.input(1) + 2 * row * heads * points,
                .weights = frame.input(2) + row * heads * points,
                .out = frame.output() + row * channels,
                .corner_pixels = worker.at<std::int32_t>(pixels),
                .corner_weights = worker.at<float>(weights)});
      }
    });
  };
  return {"deformable attention", run, scratch.bytes()};
}

}  // namespace besra::cpu
