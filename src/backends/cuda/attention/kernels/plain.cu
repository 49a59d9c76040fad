// Attention in FP32, for operands of any type and heads of any size. kLanes lanes share a query.
// With a kVerifyStep it writes nothing, but holds every such query's stored result against its own.

#include "backends/cuda/attention/kernels/operands.cuh"

namespace besra::cuda {

constexpr int kDepthRuns = ceil_div(kDepth, kLanes* kChunk);
constexpr int kColumnRuns = ceil_div(kColumns, kLanes* kChunk);
/// Keys that are taken at once, so that their loads overlap and they share one rescaling.
constexpr int kKeysAtOnce = 4;
/// Of values up to 1.
constexpr float kTolerance = 4e-3F;

using Run = Vec<float, kChunk>;

inline u32 column_of(int run) { return (run * kLanes + threadIdx.x % kLanes) * kChunk; }

template <int kWidth, class T>
__forceinline__ Run load_run(const T* row, int run, Watch& watch) {
  return column_of(run) < kWidth ? load<float, kChunk, kChunk, 1>(row + column_of(run), &watch)
                                 : Run{};
}

extern "C" __global__ void __launch_bounds__(kThreads)
    attention_plain(const __grid_constant__ Addresses at) {
  constexpr u64 kAllQueries = u64{kBatch} * kWindows * kHeads * kQueries;
  const u64 index = (u64{blockIdx.x} * kThreads + threadIdx.x) / kLanes * max(kVerifyStep, 1);
  const Head head(min(index, kAllQueries - 1) / kQueries);
  const u32 query = index % kQueries;
  const Bias bias(at, head);
  await_inputs();
  release_dependents();

  Watch watch;
  const auto own = each<Run, kDepthRuns>(
      [&](int run) { return load_run<kDepth>(head.query(at, query), run, watch); });
  const auto score_of = [&](u32 key) {
    float product = 0;
#pragma unroll
    for (int run = 0; run < kDepthRuns; ++run) {
      const Run other = load_run<kDepth>(head.key(at, key), run, watch);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) product = fmaf(own.lanes[run][i], other[i], product);
    }
#pragma unroll
    for (int step = 1; step < kLanes; step *= 2)
      product += __shfl_xor_sync(kWholeWarp, product, step);
    return product * kScale + (kHasBias ? bias.at(query, key) : 0);
  };

  Run sums[kColumnRuns] = {};
  float level = -3.402823466e38F;
  float total = 0;
  for (u32 first = 0; first < kKeys; first += kKeysAtOnce) {
    const auto key_at = [&](int i) { return min(first + i, kKeys - 1); };
    const auto scores = each<float, kKeysAtOnce>(
        [&](int i) { return first + i < kKeys ? score_of(key_at(i)) : -infinity(); });
    const float before = level;
#pragma unroll
    for (const float score : scores.lanes) level = fmaxf(level, score);
    const float decay = __expf(before - level);
    total *= decay;
#pragma unroll
    for (int i = 0; i < kColumnRuns * kChunk; ++i) sums[i / kChunk].lanes[i % kChunk] *= decay;
#pragma unroll
    for (int k = 0; k < kKeysAtOnce; ++k) {
      const float weight = __expf(scores[k] - level);
      total += weight;
#pragma unroll
      for (int run = 0; run < kColumnRuns; ++run) {
        const Run value = load_run<kColumns>(head.value(at, key_at(k)), run, watch);
#pragma unroll
        for (int i = 0; i < kChunk; ++i) sums[run].lanes[i] += weight * value[i];
      }
    }
  }

  if (index >= kAllQueries) return;
  const float factor = total > 0 ? 1 / total : 0;
#pragma unroll
  for (int run = 0; run < kColumnRuns; ++run) {
    if (column_of(run) >= kColumns) break;
    const Run result = each<float, kChunk>([&](int i) { return sums[run][i] * factor; });
    Output* const to = head.output(at, query) + column_of(run);
    if constexpr (kVerifyStep == 0) {
      store<kChunk, kChunk, 1>(to, result);
    } else {
      const Run stored = load<float, kChunk, kChunk, 1>(to);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        if (!(fabsf(stored[i] - result[i]) <= kTolerance)) at.alarms[0] = 1;
      }
    }
  }
  if (kVerifyStep == 0 && watch.is_alarmed()) at.alarms[head.image()] = 1;
}

}  // namespace besra::cuda
