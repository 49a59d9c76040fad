#include "backends/cpu/conv/conv.hpp"
#include "backends/cpu/narrow/narrow.hpp"
#include "passes/quantization.hpp"

namespace besra::cpu {
namespace {

/// An epilogue works on pieces of at most this size, which stay in L1 between its passes.
constexpr int64_t kPieceRows = 32;
constexpr int64_t kPieceColumns = 64;

}  // namespace

Graph with_integer_convolutions(const Graph& graph, const Machine& machine) {
  if (!machine.integers) return graph;
  const DType dtype = machine.integers.operand == DotKernel::kI8 ? DType::kI8 : DType::kU8;
  return fuse_quantization(graph, {dtype, [](const op::Conv&, auto) { return true; }});
}

Step make_narrow_pool(const StepContext& context) {
  const op::Window window = context.node.as<op::Pool>()->window;
  const Image in(context.input(0), context.input_stride(0));
  const Image out(context.output(), context.output_stride());
  const auto maximum = conversions(context.machine.isa, context.output().dtype).maximum;
  const auto pool_row = [=](const Frame& frame, int64_t row) {
    const int64_t top = row % out.height * window.stride[0] - window.pad_before[0];
    const Interval ys = steps_inside(top, window.dilation[0], window.size[0], in.height);
    const int64_t y = row / out.height * in.height + top + ys.first * window.dilation[0];
    for (int64_t column = 0; column < out.width; ++column) {
      const int64_t left = column * window.stride[1] - window.pad_before[1];
      const Interval xs = steps_inside(left, window.dilation[1], window.size[1], in.width);
      const int64_t pixel = y * in.width + left + xs.first * window.dilation[1];
      maximum({frame.input<char>(0) + pixel * in.stride, ys.size(),
               window.dilation[0] * in.width * in.stride, xs.size(), window.dilation[1] * in.stride,
               in.channels, frame.output<char>() + (row * out.width + column) * out.stride});
    }
  };
  return {"max pool int8", [=](const Frame& frame) {
            frame.parallel_for(out.batch * out.height,
                               [&](int64_t row, Worker&) { pool_row(frame, row); });
          }};
}

Step make_channel_coding(const StepContext& context) {
  const std::optional<op::Coding> coding = coding_of(context.graph, context.node);
  if (!coding || context.input(1).size() == 1) return {};
  const bool quantizes = context.output().dtype != DType::kF32;
  const Conversions kernels = conversions(context.machine.isa, coding->dtype);
  const int64_t columns = context.output().shape.back();
  const int64_t rows = context.output().size() / columns;
  const int64_t in_stride = context.input_stride(0);
  const int64_t out_stride = context.output_stride();
  const auto run = [=](const Frame& frame) {
    frame.parallel_ranges(rows, columns, [&](int64_t first, int64_t end, Worker&) {
      (quantizes ? kernels.quantize : kernels.dequantize)(
          {.rows = end - first,
           .columns = columns,
           .in = frame.input<char>(0) + first * in_stride * (quantizes ? kFloatBytes : 1),
           .in_stride = in_stride,
           .out = frame.output<char>() + first * out_stride * (quantizes ? 1 : kFloatBytes),
           .out_stride = out_stride,
           .scales = coding->scales.data(),
           .zero = coding->zero});
    });
  };
  return {quantizes ? "quantize" : "dequantize", run};
}

CodedEpilogue::CodedEpilogue(const StepContext& context)
    : conv_(*context.node.as<op::Conv>()),
      activate_(unary_kernel(context.machine.isa, conv_.activation.kind)),
      dequantize_(conversions(context.machine.isa, conv_.integers.residual.dtype).dequantize),
      quantize_(conversions(context.machine.isa, conv_.integers.output.dtype).quantize_quickly),
      residual_stride_(conv_.residual == op::Conv::kNoResidual ? 0 : context.input_stride(3)),
      out_stride_(context.output_stride()) {
  for (const float scale : conv_.integers.output.scales) reciprocals_.push_back(1 / scale);
}

void CodedEpilogue::finish(const Frame& frame, UnaryBlock block, int64_t pixel,
                           int64_t channel) const {
  for (int64_t row = 0; row < block.rows; row += kPieceRows) {
    for (int64_t column = 0; column < block.columns; column += kPieceColumns) {
      finish_piece(frame,
                   {.rows = std::min(kPieceRows, block.rows - row),
                    .columns = std::min(kPieceColumns, block.columns - column),
                    .in = block.in + row * block.in_stride + column,
                    .in_stride = block.in_stride},
                   pixel + row, channel + column);
    }
  }
}

void CodedEpilogue::finish_piece(const Frame& frame, UnaryBlock block, int64_t pixel,
                                 int64_t channel) const {
  alignas(kCacheLine) float piece[kPieceRows * kPieceColumns];
  const op::Integers& integers = conv_.integers;
  if (conv_.residual != op::Conv::kNoResidual) {
    const int64_t at = pixel * residual_stride_ + channel;
    const bool is_coded = integers.residual.dtype != DType::kF32;
    if (is_coded) {
      dequantize_({block.rows, block.columns, frame.input<char>(3) + at, residual_stride_, piece,
                   block.columns, &integers.residual.scales[channel], nullptr,
                   integers.residual.zero});
    }
    (conv_.residual == op::Conv::kBeforeActivation ? block.before : block.after) =
        is_coded ? piece : frame.input(3) + at;
    block.residual_stride = is_coded ? block.columns : residual_stride_;
  }

  const int64_t at = pixel * out_stride_ + channel;
  const bool is_coded = integers.output.dtype != DType::kF32;
  block.out = is_coded ? piece : frame.output() + at;
  block.out_stride = is_coded ? block.columns : out_stride_;
  activate_(conv_.activation, block);
  if (is_coded) {
    quantize_({block.rows, block.columns, piece, block.columns, frame.output<char>() + at,
               out_stride_, &reciprocals_[channel], nullptr, integers.output.zero});
  }
}

}  // namespace besra::cpu
