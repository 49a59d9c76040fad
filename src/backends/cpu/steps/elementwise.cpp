// The operators that compute each element from the same place in their inputs.
#include <cmath>
#include <limits>

#include "backends/cpu/kernels/unary.hpp"
#include "backends/cpu/narrow/narrow.hpp"
#include "backends/cpu/steps/block_loop.hpp"
#include "backends/cpu/steps/elements.hpp"
#include "core/convert.hpp"
#include "core/text.hpp"

namespace besra::cpu {
namespace {

BlockLoop loop_over(const StepContext& context) {
  std::vector<BlockLoop::Operand> operands{{context.output().dtype, context.output_strides()}};
  for (int i = 0; i < std::ssize(context.node.inputs); ++i) {
    operands.push_back({context.input(i).dtype, context.input_strides(i)});
  }
  return {context.output().shape, operands};
}

Step step_over(const StepContext& context, BlockLoop loop,
               std::function<void(const Block&)> kernel) {
  const auto run = [loop = std::move(loop), kernel = std::move(kernel)](const Frame& frame) {
    std::array<void*, 4> starts{frame.output<void>()};
    for (int i = 0; i < std::ssize(frame.node.inputs); ++i) starts[i + 1] = frame.input<void>(i);
    loop.run(frame, starts, kernel);
  };
  return {lowercase(name_of(context.node.op)), run};
}

/// out = function(inputs...), an element at a time.
template <class Out, class... In, class Function>
void for_each_element(const Block& block, const Function& function) {
  const auto at = [&]<class T>(const Block::Operand& operand, int64_t r, int64_t i, T*) -> T& {
    return operand.row<T>(r)[i * operand.column_stride];
  };
  [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    for (int64_t r = 0; r < block.rows; ++r) {
      for (int64_t i = 0; i < block.columns; ++i) {
        at(block.out, r, i, static_cast<Out*>(nullptr)) =
            function(at(block.in[kIndex], r, i, static_cast<In*>(nullptr))...);
      }
    }
  }(std::index_sequence_for<In...>());
}

template <class T>
bool compare(op::Binary::Kind kind, T a, T b) {
  return kind == op::Binary::kEqual ? a == b : kind == op::Binary::kLess ? a < b : a <= b;
}

/// Gives a remainder that has the sign of the dividend the sign of `divisor`.
template <class T>
T floored(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

/// The kinds that have no vector kernel.
float combine_floats(op::Binary::Kind kind, float a, float b) {
  if (kind == op::Binary::kPow) return b == 2 ? a * a : std::pow(a, b);
  return kind == op::Binary::kMod ? floored(std::fmod(a, b), b) : std::fmod(a, b);
}

/// All kinds but kPow and the comparisons. Results wrap around.
int64_t combine_integers(op::Binary::Kind kind, int64_t a, int64_t b) {
  using enum op::Binary::Kind;
  const auto left = static_cast<std::uint64_t>(a);
  const bool can_divide = b != 0 && b != -1;
  switch (kind) {
    case kAdd:
      return static_cast<int64_t>(left + b);
    case kSub:
      return static_cast<int64_t>(left - b);
    case kMul:
      return static_cast<int64_t>(left * b);
    case kDiv:
      return can_divide ? a / b : static_cast<int64_t>(left * b);
    case kMin:
      return std::min(a, b);
    case kMax:
      return std::max(a, b);
    case kMod:
      return can_divide ? floored(a % b, b) : 0;
    case kFmod:
      return can_divide ? a % b : 0;
    case kAnd:
      return a & b;
    case kOr:
      return a | b;
    default:
      return a ^ b;
  }
}

template <class T>
Step scalar_binary_step(const StepContext& context, op::Binary::Kind kind) {
  return step_over(context, loop_over(context), [kind](const Block& block) {
    if (kind >= op::Binary::kEqual) {
      for_each_element<bool, T, T>(block, [&](T a, T b) { return compare(kind, a, b); });
    } else if constexpr (std::is_floating_point_v<T>) {
      for_each_element<T, T, T>(block, [&](T a, T b) { return combine_floats(kind, a, b); });
    } else {
      for_each_element<T, T, T>(block, [&](T a, T b) { return combine_integers(kind, a, b); });
    }
  });
}

template <class Q>
void quantize_elements(const Block& block) {
  for_each_element<Q, float, float, Q>(block, [](float x, float scale, Q zero) {
    const float q = std::nearbyint(x / scale) + zero;
    using Limits = std::numeric_limits<Q>;
    return static_cast<Q>(std::isnan(q) ? 0 : std::clamp<float>(q, Limits::min(), Limits::max()));
  });
}

template <class Q>
void dequantize_elements(const Block& block) {
  for_each_element<float, Q, float, Q>(
      block, [](Q q, float scale, Q zero) { return static_cast<float>(q - zero) * scale; });
}

/// Uses `by_rows` where a row has one scale and zero point.
Step quantization_step(const StepContext& context, RowKernels::BlockKernel by_rows,
                       RowKernels::BlockKernel by_elements) {
  if (by_rows == nullptr) return {};
  if (Step by_channels = make_channel_coding(context); by_channels.run) return by_channels;
  BlockLoop loop = loop_over(context);
  const bool is_uniform = loop.column_stride(0) == 1 && loop.column_stride(1) == 1 &&
                          loop.column_stride(2) == 0 && loop.column_stride(3) == 0;
  return step_over(context, std::move(loop), is_uniform ? by_rows : by_elements);
}

}  // namespace

Step make_step(const StepContext& context, const op::Unary& unary) {
  if (context.output().dtype != DType::kF32) return {};
  BlockLoop loop = loop_over(context);
  loop.force_unit_columns();
  const UnaryKernel kernel = unary_kernel(context.machine.isa, unary.kind);
  return step_over(context, std::move(loop), [unary, kernel](const Block& block) {
    kernel(unary, {block.rows, block.columns, block.in[0].row<float>(0), block.in[0].row_stride,
                   block.out.row<float>(0), block.out.row_stride});
  });
}

Step make_step(const StepContext& context, const op::Binary& binary) {
  const DType dtype = context.input(0).dtype;
  if (dtype == DType::kF32) {
    const RowKernels::BlockKernel kernel = context.machine.rows.binary(binary.kind);
    if (kernel == nullptr) return scalar_binary_step<float>(context, binary.kind);
    BlockLoop loop = loop_over(context);
    loop.force_unit_columns();
    return step_over(context, std::move(loop), kernel);
  }
  if (binary.kind == op::Binary::kPow) return {};
  if (dtype == DType::kI64) return scalar_binary_step<int64_t>(context, binary.kind);
  if (dtype == DType::kI32) return scalar_binary_step<std::int32_t>(context, binary.kind);
  const bool is_logic = dtype == DType::kBool && binary.kind >= op::Binary::kAnd;
  return is_logic ? scalar_binary_step<std::uint8_t>(context, binary.kind) : Step{};
}

Step make_step(const StepContext& context, const op::Select&) {
  const auto kernel = for_element_size(context.output().dtype, []<class T>(T) {
    return +[](const Block& block) {
      for_each_element<T, std::uint8_t, T, T>(
          block, [](std::uint8_t condition, T a, T b) { return condition != 0 ? a : b; });
    };
  });
  return step_over(context, loop_over(context), kernel);
}

Step make_step(const StepContext& context, const op::Cast& cast) {
  // Both sides are dense, so a block is one row.
  return step_over(
      context, loop_over(context), [from = context.input(0).dtype, cast](const Block& block) {
        convert_elements(from, block.in[0].data, cast.to, block.out.data, block.columns);
      });
}

Step make_step(const StepContext& context, const op::Quantize&) {
  const DType dtype = context.output().dtype;
  return quantization_step(
      context, context.machine.rows.quantize(dtype),
      dtype == DType::kI8 ? &quantize_elements<std::int8_t> : &quantize_elements<std::uint8_t>);
}

Step make_step(const StepContext& context, const op::Dequantize&) {
  const DType dtype = context.input(0).dtype;
  return quantization_step(
      context, context.machine.rows.dequantize(dtype),
      dtype == DType::kI8 ? &dequantize_elements<std::int8_t> : &dequantize_elements<std::uint8_t>);
}

}  // namespace besra::cpu
