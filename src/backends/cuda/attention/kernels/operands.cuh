#pragma once

// Where one attention's operands lie. attention.cpp defines the constants and the element types.

#include "backends/cuda/kernels/values.cuh"

namespace besra::cuda {

/// As AttentionAddresses.
struct Addresses {
  const Query* queries;
  const Key* keys;
  const Value* values;
  Output* output;
  const float* bias;
  const int* tables;  ///< See pack_attention_tables().
  int* alarms;
};

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

/// One head of one window.
struct Head {
  explicit Head(u32 index)
      : number(index % kHeads),
        window(index / kHeads % kWindows),
        batch(index / kHeads / kWindows) {}

  u32 image() const { return batch / kImageBatch; }

  /// This head's share of row `i` of a window that has kRows.
  template <int kRows, int kWidth, int kStride, class T>
  T* row(T* start, const int* tables, u32 i) const {
    const u32 place = kHasOrder ? __ldg(tables + window * kRows + i) : window * kRows + i;
    return start + (u64{batch} * kWindows * kRows + place) * kStride + number * kWidth;
  }
  const Query* query(const Addresses& at, u32 i) const {
    return row<kQueries, kDepth, kQueryStride>(at.queries, at.tables, i);
  }
  const Key* key(const Addresses& at, u32 i) const {
    return row<kKeys, kDepth, kKeyStride>(at.keys, at.tables, i);
  }
  const Value* value(const Addresses& at, u32 i) const {
    return row<kKeys, kColumns, kValueStride>(at.values, at.tables, i);
  }
  Output* output(const Addresses& at, u32 i) const {
    return row<kQueries, kColumns, kOutputStride>(at.output, at.tables, i);
  }

  u32 number;
  u32 window;
  u32 batch;
};

/// One head's bias.
class Bias {
 public:
  Bias(const Addresses& at, const Head& head) {
    const u64 offset = head.image() * u64{kBiasImageStride} +
                       head.batch % kImageBatch * kBiasBatchStride +
                       head.window * kBiasWindowStride + head.number * kBiasHeadStride;
    if constexpr (kBiasIsPacked) {
      start_ = reinterpret_cast<const float*>(at.tables) + __ldg(at.tables + kBiasTable + offset);
    } else {
      start_ = at.bias + offset;
    }
  }

  float at(u32 query, u32 key) const {
    if constexpr (kBiasIsPacked) {
      return start_[block(query / 16, key / 8) + query % 8 * 16 + key % 8 / 2 * 4 +
                    query / 8 % 2 * 2 + key % 2];
    } else {
      return start_[query * kBiasQueryStride + key * kBiasKeyStride];
    }
  }

  /// This lane's share of 16 queries and 8 keys, as in the sums of PTX's mma. Past the last query
  /// or key it gives other elements.
  Vec<float, 4> fragment(u32 first_query, u32 first_key) const {
    const u32 lane = threadIdx.x % 32;
    if constexpr (kBiasIsPacked) {
      const u32 offset =
          block(min(first_query / 16, kQueryBlocks - 1), min(first_key / 8, kKeyBlocks - 1));
      return load<float, 4, 4, 1>(start_ + offset + 4 * lane);
    } else {
      return each<float, 4>([&](int i) {
        return at(min(first_query + lane / 4 + i / 2 * 8, kQueries - 1),
                  min(first_key + lane % 4 * 2 + i % 2, kKeys - 1));
      });
    }
  }

 private:
  static constexpr u32 kQueryBlocks = ceil_div(kQueries, 16);
  static constexpr u32 kKeyBlocks = ceil_div(kKeys, 8);
  static u32 block(u32 queries, u32 keys) { return (queries * kKeyBlocks + keys) * 128; }

  const float* start_;
};

inline float exp2_approximate(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

constexpr float kLog2E = 1.44269504F;
/// The highest score before any key. It is finite, so that masked keys give zeros and not NaNs.
constexpr float kLowestScore = kHasBias ? -3.402823466e38F : -1e30F;

}  // namespace besra::cuda
