#pragma once

// The online softmax of a warp's 16 queries, on the fragments that mma and wgmma share: a lane has
// two neighbouring columns of every eight, in two rows that are eight apart.

#include "backends/cuda/attention/kernels/operands.cuh"
#include "backends/cuda/conv/kernels/instructions.cuh"

namespace besra::cuda {

/// The depth and the columns, as the tensor cores see them.
constexpr int kPaddedDepth = ceil_div(kDepth, 16) * 16;
constexpr int kPaddedColumns = ceil_div(kColumns, 16) * 16;

template <int kWidth>
using Fragments = float[kWidth / 8][4];
/// Weights in FP16, as the left operands of a product.
template <int kWidth>
struct Weights {
  u32 steps[kWidth / 16][4];
};

template <int kBlocks>
__forceinline__ void pack_weights(Weights<8 * kBlocks>& weights, const float (&from)[kBlocks][4]) {
#pragma unroll
  for (int i = 0; i < 2 * kBlocks; ++i) {
    weights.steps[i / 4][i % 4] = pack_halves(from[i / 2][i % 2 * 2], from[i / 2][i % 2 * 2 + 1]);
  }
}

class RunningSoftmax {
 public:
  /// What one warp hands to another that had other keys.
  using Share = float[kPaddedColumns / 2 + 4][32];

  __forceinline__ RunningSoftmax(const Addresses& at, const Head& head, u32 first_query)
      : at_(at), head_(head), bias_(at, head), first_query_(first_query) {}

  /// Turns products into weights. Call rescale() before the weighted values are added.
  template <bool kMayPassEnd, int kBlocks>
  __forceinline__ void weigh(float (&scores)[kBlocks][4], u32 first_key) {
    watch_operands(scores);
    if constexpr (kHasBias) add_bias(scores, first_key);
    if constexpr (kMayPassEnd) {
      const int spare = kKeys - static_cast<int>(first_key + 2 * (lane_ % 4));
#pragma unroll
      for (int i = 0; i < 4 * kBlocks; ++i) {
        if (i / 4 * 8 + i % 2 >= spare) scores[i / 4][i % 4] = -infinity();
      }
    }
    follow_highest(scores);
#pragma unroll
    for (int i = 0; i < 4 * kBlocks; ++i) {
      float& score = scores[i / 4][i % 4];
      const float level = level_[i / 2 % 2];
      // A bias may be the lowest float, which must not be scaled before the subtraction.
      score = exp2_approximate(kHasBias ? (score - level) * kFactor
                                        : fmaf(score, kFactor, -level * kFactor));
      total_[i / 2 % 2] += score;
    }
  }

  __forceinline__ void rescale() {
    if (!has_risen_) return;
#pragma unroll
    for (int i = 0; i < kPaddedColumns / 2; ++i) sums[i / 4][i % 4] *= decay_[i / 2 % 2];
  }

  __forceinline__ void write(Share& share) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) share[i][lane_] = i < 2 ? level_[i % 2] : total_[i % 2];
#pragma unroll
    for (int i = 0; i < kPaddedColumns / 2; ++i) share[4 + i][lane_] = sums[i / 4][i % 4];
  }

  __forceinline__ void merge(const Share& share) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float level = fmaxf(level_[half], share[half][lane_]);
      const float own = exp2_approximate((level_[half] - level) * kFactor);
      const float other = exp2_approximate((share[half][lane_] - level) * kFactor);
      level_[half] = level;
      total_[half] = total_[half] * own + share[2 + half][lane_] * other;
#pragma unroll
      for (int i = 0; i < kPaddedColumns / 4; ++i) {
        float& sum = sums[i / 2][2 * half + i % 2];
        sum = sum * own + share[4 + i / 2 * 4 + 2 * half + i % 2][lane_] * other;
      }
    }
  }

  __forceinline__ void store_results() {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float total = total_[half];
      total += __shfl_xor_sync(kWholeWarp, total, 1);
      total += __shfl_xor_sync(kWholeWarp, total, 2);
      const float factor = total > 0 ? __fdividef(1, total) : 0;
      const u32 query = first_query_ + lane_ / 4 + 8 * half;
      Output* const row = head_.output(at_, min(query, kQueries - 1));
#pragma unroll
      for (int step = 0; step < kPaddedColumns / 16; ++step) {
        const auto four = each<float, 4>(
            [&](int i) { return sums[2 * step + i / 2][2 * half + i % 2] * factor; });
        if constexpr (!kSame<Output, f16>) {
#pragma unroll
          for (const float x : four.lanes) watch_.see(x);
        }
        store_columns(row, 16 * step, four, query < kQueries);
      }
    }
  }

  __forceinline__ void report() const {
    if (watch_.is_alarmed()) at_.alarms[head_.image()] = 1;
  }

  Fragments<kPaddedColumns> sums = {};

 private:
  static constexpr float kFactor = kHasBias ? kLog2E : kLog2E * kScale;
  /// Weights may reach 2 to this power before their level is raised, which then is seldom.
  static constexpr float kHeadroom = 8;

  /// An infinite query spoils its whole row, and an infinite key its whole column, but the softmax
  /// would hide -infinity. One warp of each head is enough to look at the columns.
  template <int kBlocks>
  __forceinline__ void watch_operands(const float (&products)[kBlocks][4]) {
    watch_.see(products[0][0]);
    watch_.see(products[0][2]);
    if (first_query_ != 0) return;
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i) watch_.see(products[i / 2][i % 2]);
  }

  template <int kBlocks>
  __forceinline__ void add_bias(float (&scores)[kBlocks][4], u32 first_key) const {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const Vec<float, 4> bias = bias_.fragment(first_query_, first_key + 8 * block);
#pragma unroll
      for (int i = 0; i < 4; ++i) scores[block][i] = fmaf(scores[block][i], kScale, bias[i]);
    }
  }

  template <int kBlocks>
  __forceinline__ void follow_highest(const float (&scores)[kBlocks][4]) {
    // Four chains, since each maximum waits for the one before it.
    float chains[4];
#pragma unroll
    for (int i = 0; i < 4 * kBlocks; ++i) {
      chains[i % 4] = i < 4 ? scores[0][i % 4] : fmaxf(chains[i % 4], scores[i / 4][i % 4]);
    }
    const float highest[2] = {fmaxf(chains[0], chains[1]), fmaxf(chains[2], chains[3])};
    has_risen_ = __any_sync(
        kWholeWarp, fmaxf(highest[0] - level_[0], highest[1] - level_[1]) > kHeadroom / kFactor);
    if (!has_risen_) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float level = fmaxf(level_[half], highest[half]);
      level = fmaxf(level, __shfl_xor_sync(kWholeWarp, level, 1));
      level = fmaxf(level, __shfl_xor_sync(kWholeWarp, level, 2));
      decay_[half] = exp2_approximate((level_[half] - level) * kFactor);
      level_[half] = level;
      total_[half] *= decay_[half];
    }
  }

  /// `four` has this lane's two columns of each half of the 16 from `first` on.
  __forceinline__ void store_columns(Output* row, int first, const Vec<float, 4>& four,
                                     bool is_wanted) const {
    const u32 quarter = lane_ % 4;
    if constexpr (kSame<Output, f16> && kOutputChunk >= 4) {
      // Neighbouring lanes trade, so that each store fills whole sectors.
      const u32 low = pack_halves(four[0], four[1]);
      const u32 high = pack_halves(four[2], four[3]);
      const bool is_odd = quarter % 2 != 0;
      const u32 traded = __shfl_xor_sync(kWholeWarp, is_odd ? low : high, 1);
      const u32 column = first + quarter % 2 * 8 + quarter / 2 * 4;
      store_if<2>(is_wanted && column < kColumns, reinterpret_cast<char*>(row + column),
                  {is_odd ? traded : low, is_odd ? high : traded});
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const u32 column = first + i / 2 * 8 + 2 * quarter + i % 2;
        if (is_wanted && column < kColumns) store<1, 1, 1>(row + column, Vec<float, 1>{four[i]});
      }
    }
  }

  const Addresses& at_;
  const Head head_;
  const Bias bias_;
  const u32 first_query_;
  const u32 lane_ = threadIdx.x % 32;
  /// For each of the lane's rows: the score whose weight is 1, and the lane's part of the total.
  float level_[2] = {kLowestScore, kLowestScore};
  float total_[2] = {};
  float decay_[2] = {};
  bool has_risen_ = false;
  Watch watch_;
};

}  // namespace besra::cuda
