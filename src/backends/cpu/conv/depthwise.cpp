// Windows that treat each channel apart: depthwise convolutions and pools.
#include "backends/cpu/conv/conv.hpp"

namespace besra::cpu {
namespace {

/// Cuts the output's rows into runs of pixels that have the same taps inside the image.
class Slider {
 public:
  Slider(const StepContext& context, const op::Window& window)
      : window_(window),
        in_(context.input(0), context.input_stride(0)),
        out_(context.output(), context.output_stride()),
        interior_(steps_inside(-window.pad_before[1], window.stride[1], out_.width,
                               in_.width - int64_t{window.size[1] - 1} * window.dilation[1])) {}

  const Image& out() const { return out_; }

  /// Calls visit(row, worker) for each output row of each image.
  template <class Visitor>
  void for_each_row(const Frame& frame, const Visitor& visit) const {
    frame.parallel_ranges(frame.counted(out_.batch * out_.height), 2 * out_.width * out_.channels,
                          [&](int64_t first, int64_t end, Worker& worker) {
                            for (int64_t row = first; row < end; ++row) visit(row, worker);
                          });
  }

  /// Calls visit(run, its first column, the index of its first tap) to cover some columns of a row.
  /// The run has only its extents and its input set.
  template <class Visitor>
  void for_each_run(const float* x, int64_t row, Interval columns, const Visitor& visit) const {
    const int64_t top = row % out_.height * window_.stride[0] - window_.pad_before[0];
    const Interval rows = steps_inside(top, window_.dilation[0], window_.size[0], in_.height);
    const int64_t y = row / out_.height * in_.height + top + rows.first * window_.dilation[0];
    WindowRun run{.channels = in_.channels,
                  .tap_rows = rows.size(),
                  .pixel_stride = window_.stride[1] * in_.stride,
                  .tap_row_stride = window_.dilation[0] * in_.width * in_.stride,
                  .tap_column_stride = window_.dilation[1] * in_.stride};
    for (int64_t column = columns.first; column < columns.end; column += run.pixels) {
      const bool is_interior = interior_.first <= column && column < interior_.end;
      const int64_t left = column * window_.stride[1] - window_.pad_before[1];
      const Interval taps = steps_inside(left, window_.dilation[1], window_.size[1], in_.width);
      const int64_t pixel = y * in_.width + left + taps.first * window_.dilation[1];
      run.pixels = is_interior ? std::min(interior_.end, columns.end) - column : 1;
      run.tap_columns = taps.size();
      run.in = rows.size() * taps.size() == 0 ? x : x + pixel * in_.stride;
      visit(run, column, rows.first * window_.size[1] + taps.first);
    }
  }

 private:
  op::Window window_;
  Image in_;
  Image out_;
  Interval interior_;  ///< The output columns with no tap in the padding.
};

/// [tap][channel], and then the bias, with `padded` channels each.
PackedWeights pack_depthwise(const StepContext& context, int64_t taps, int64_t padded) {
  const int64_t channels = context.output().shape[3];
  const auto pack = [=](const float* weights, const float* bias, ThreadPool&, float* out) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t c = 0; c < padded; ++c) *out++ = c < channels ? weights[c * taps + tap] : 0;
    }
    pack_bias(bias, channels, padded, out);
  };
  return {context, "depthwise", (taps + 1) * padded, pack};
}

}  // namespace

Step make_depthwise_conv(const StepContext& context) {
  const op::Window& window = context.node.as<op::Conv>()->window;
  const Slider slider(context, window);
  const Image& out = slider.out();
  const int64_t taps = int64_t{window.size[0]} * window.size[1];
  const int64_t padded = round_up(out.channels, context.machine.gemm.lanes);
  // A row is computed in pieces that are still in L1 when the epilogue reads them.
  const int64_t pieces = ceil_div(out.width, std::max<int64_t>(3072 / padded, 20));
  const auto kernel = context.machine.window.depthwise;
  const auto run = [=, packed = pack_depthwise(context, taps, padded),
                    epilogue = Epilogue(context)](const Frame& frame) {
    const float* weights = packed.get(frame);
    slider.for_each_row(frame, [&](int64_t row, Worker& worker) {
      if (frame.wanted != nullptr &&
          std::count(frame.wanted + row * out.width, frame.wanted + (row + 1) * out.width, 0) ==
              out.width)
        return;
      auto* sums = worker.at<float>(0);
      for (int64_t piece = 0; piece < pieces; ++piece) {
        const Interval columns{piece * out.width / pieces, (piece + 1) * out.width / pieces};
        slider.for_each_run(frame.input(0), row, columns,
                            [&](WindowRun& run, int64_t column, int64_t tap) {
                              run.weights = weights + std::min(tap, taps) * padded;
                              run.weight_row_stride = window.size[1] * padded;
                              run.weight_column_stride = padded;
                              run.bias = weights + taps * padded;
                              run.out = sums + (column - columns.first) * padded;
                              run.out_stride = padded;
                              kernel(run);
                            });
        const int64_t start = row * out.width;
        epilogue.finish(frame, sums, padded, {start + columns.first, start + columns.end},
                        {0, out.channels});
      }
    });
  };
  return {fmt::format("conv {}x{} depthwise", window.size[0], window.size[1]), run,
          ceil_div(out.width, pieces) * padded * sizeof(float)};
}

Step make_step(const StepContext& context, const op::Pool& pool) {
  if (context.output().dtype != DType::kF32) return make_narrow_pool(context);
  const Slider slider(context, pool.window);
  const Image& out = slider.out();
  const int64_t taps = int64_t{pool.window.size[0]} * pool.window.size[1];
  const bool is_max = pool.kind == op::Pool::kMax;
  const auto kernel = is_max ? context.machine.window.maximum : context.machine.window.sum;
  const auto run = [=](const Frame& frame) {
    slider.for_each_row(frame, [&](int64_t row, Worker&) {
      slider.for_each_run(
          frame.input(0), row, {0, out.width}, [&](WindowRun& run, int64_t column, int64_t) {
            const int64_t count =
                pool.kind == op::Pool::kMean ? run.tap_rows * run.tap_columns : taps;
            run.scale = 1 / static_cast<float>(count);
            run.out = frame.output() + (row * out.width + column) * out.stride;
            run.out_stride = out.stride;
            kernel(run);
          });
    });
  };
  return {is_max ? "max pool" : "mean pool", run};
}

}  // namespace besra::cpu
