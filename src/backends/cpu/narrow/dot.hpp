#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "core/isa.hpp"

// Matrix products of narrow numbers. Every processor's instruction for them takes 32-bit words of
// two or four numbers, and adds a word's dot product with another to a 32-bit sum.
namespace besra::cpu {

using std::int64_t;

constexpr int64_t kWordBytes = 4;

/// sums = a b. A row of a comes in segments, such as the taps of a convolution. b is a panel, a few
/// vectors wide, with a row for each word of each segment.
struct DotProduct {
  const std::byte* a = nullptr;
  int64_t row_bytes = 0;
  int64_t rows = 0;  ///< A kernel rounds this up to whole tiles.
  const int64_t* segment_offsets = nullptr;
  int64_t segments = 0;
  int64_t words = 0;  ///< Of a segment.
  const std::byte* b = nullptr;
  std::byte* sums = nullptr;  ///< i32 for integers, and otherwise f32.
  int64_t sums_row_bytes = 0;
};

struct DotKernel {
  /// The type of a. b is i8 for the first two, and otherwise the same.
  enum Operand { kU8, kI8, kI16, kBf16, kF32 };
  using Multiply = void (*)(const DotProduct&);

  std::string_view name;  ///< Empty where there is no kernel.
  Operand operand = kU8;
  int tile_rows = 1;
  int lanes = 1;
  int panel_vectors = 1;               ///< Of the widest panel.
  std::array<Multiply, 5> multiply{};  ///< By the panel's vectors.
  int word_multiple = 1;               ///< Of a segment's words.
  /// What a thread calls before and after some products.
  void (*begin)() = [] {};
  void (*end)() = [] {};

  explicit operator bool() const { return !name.empty(); }
  int64_t operand_bytes() const { return operand == kF32 ? 4 : operand >= kI16 ? 2 : 1; }
};

/// Those that this processor runs beside the FP32 kernels of `isa`, the best first.
std::vector<DotKernel> integer_kernels(Isa isa);
std::vector<DotKernel> bf16_kernels(Isa isa);

/// None unless the processor has AMX, the system allows it, and $BESRA_AMX is not 0.
DotKernel amx_kernel(DotKernel::Operand operand);

}  // namespace besra::cpu
