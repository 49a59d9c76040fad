#pragma once

#include <optional>

#include "backends/cpu/conv/packing.hpp"
#include "backends/cpu/kernels/unary.hpp"
#include "backends/cpu/narrow/narrow.hpp"

namespace besra::cpu {

constexpr int64_t kFloatBytes = sizeof(float);

/// The extents of an [N,H,W,C] value, and the distance between its pixels.
struct Image {
  Image(const TensorType& type, int64_t pixel_stride)
      : batch(type.shape[0]),
        height(type.shape[1]),
        width(type.shape[2]),
        channels(type.shape[3]),
        stride(pixel_stride) {}

  int64_t pixels() const { return batch * height * width; }
  /// The memory to prefetch for some pixels. It is empty for a view of under half of its buffer's
  /// channels, where most of it would be wasted.
  Region region(const float* start, int64_t first, int64_t count) const;

  int64_t batch;
  int64_t height;
  int64_t width;
  int64_t channels;
  int64_t stride;
};

struct Interval {
  int64_t first = 0;
  int64_t end = 0;
  int64_t size() const { return end - first; }
};

/// The i below `count` for which start + i step is inside an axis of `extent`.
Interval steps_inside(int64_t start, int64_t step, int64_t count, int64_t extent);

/// Takes a convolution's sums through its activation and residual to its output.
class Epilogue {
 public:
  explicit Epilogue(const StepContext& context);

  /// `sums` has a row for each of `pixels`, of the output's `channels`.
  void finish(const Frame& frame, const float* sums, int64_t sums_stride, Interval pixels,
              Interval channels) const;
  /// The memory to prefetch for finish(): the residual if there is one, or else the output.
  Region region(const Frame& frame, Interval pixels) const;

 private:
  op::Conv conv_;
  UnaryKernel kernel_;
  Image out_;
  Image residual_;
  std::optional<CodedEpilogue> coded_;
};

/// Regions to prefetch, handed out in even shares to the products that run before they are needed.
class PrefetchQueue {
 public:
  /// A region is dropped if the queue is full.
  void add(const Region& region);
  void share_among(int64_t products);
  Region take();

 private:
  std::array<Region, 32> regions_;
  int count_ = 0;
  int next_ = 0;
  int64_t bytes_ = 0;
  int64_t share_ = 0;
};

Step make_depthwise_conv(const StepContext& context);
Step make_direct_conv(const StepContext& context);
/// An estimate of the time, in vector multiply-adds on one core.
double direct_cost(const StepContext& context);
/// Chooses in each run between computing only the frame's wanted pixels, and running `tiled`, which
/// computes every square of `tile_side` that holds one. `tiled_cost` is for the whole image.
Step with_sparse_conv(const StepContext& context, const Step& tiled, int64_t tile_side,
                      double tiled_cost);

}  // namespace besra::cpu
