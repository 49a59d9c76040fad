// The operators that read where indices or coordinates say.
#include <cmath>
#include <cstring>

#include "backends/cpu/step.hpp"
#include "backends/cpu/steps/elements.hpp"

namespace besra::cpu {
namespace {

int64_t within(int64_t index, int64_t extent) {
  return std::clamp<int64_t>(index < 0 ? index + extent : index, 0, extent - 1);
}

/// Finds the elements of a tensor that the indices of a GatherElements or ScatterElements name.
class ElementIndex {
 public:
  ElementIndex(const StepContext& context, int axis)
      : shape_(context.input(1).shape),
        strides_(dense_strides(context.input(0).shape)),
        extent_(context.input(0).shape[axis]),
        step_(std::exchange(strides_[axis], 0)) {}

  int64_t rows() const { return extent_between(shape_, 0, static_cast<int>(shape_.size()) - 1); }
  int64_t columns() const { return shape_.back(); }

  /// Calls visit(position among the indices, offset in the tensor) for some rows of indices.
  template <class Visitor>
  void walk(const int64_t* indices, int64_t first, int64_t end, const Visitor& visit) const {
    for (int64_t row = first; row < end; ++row) {
      const int64_t start = row_start(row);
      for (int64_t i = 0, at = row * columns(); i < columns(); ++i, ++at) {
        visit(at, start + i * strides_.back() + within(indices[at], extent_) * step_);
      }
    }
  }

 private:
  int64_t row_start(int64_t row) const {
    int64_t start = 0;
    for (int axis = static_cast<int>(shape_.size()) - 2; axis >= 0; row /= shape_[axis--]) {
      start += row % shape_[axis] * strides_[axis];
    }
    return start;
  }

  Shape shape_;
  Shape strides_;
  int64_t extent_;
  int64_t step_;
};

/// The one or two pixels that a grid coordinate reads along an axis, with their weights. Those
/// outside the image are left out.
struct Neighbours {
  int count = 0;
  std::array<std::int32_t, 2> pixels{};
  std::array<float, 2> weights{};
};

Neighbours find_neighbours(const op::GridSample& sample, double grid, int64_t extent) {
  const auto size = static_cast<double>(extent);
  // The image's edges, in pixel centres.
  const double low = sample.align_corners ? 0 : -0.5;
  const double span = sample.align_corners ? size - 1 : size;
  double x = low + (grid + 1) / 2 * span;
  if (sample.padding == op::GridSample::kReflection) {
    x = span == 0 ? 0 : low + std::abs(std::remainder(x - low, 2 * span));
  }
  if (sample.padding != op::GridSample::kZeros) x = std::clamp(x, 0.0, size - 1);
  if (sample.nearest) x = std::nearbyint(x);

  Neighbours found;
  if (!(x > -1 && x < size)) return found;
  const std::int32_t left = static_cast<std::int32_t>(x) - (x < 0 ? 1 : 0);
  const auto fraction = static_cast<float>(x - left);
  const auto add = [&](std::int32_t pixel, float weight) {
    found.pixels[found.count] = pixel;
    found.weights[found.count++] = weight;
  };
  if (left >= 0) add(left, 1 - fraction);
  if (left + 1 < extent && fraction > 0) add(left + 1, fraction);
  return found;
}

/// Along the last axis, where there is nothing to vectorise over: a picture in planes, for one.
Step resample_rows(int64_t rows, int64_t in_length, int64_t length, int64_t taps) {
  const auto run = [=](const Frame& frame) {
    frame.parallel_ranges(frame.counted(rows), length * taps,
                          [&](int64_t first, int64_t end, Worker&) {
                            float* out = frame.output() + first * length;
                            for (int64_t row = first; row < end; ++row) {
                              const float* in = frame.input(0) + row * in_length;
                              const auto* indices = frame.input<std::int32_t>(1);
                              const float* weights = frame.input(2);
                              for (int64_t i = 0; i < length; ++i) {
                                float sum = 0;
                                for (int64_t t = 0; t < taps; ++t)
                                  sum += *weights++ * in[*indices++];
                                *out++ = sum;
                              }
                            }
                          });
  };
  return {"resample", run};
}

}  // namespace

Step make_step(const StepContext& context, const op::Resample& resample) {
  const Shape& shape = context.input(0).shape;
  const int64_t outer = extent_between(shape, 0, resample.axis);
  const int64_t inner = extent_between(shape, resample.axis + 1, context.input(0).rank());
  const int64_t in_length = shape[resample.axis];
  const int64_t length = context.input(1).shape[0];
  const int64_t taps = context.input(1).shape[1];
  if (inner == 1) return resample_rows(outer, in_length, length, taps);
  const auto blend = context.machine.rows.blend;
  const auto run = [=](const Frame& frame) {
    frame.parallel_ranges(frame.counted(outer * length), inner * taps,
                          [&](int64_t first, int64_t end, Worker&) {
                            for (int64_t i = first; i < end; ++i) {
                              const int64_t tap = i % length * taps;
                              blend(frame.input(0) + i / length * in_length * inner,
                                    frame.input<std::int32_t>(1) + tap, frame.input(2) + tap, taps,
                                    inner, frame.output() + i * inner);
                            }
                          });
  };
  return {"resample", run};
}

Step make_step(const StepContext& context, const op::GridSample& sample) {
  const Shape& shape = context.input(0).shape;
  const int64_t height = shape[1];
  const int64_t width = shape[2];
  const int64_t channels = shape[3];
  const int64_t points = extent_between(context.output().shape, 1, 3);
  const auto blend = context.machine.rows.blend;
  const auto sample_point = [=](const Frame& frame, int64_t point) {
    const Neighbours columns = find_neighbours(sample, frame.input(1)[2 * point], width);
    const Neighbours rows = find_neighbours(sample, frame.input(1)[2 * point + 1], height);
    std::array<std::int32_t, 4> pixels{};
    std::array<float, 4> weights{};
    int count = 0;
    for (int y = 0; y < rows.count; ++y) {
      for (int x = 0; x < columns.count; ++x, ++count) {
        pixels[count] = static_cast<std::int32_t>(rows.pixels[y] * width + columns.pixels[x]);
        weights[count] = rows.weights[y] * columns.weights[x];
      }
    }
    blend(frame.input(0) + point / points * height * width * channels, pixels.data(),
          weights.data(), count, channels, frame.output() + point * channels);
  };
  const auto run = [=, count = shape[0] * points](const Frame& frame) {
    frame.parallel_ranges(frame.counted(count), 4 * channels,
                          [&](int64_t first, int64_t end, Worker&) {
                            for (int64_t point = first; point < end; ++point)
                              sample_point(frame, point);
                          });
  };
  return {"grid sample", run};
}

Step make_step(const StepContext& context, const op::Gather& gather) {
  const TensorType& x = context.input(0);
  const int64_t outer = extent_between(x.shape, 0, gather.axis);
  const int64_t extent = x.shape[gather.axis];
  const int64_t inner = extent_between(x.shape, gather.axis + 1, x.rank());
  const int64_t bytes = inner * static_cast<int64_t>(size_of(x.dtype));
  const int64_t count = context.input(1).size();
  const auto run = [=](const Frame& frame) {
    frame.parallel_ranges(
        frame.counted(outer * count), inner + 8, [&](int64_t first, int64_t end, Worker&) {
          for (int64_t i = first; i < end; ++i) {
            const int64_t row =
                i / count * extent + within(frame.input<int64_t>(1)[i % count], extent);
            std::memcpy(frame.output<std::byte>() + i * bytes,
                        frame.input<std::byte>(0) + row * bytes, bytes);
          }
        });
  };
  return {"gather", run};
}

Step make_step(const StepContext& context, const op::GatherElements& gather) {
  const ElementIndex index(context, gather.axis);
  return for_element_size(context.output().dtype, [&]<class T>(T) -> Step {
    const auto run = [index](const Frame& frame) {
      const T* in = frame.input<T>(0);
      T* out = frame.output<T>();
      frame.parallel_ranges(index.rows(), index.columns(),
                            [&](int64_t first, int64_t end, Worker&) {
                              index.walk(frame.input<int64_t>(1), first, end,
                                         [&](int64_t i, int64_t at) { out[i] = in[at]; });
                            });
    };
    return {"gather elements", run};
  });
}

Step make_step(const StepContext& context, const op::ScatterElements& scatter) {
  const ElementIndex index(context, scatter.axis);
  const std::size_t bytes = size_of(context.output().dtype);
  const auto run = [=, all = context.output().byte_size()](const Frame& frame) {
    auto* out = frame.output<std::byte>();
    std::memcpy(out, frame.input<void>(0), all);
    // On one thread, so that the last of two updates wins.
    index.walk(frame.input<int64_t>(1), 0, index.rows(), [&](int64_t i, int64_t at) {
      std::memcpy(out + at * bytes, frame.input<std::byte>(2) + i * bytes, bytes);
    });
  };
  return {"scatter elements", run};
}

}  // namespace besra::cpu
