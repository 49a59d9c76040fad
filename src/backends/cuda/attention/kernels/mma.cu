// Flash attention with mma.sync, from Turing on. A warp takes kRowBlocks times 16 queries, and its
// key group's part of each stage of keys. Rows are fetched one by one, so any order and any
// alignment will do.

#include "backends/cuda/attention/kernels/softmax.cuh"
#include "backends/cuda/conv/kernels/instructions.cuh"

namespace besra::cuda {

constexpr int kThreads = 32 * kQueryWarps * kKeyGroups;
constexpr int kBlockQueries = 16 * kRowBlocks * kQueryWarps;
constexpr int kQueryTiles = ceil_div(kQueries, kBlockQueries);
constexpr int kStageKeys = kKeyGroups * kTileKeys;
constexpr int kSteps = ceil_div(kKeys, kStageKeys);
// The spare bytes spread the rows over the banks.
constexpr int kKeyPitch = 2 * kPaddedDepth + 16;
constexpr int kValuePitch = 2 * kPaddedColumns + 16;
constexpr int kStageBytes = kStageKeys * (kKeyPitch + kValuePitch);

/// Copies the rows from `first` on, and writes zeros past row kEnd and past column kWidth.
template <int kRows, int kEnd, int kWidth, int kPitch, class RowAt>
__forceinline__ void copy_rows(unsigned char* to, u32 first, const RowAt& row_at) {
  constexpr int kPieces = (kPitch - 16) / kCopyBytes;
#pragma unroll 4
  for (u32 i = threadIdx.x; i < kRows * kPieces; i += kThreads) {
    const u32 row = i / kPieces;
    const u32 byte = i % kPieces * kCopyBytes;
    const bool is_inside = first + row < kEnd && byte < 2 * kWidth;
    const auto* from = reinterpret_cast<const char*>(row_at(min(first + row, kEnd - 1)));
    start_copy<kCopyBytes>(to + row * kPitch + byte, from + (is_inside ? byte : 0),
                           is_inside ? kCopyBytes : 0);
  }
}

/// As load_fragment(), with each 8 by 8 block transposed.
inline void load_transposed(unsigned (&b)[4], const unsigned char* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
               : "r"(shared_address(row)));
}

class WarpAttention {
 public:
  __forceinline__ WarpAttention(const Addresses& at, const Head& head, u32 first_query)
      : softmax{RunningSoftmax(at, head, first_query), RunningSoftmax(at, head, first_query + 16)} {
  }

  __forceinline__ void load_queries(const unsigned char* rows) {
#pragma unroll
    for (int i = 0; i < kRowBlocks * kDepthSteps; ++i) {
      load_fragment(queries_[i / kDepthSteps][i % kDepthSteps],
                    rows + (i / kDepthSteps * 16 + lane_ % 16) * kKeyPitch + i % kDepthSteps * 32 +
                        lane_ / 16 * 16);
    }
  }

  template <bool kMayPassEnd>
  __forceinline__ void add_tile(const unsigned char* keys, const unsigned char* values,
                                u32 first_key) {
    Fragments<kTileKeys> scores[kRowBlocks] = {};
#pragma unroll
    for (int i = 0; i < kTileKeys / 16 * kDepthSteps; ++i) {
      const int pair = i % (kTileKeys / 16);
      const int step = i / (kTileKeys / 16);
      unsigned b[4];
      load_fragment(b, keys + (16 * pair + lane_ % 16) * kKeyPitch + step * 32 + lane_ / 16 * 16);
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block) {
        multiply_tiles(scores[block][2 * pair], queries_[block][step], {b[0], b[2]});
        multiply_tiles(scores[block][2 * pair + 1], queries_[block][step], {b[1], b[3]});
      }
    }
    Weights<kTileKeys> weights[kRowBlocks];
#pragma unroll
    for (int block = 0; block < kRowBlocks; ++block) {
      softmax[block].weigh<kMayPassEnd>(scores[block], first_key);
      softmax[block].rescale();
      pack_weights(weights[block], scores[block]);
    }
#pragma unroll
    for (int i = 0; i < kTileKeys / 16 * kColumnPairs; ++i) {
      const int pair = i % kColumnPairs;
      const int step = i / kColumnPairs;
      unsigned b[4];
      load_transposed(
          b, values + (16 * step + lane_ % 16) * kValuePitch + pair * 32 + lane_ / 16 * 16);
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block) {
        multiply_tiles(softmax[block].sums[2 * pair], weights[block].steps[step], {b[0], b[1]});
        multiply_tiles(softmax[block].sums[2 * pair + 1], weights[block].steps[step], {b[2], b[3]});
      }
    }
  }

  RunningSoftmax softmax[2];  ///< The first kRowBlocks are used.

 private:
  static constexpr int kDepthSteps = kPaddedDepth / 16;
  static constexpr int kColumnPairs = kPaddedColumns / 16;

  const u32 lane_ = threadIdx.x % 32;
  unsigned queries_[kRowBlocks][kDepthSteps][4];
};

/// Leaves the sums of all the key groups with the first. They pass where the tiles were.
__forceinline__ void merge_key_groups(WarpAttention& warp, u32 query_warp, u32 key_group) {
  auto* const shares = reinterpret_cast<RunningSoftmax::Share*>(dynamic_shared()) +
                       query_warp * (kKeyGroups - 1) * kRowBlocks;
  __syncthreads();
#pragma unroll
  for (int block = 0; block < kRowBlocks; ++block) {
    if (key_group != 0) warp.softmax[block].write(shares[(key_group - 1) * kRowBlocks + block]);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < (kKeyGroups - 1) * kRowBlocks; ++i) {
    if (key_group == 0) warp.softmax[i % kRowBlocks].merge(shares[i]);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    attention_mma(const __grid_constant__ Addresses at) {
  const Head head(blockIdx.x / kQueryTiles);
  const u32 first_query = blockIdx.x % kQueryTiles * kBlockQueries;
  const u32 query_warp = threadIdx.x / 32 % kQueryWarps;
  const u32 key_group = threadIdx.x / 32 / kQueryWarps;
  unsigned char* const queries = dynamic_shared();
  const auto stage_of = [&](int step) {
    return queries + kBlockQueries * kKeyPitch + step % 2 * kStageBytes;
  };
  const auto fetch = [&](int step) {
    copy_rows<kStageKeys, kKeys, kDepth, kKeyPitch>(stage_of(step), step * kStageKeys,
                                                    [&](u32 i) { return head.key(at, i); });
    copy_rows<kStageKeys, kKeys, kColumns, kValuePitch>(stage_of(step) + kStageKeys * kKeyPitch,
                                                        step * kStageKeys,
                                                        [&](u32 i) { return head.value(at, i); });
    commit_copies();
  };
  WarpAttention warp(at, head, first_query + 16 * kRowBlocks * query_warp);

  await_inputs();
  release_dependents();
  copy_rows<kBlockQueries, kQueries, kDepth, kKeyPitch>(queries, first_query,
                                                        [&](u32 i) { return head.query(at, i); });
  fetch(0);
  await_copies<0>();
  __syncthreads();
  warp.load_queries(queries + 16 * kRowBlocks * query_warp * kKeyPitch);
  const auto add_stage = [&]<bool kMayPassEnd>(int step) {
    const u32 row = key_group * kTileKeys;
    warp.add_tile<kMayPassEnd>(stage_of(step) + row * kKeyPitch,
                               stage_of(step) + kStageKeys * kKeyPitch + row * kValuePitch,
                               step * kStageKeys + row);
  };
#pragma unroll 1
  for (int step = 0; step + 1 < kSteps; ++step) {
    fetch(step + 1);
    add_stage.operator()<false>(step);
    await_copies<0>();
    __syncthreads();
  }
  add_stage.operator()<kKeys % kStageKeys != 0>(kSteps - 1);

  if constexpr (kKeyGroups > 1) merge_key_groups(warp, query_warp, key_group);
#pragma unroll
  for (int block = 0; block < kRowBlocks; ++block) {
    if (key_group == 0) warp.softmax[block].store_results();
    warp.softmax[block].report();
  }
}

}  // namespace besra::cuda
