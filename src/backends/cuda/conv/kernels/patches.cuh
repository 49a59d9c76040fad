#pragma once

// What the two implicit GEMMs on mma.sync share. A block takes tiles of output pixels in turn, for
// one range of filters. Each step brings a chunk of the channels of the tile's input patch to
// shared memory, where every tap of the window reads it.
//
// Depth is counted in units of 16 bytes: channels of a pixel or, where an FP16 image has at most
// four, of two neighbouring pixels. launchers/mma.cpp works out the constants.

#include "backends/cuda/conv/kernels/fragments.cuh"

namespace besra::cuda {

constexpr int kThreads = 32 * kWarpsM * kWarpsN * kWarpsK;
constexpr int kSlices = kWarpsK * kRanks;
constexpr int kTilePixels = kTileHeight * kTileWidth;
constexpr int kTilesX = divide_up(kOutputWidth, kTileWidth);
/// Stacked images are one tall image, in which each takes kStackedRows rows of the output. The rows
/// between them serve as their padding, so a tile may cover several.
constexpr int kImages = kStackedRows == 0 ? kBatch : 1;
constexpr int kTilesY = divide_up((kBatch - 1) * kStackedRows + kOutputHeight, kTileHeight);
constexpr int kTiles = kImages * kTilesY * kTilesX;
constexpr int kFilterTiles = divide_up(kFilters, kTileFilters);
constexpr int kChunkChannels = 16 / kInputBytes * kSliceUnits * kWarpsK;
constexpr int kWarpUnits = kRowTaps * kColumnTaps * kSliceUnits;
constexpr int kDepthSteps = divide_up(kWarpUnits, 2);
constexpr int kStepWeightBytes = kWarpsN * kFragmentsN * 256;
constexpr int kChunkWeightBytes = kStepWeightBytes * kDepthSteps * kWarpsK;
/// Weights are packed as the lanes want them, so they come in vectors of this many fragments.
constexpr int kTogether = kFragmentsN % 2 == 0 ? 2 : 1;

using Row = FragmentRow<kFragmentsN>;
using Sums = Row::Sums[kFragmentsM];
using WeightFragments = unsigned[kFragmentsN][2];

/// Hides how an address came about. Otherwise the compiler adds each constant offset to a part of
/// it outside the loop, which takes a register and an addition for each, where none is needed.
template <class T>
T as_base(T address) {
  if constexpr (sizeof(T) == 8) {
    asm("" : "+l"(address));
  } else {
    asm("" : "+r"(address));
  }
  return address;
}

inline unsigned char* shared_pointer(unsigned address) {
  return static_cast<unsigned char*>(__cvta_shared_to_generic(address));
}

/// What this thread works on.
struct Role {
  int lane = threadIdx.x % 32;
  int warp_m = threadIdx.x / 32 % kWarpsM;
  int warp_n = threadIdx.x / (32 * kWarpsM) % kWarpsN;
  int warp_k = threadIdx.x / (32 * kWarpsM * kWarpsN) % kWarpsK;
  int rank = blockIdx.x % kRanks;
  int first_filter = blockIdx.x / kRanks % kFilterTiles * kTileFilters;
  int group = kGroups == 1 ? 0 : blockIdx.x / (kRanks * kFilterTiles);

  int slice() const { return rank * kWarpsK + warp_k; }
  int warp_filter() const { return warp_n * kFragmentsN * 8; }
  int weight_offset() const {
    return warp_k * kDepthSteps * kStepWeightBytes + warp_n * kFragmentsN * 256 +
           lane * 8 * kTogether;
  }
};

/// A row of images of kRows rows that are stacked kPitch apart, or of one image if that is 0.
template <int kPitch, int kRows>
struct StackedRow {
  explicit StackedRow(unsigned row) {
    if constexpr (kPitch == 0) {
      exists = row < kRows;
    } else {
      // With && the compiler would branch around the division.
      exists = (row < kBatch * kPitch) & (row % kPitch < kRows);
      gaps = static_cast<int>(row / kPitch * (kPitch - kRows));
    }
  }

  bool exists;
  int gaps = 0;  ///< The rows above it that belong to no image.
};

struct Tile {
  /// The block's tile number `turn`.
  Tile(int turn, bool backwards) {
    const unsigned forward = blockIdx.y + turn * kWorkers;
    const unsigned index = backwards ? kTiles - 1 - forward : forward;
    image = kImages == 1 ? 0 : index / (kTilesX * kTilesY);
    y = static_cast<int>(index / kTilesX % kTilesY) * kTileHeight;
    x = index % kTilesX * kTileWidth;
  }

  /// The output pixel of one of the tile's rows, or -1.
  int pixel(unsigned row) const {
    const unsigned output_y = y + row / kTileWidth;
    const unsigned output_x = x + row % kTileWidth;
    const StackedRow<kStackedRows, kOutputHeight> place(output_y);
    const bool exists = (row < kTilePixels) & place.exists & (output_x < kOutputWidth);
    return exists ? static_cast<int>(
                        (image * kOutputHeight + output_y - place.gaps) * kOutputWidth + output_x)
                  : -1;
  }

  int image, y, x;
};

/// Columns that a stride keeps apart lie together, so that ldmatrix meets no bank conflicts.
constexpr int column_offset(unsigned column) {
  return (column % kColumnStride * kPhaseColumns + column / kColumnStride) * kPixelBytes;
}

inline void read_weights(WeightFragments& b, const void* lane_weights, int step) {
  const auto* vectors = static_cast<const Words<2 * kTogether>*>(lane_weights);
#pragma unroll
  for (int first = 0; first < kFragmentsN; first += kTogether) {
    const auto vector = vectors[(step * kWarpsN * kFragmentsN + first) / kTogether * 32];
#pragma unroll
    for (int word = 0; word < 2 * kTogether; ++word)
      b[first + word / 2][word % 2] = vector.at[word];
  }
}

/// From the first unit of a window. One past the end repeats the last, under weights of zero.
constexpr int unit_offset(int unit) {
  const int index = smaller(unit, kWarpUnits - 1);
  const int tap = index / kSliceUnits;
  return tap / kColumnTaps * kRowDilation * kRowBytes +
         column_offset(tap % kColumnTaps * kColumnDilation) + index % kSliceUnits * 16;
}

/// Where this lane's ldmatrix finds the A operands in a patch.
struct Windows {
  explicit Windows(const Role& role) : is_upper(role.lane / 16) {
#pragma unroll
    for (int m = 0; m < kFragmentsM; ++m) {
      const unsigned row =
          min((role.warp_m * kFragmentsM + m) * 16 + role.lane % 16, kTilePixels - 1);
      offsets[m] = row / kTileWidth * (kRowStride * kRowBytes) + row % kTileWidth * kPixelBytes +
                   role.warp_k * kSliceUnits * 16;
    }
  }

  void read(unsigned (&a)[4], const unsigned char* patch, int m, int step) const {
    const int first = unit_offset(2 * step);
    const int own = offsets[m] + is_upper * (unit_offset(2 * step + 1) - first);
    load_fragment(a, shared_pointer(as_base(shared_address(patch) + own) + first));
  }

  int is_upper;
  int offsets[kFragmentsM];
};

/// The epilogue of a tile whose sums are complete in each warp's registers.
struct WholeSums {
  void fetch(const Epilogue& epilogue, const Role& role, const Tile& tile) {
#pragma unroll
    for (int m = 0; m < kFragmentsM; ++m) {
      const int row = (role.warp_m * kFragmentsM + m) * 16 + role.lane / 4;
      rows[m].pixels[0] = tile.pixel(row);
      rows[m].pixels[1] = tile.pixel(row + 8);
      rows[m].fetch(epilogue, role.first_filter + role.warp_filter());
    }
  }

  void finish(const Sums& sums, const Epilogue& epilogue, const Role& role, const float* constants,
              bool /*is_last*/ = false) const {
    Watch watches[2 * kFragmentsM];
#pragma unroll
    for (int m = 0; m < kFragmentsM; ++m) {
      rows[m].finish(sums[m], epilogue, role.first_filter + role.warp_filter(),
                     constants + role.warp_filter(), watches + 2 * m);
    }
    epilogue.raise_alarms(watches, [&](int row) { return rows[row / 2].pixels[row % 2]; });
  }

  Row rows[kFragmentsM];
};

}  // namespace besra::cuda
