#pragma once

// Products of two computed matrices on the tensor cores, with FP32 sums.
//
// Fragments come straight from memory. A sum does not depend on the order of its terms, and a
// tile's columns can be any columns, so both are renumbered to give each thread runs of
// neighbouring elements: a thread holds 8 neighbouring depths of every 32, and column n of tile j
// is column n run + j of the matrix. Whatever `Io` reads outside a matrix is zero.
//
// An operand that FP16 cannot hold spoils a whole row or column of the product, so `Io::watch`
// needs to see only one sum of each.

#include "backends/cuda/kernels/math.cuh"

namespace besra::cuda {

/// A thread's place in the fragments of PTX's mma.
struct FragmentPlace {
  u32 row = threadIdx.x % 32 / 4;
  u32 quarter = threadIdx.x % 4;
};

/// 8 neighbouring depths, as halves.
using Depths = Vec<u32, 4>;

template <class Function>
__forceinline__ Depths pack_depths(const Function& at) {
  return each<u32, 4>([&](int pair) { return pack_halves(at(2 * pair), at(2 * pair + 1)); });
}
__forceinline__ Depths pack_depths(const Vec<float, 8>& x) {
  return pack_depths([&](int depth) { return x[depth]; });
}

/// Adds 32 depths to a tile: `upper` and `lower` are its rows, 8 apart.
__forceinline__ void multiply_depths(float (&sums)[4], const Depths& upper, const Depths& lower,
                                     const Depths& column) {
  multiply_tiles(sums, {upper[0], lower[0], upper[1], lower[1]}, {column[0], column[1]});
  multiply_tiles(sums, {upper[2], lower[2], upper[3], lower[3]}, {column[2], column[3]});
}

/// A warp for 32 rows and 64 columns. `Io` gives kMatrices, kRows, kColumns, kDepth,
/// left(matrix, row, depth) for 8 depths, right(matrix, depth, column) for 8 depths if
/// kRightAlongDepth and else for 8 columns, and output(matrix, row, column, vector) for 8 columns.
template <class Io>
__forceinline__ void multiply_matrices(const Io& io) {
  constexpr u32 kRowTiles = (Io::kRows + 31) / 32;
  constexpr u32 kColumnTiles = (Io::kColumns + 63) / 64;
  const u32 tile = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  const u32 matrix = tile / (kRowTiles * kColumnTiles);
  if (matrix >= Io::kMatrices) return;
  const FragmentPlace place;
  const u32 row = tile % kRowTiles * 32 + place.row;
  const u32 first_column = tile / kRowTiles % kColumnTiles * 64;

  float sums[2][8][4] = {};
  for (u32 first_depth = 0; first_depth < Io::kDepth; first_depth += 32) {
    const u32 depth = first_depth + 8 * place.quarter;
    const u32 column = first_column + 8 * place.row;
    const auto left =
        each<Depths, 4>([&](int i) { return pack_depths(io.left(matrix, row + 8 * i, depth)); });
    const auto right = each<Vec<float, 8>, 8>([&](int i) {
      return Io::kRightAlongDepth ? io.right(matrix, depth, column + i)
                                  : io.right(matrix, depth + i, column);
    });
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const Depths depths = pack_depths(
          [&](int i) { return Io::kRightAlongDepth ? right.lanes[j][i] : right.lanes[i][j]; });
      multiply_depths(sums[0][j], left[0], left[1], depths);
      multiply_depths(sums[1][j], left[2], left[3], depths);
    }
  }
#pragma unroll
  for (int i = 0; i < 16; ++i) io.watch.see(sums[i / 8][i / 2][i % 4]);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    io.output(matrix, row + i / 2 * 8, first_column + 8 * (2 * place.quarter + i % 2),
              each<float, 8>([&](int j) { return sums[i / 4][j][i % 4]; }));
  }
}

/// The online softmax: one warp's part of the weighted sums for 16 queries.
template <class Io>
class RunningAttention {
 public:
  __forceinline__ RunningAttention(const Io& io, u32 head, u32 first_query)
      : io_(io), head_(head), query_(first_query + place_.row) {
#pragma unroll
    for (int i = 0; i < 2 * kDepthSteps; ++i) {
      queries_[i / 2][i % 2] =
          pack_depths(io.query(head, query_ + i % 2 * 8, i / 2 * 32 + 8 * place_.quarter));
    }
  }

  /// Takes in the 16 keys from `first_key` on.
  __forceinline__ void add_keys(u32 first_key) {
    const auto values = each<Vec<float, Io::kRun>, 4>([&](int i) {
      return io_.value(head_, key_at(first_key, i / 2, i % 2), place_.row * Io::kRun);
    });
    float weights[2][4] = {};
    score(first_key, weights);
    exponentiate<0>(weights);
    exponentiate<1>(weights);
    const u32 packed[4] = {
        pack_halves(weights[0][0], weights[0][1]), pack_halves(weights[0][2], weights[0][3]),
        pack_halves(weights[1][0], weights[1][1]), pack_halves(weights[1][2], weights[1][3])};
#pragma unroll
    for (int j = 0; j < Io::kRun; ++j) {
      multiply_tiles(sums_[j], packed,
                     {pack_halves(values.lanes[0][j], values.lanes[1][j]),
                      pack_halves(values.lanes[2][j], values.lanes[3][j])});
    }
  }

  struct Share {
    float highest[16];
    float total[16];
    float sums[16][8 * Io::kRun + 1];  ///< The spare column spreads the rows over the banks.
  };

  __forceinline__ void write(Share& share) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 row = place_.row + 8 * half;
      const float total = across_row<Sum>(total_[half]);
      if (place_.quarter == 0) {
        share.highest[row] = highest_[half];
        share.total[row] = total;
      }
#pragma unroll
      for (int i = 0; i < 2 * Io::kRun; ++i) {
        share.sums[row][2 * place_.quarter * Io::kRun + i] =
            sums_[i % Io::kRun][2 * half + i / Io::kRun];
      }
    }
  }

 private:
  static constexpr int kDepthSteps = (Io::kDepth + 31) / 32;
  /// Finite, so that a run of keys that are masked with -infinity gives zeros and not NaNs.
  static constexpr float kLowest = -3.402823466e38F;

  template <class Reduction>
  static float across_row(float x) {
    x = Reduction()(x, __shfl_xor_sync(kWholeWarp, x, 1));
    return Reduction()(x, __shfl_xor_sync(kWholeWarp, x, 2));
  }

  u32 key_at(u32 first_key, int tile, int column) const {
    return first_key + 8 * tile + 2 * place_.quarter + column;
  }

  __forceinline__ void score(u32 first_key, float (&scores)[2][4]) const {
#pragma unroll
    for (int tile = 0; tile < 2; ++tile) {
#pragma unroll
      for (int step = 0; step < kDepthSteps; ++step) {
        multiply_depths(scores[tile], queries_[step][0], queries_[step][1],
                        pack_depths(io_.key(head_, first_key + 8 * tile + place_.row,
                                            32 * step + 8 * place_.quarter)));
      }
      io_.watch.see(scores[tile][0]);
      io_.watch.see(scores[tile][3]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const u32 query = query_ + i / 2 * 8;
        const u32 key = key_at(first_key, tile, i % 2);
        scores[tile][i] = query < Io::kQueries && key < Io::kKeys
                              ? io_.score(head_, query, key, scores[tile][i])
                              : -infinity();
      }
    }
  }

  /// Turns one row's scores into weights, and rescales what came before to the new maximum.
  template <int kHalf>
  __forceinline__ void exponentiate(float (&scores)[2][4]) {
    float highest = highest_[kHalf];
#pragma unroll
    for (int i = 0; i < 4; ++i) highest = fmaxf(highest, scores[i / 2][2 * kHalf + i % 2]);
    highest = across_row<Max>(highest);
    const float decay = __expf(highest_[kHalf] - highest);
    highest_[kHalf] = highest;
    total_[kHalf] *= decay;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float& score = scores[i / 2][2 * kHalf + i % 2];
      score = __expf(score - highest);
      total_[kHalf] += score;
    }
#pragma unroll
    for (int i = 0; i < 2 * Io::kRun; ++i) sums_[i / 2][2 * kHalf + i % 2] *= decay;
  }

  const Io& io_;
  const FragmentPlace place_;
  const u32 head_;
  const u32 query_;
  Depths queries_[kDepthSteps][2];
  float highest_[2] = {kLowest, kLowest};
  float total_[2] = {};
  float sums_[Io::kRun][4] = {};
};

/// Flash attention: softmax(score(queries keys)) values, without storing the scores. A block takes
/// 16 queries, and its warps share out the keys. `Io` gives kWarps, kQueries, kKeys, kDepth,
/// kColumns, query(head, query, depth) and key(head, key, depth) for 8 depths, value(head, key,
/// column) for kRun columns, score(head, query, key, product), and output(head, query, column,
/// value), whose queries are neighbours if kTransposed.
template <class Io>
__forceinline__ void attend(const Io& io) {
  constexpr u32 kQueryTiles = (Io::kQueries + 15) / 16;
  const u32 head = blockIdx.x / kQueryTiles;
  const u32 first_query = blockIdx.x % kQueryTiles * 16;
  const u32 warp = threadIdx.x / 32;

  __shared__ typename RunningAttention<Io>::Share shares[Io::kWarps];
  RunningAttention<Io> running(io, head, first_query);
  for (u32 key = 16 * warp; key < Io::kKeys; key += 16 * Io::kWarps) running.add_keys(key);
  running.write(shares[warp]);
  __syncthreads();

  for (u32 i = threadIdx.x; i < 16 * Io::kColumns; i += blockDim.x) {
    const u32 row = Io::kTransposed ? i % 16 : i / Io::kColumns;
    const u32 column = Io::kTransposed ? i / 16 : i % Io::kColumns;
    if (first_query + row >= Io::kQueries) continue;
    float highest = -infinity();
    for (const auto& share : shares) highest = fmaxf(highest, share.highest[row]);
    float total = 0;
    float sum = 0;
    for (const auto& share : shares) {
      const float decay = __expf(share.highest[row] - highest);
      total += decay * share.total[row];
      sum += decay * share.sums[row][column];
    }
    io.watch.see(sum);
    io.output(head, first_query + row, column, Vec<float, 1>{__fdividef(sum, total)});
  }
}

}  // namespace besra::cuda
