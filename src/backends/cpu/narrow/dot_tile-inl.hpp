// The register-tiled product, included once for each instruction. The namespace around it gives
// Vector, and accumulate(sums, a, b) on vectors of words.

constexpr int kLanes = sizeof(Vector) / kWordBytes;

template <int kRows, int kVectors>
void multiply(const DotProduct& product) {
  const DotProduct p = product;
  for (int64_t row = 0; row < p.rows; row += kRows) {
    Vector sums[kRows][kVectors];
    BESRA_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = Vector{};

    const auto* b = reinterpret_cast<const Vector*>(p.b);
    for (int64_t segment = 0; segment < p.segments; ++segment) {
      const std::byte* a = p.a + row * p.row_bytes + p.segment_offsets[segment];
      for (const std::byte* end = a + p.words * kWordBytes; a != end; a += kWordBytes) {
        Vector weights[kVectors];
        BESRA_UNROLL
        for (Vector& weight : weights) weight = *b++;
        BESRA_UNROLL
        for (int i = 0; i < kRows; ++i) {
          std::int32_t word = 0;
          __builtin_memcpy(&word, a + i * p.row_bytes, sizeof word);
          const Vector x = Vector{} + word;
          BESRA_UNROLL
          for (int j = 0; j < kVectors; ++j) accumulate(sums[i][j], x, weights[j]);
        }
      }
    }

    BESRA_UNROLL
    for (int i = 0; i < kRows; ++i) {
      auto* out = reinterpret_cast<Vector*>(p.sums + (row + i) * p.sums_row_bytes);
      BESRA_UNROLL
      for (int j = 0; j < kVectors; ++j) out[j] = sums[i][j];
    }
  }
}

/// With 16 registers, a tile is two vectors wide; with 32, four.
constexpr DotKernel kernel(std::string_view name, DotKernel::Operand operand) {
  constexpr bool kIsWide = sizeof(Vector) != 32;
  DotKernel result{name, operand, 24, kLanes, kIsWide ? 4 : 2};
  result.multiply = {nullptr, &multiply<8, 1>, &multiply < kIsWide ? 8 : 6, 2 > };
  if (kIsWide) {
    result.multiply[3] = &multiply < 6, kIsWide ? 3 : 2 > ;
    result.multiply[4] = &multiply < 6, kIsWide ? 4 : 2 > ;
  }
  return result;
}
