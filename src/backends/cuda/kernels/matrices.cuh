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

}  // namespace besra::cuda
