// Implicit GEMM on mma.sync, for Turing and later. A block takes tiles of output pixels in turn,
// for one range of filters. Each step brings a chunk of the channels of the tile's input patch to
// shared memory, where every tap of the window reads it. With split-K, the channels are divided
// among warps and among the blocks of a cluster, whose partial sums are added in a fixed order.
//
// Depth is counted in units of 16 bytes: channels of a pixel or, where an FP16 image has at most
// four, of two neighbouring pixels. mma.cpp works out the constants.

#include "backends/cuda/conv/kernels/fragments.cuh"

namespace besra::cuda {

constexpr int kThreads = 32 * kWarpsM * kWarpsN * kWarpsK;
constexpr int kSlices = kWarpsK * kRanks;
constexpr int kTilePixels = kTileHeight * kTileWidth;
constexpr int kTilesX = divide_up(kOutputWidth, kTileWidth);
constexpr int kTilesY = divide_up(kOutputHeight, kTileHeight);
constexpr int kTiles = kBatch * kTilesY * kTilesX;
constexpr int kFilterTiles = divide_up(kFilters, kTileFilters);
constexpr int kChunkChannels = 16 / kInputBytes * kSliceUnits * kWarpsK;
constexpr int kWarpUnits = kRowTaps * kColumnTaps * kSliceUnits;
constexpr int kDepthSteps = divide_up(kWarpUnits, 2);
constexpr int kWarpWeightBytes = kDepthSteps * kFragmentsN * 256;
constexpr int kChunkWeightBytes = kWarpWeightBytes * kWarpsN * kWarpsK;
constexpr int kRankRows = divide_up(kTilePixels, kRanks);

using Row = FragmentRow<kFragmentsN>;
using Sums = Row::Sums[kFragmentsM];
using WeightFragments = unsigned[kFragmentsN][2];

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
  int weight_offset() const { return (warp_k * kWarpsN + warp_n) * kWarpWeightBytes; }
};

struct Tile {
  /// The block's tile number `turn`.
  Tile(int turn, bool backwards) {
    const unsigned forward = blockIdx.y + turn * kWorkers;
    const unsigned index = backwards ? kTiles - 1 - forward : forward;
    image = kBatch == 1 ? 0 : index / (kTilesX * kTilesY);
    y = static_cast<int>(index / kTilesX % kTilesY) * kTileHeight;
    x = index % kTilesX * kTileWidth;
  }

  /// The output pixel of one of the tile's rows, or -1.
  int pixel(unsigned row) const {
    const unsigned output_y = y + row / kTileWidth;
    const unsigned output_x = x + row % kTileWidth;
    const bool exists = row < kTilePixels && output_y < kOutputHeight && output_x < kOutputWidth;
    return exists ? static_cast<int>((image * kOutputHeight + output_y) * kOutputWidth + output_x)
                  : -1;
  }

  int image, y, x;
};

/// Columns that a stride keeps apart lie together, so that ldmatrix meets no bank conflicts.
constexpr int column_offset(unsigned column) {
  return (column % kColumnStride * kPhaseColumns + column / kColumnStride) * kPixelBytes;
}

/// The threads form a box of pieces, columns and rows that is stepped over the patch, so that most
/// of each address is a constant.
inline void load_patch(unsigned char* patch, Input input, const Role& role, const Tile& tile,
                       int chunk) {
  constexpr int kPieces = kInputBytes * kChunkChannels / kPieceBytes;
  const int own_piece = threadIdx.x % kLoadPieces;
  const int own_column = threadIdx.x / kLoadPieces % kLoadColumns;
  const int own_row = threadIdx.x / (kLoadPieces * kLoadColumns);
  if (kLoadPieces * kLoadColumns * kLoadRows < kThreads && own_row >= kLoadRows) return;

  const int y = tile.y * kStrideY - kPadY + own_row * kRowStep;
  const int x = tile.x * kStrideX - kPadX + own_column * kColumnStep + (kPaired ? own_piece : 0);
  const int channel = kPaired ? 0
                              : (role.rank * kChunks + chunk) * kChunkChannels +
                                    own_piece * (kPieceBytes / kInputBytes);
  const char* corner =
      input.address((static_cast<long long>(tile.image) * kHeight + y) * kWidth + x,
                    role.group * kChannels + channel);
#pragma unroll
  for (int piece = 0; piece < kPieces; piece += kLoadPieces) {
    if (piece + kLoadPieces > kPieces && piece + own_piece >= kPieces) continue;
    const int bytes =
        kChannels == kRanks * kChunks * kChunkChannels
            ? kPieceBytes
            : min(max(kInputBytes * (kChannels - channel) - piece * kPieceBytes, 0), kPieceBytes);
#pragma unroll
    for (int column = 0; column < kPatchColumns; column += kLoadColumns) {
      if (column + kLoadColumns > kPatchColumns && column + own_column >= kPatchColumns) continue;
      const bool has_column = static_cast<unsigned>(x + column * kColumnStep) < kWidth;
      unsigned char* to = patch + own_row * kRowBytes + column_offset(own_column + column) +
                          (own_piece + piece) * kPieceBytes;
#pragma unroll
      for (int row = 0; row < kPatchRows; row += kLoadRows) {
        if (row + kLoadRows > kPatchRows && row + own_row >= kPatchRows) continue;
        const bool exists = has_column && static_cast<unsigned>(y + row * kRowStep) < kHeight;
        const long long pixels =
            static_cast<long long>(row) * kRowStep * kWidth + column * kColumnStep;
        start_copy<kPieceBytes>(to + row * kRowBytes,
                                corner + pixels * kInputStride * kInputBytes + piece * kPieceBytes,
                                exists ? bytes : 0);
      }
    }
  }
}

inline void load_weights(unsigned char* to, const char* from) {
#pragma unroll 8
  for (int offset = 16 * threadIdx.x; offset < kChunkWeightBytes; offset += 16 * kThreads) {
    start_copy<16>(to + offset, from + offset, 16);
  }
}

/// Weights are packed as the lanes want them, so they come in whole vectors.
inline void read_weights(WeightFragments& b, const void* warp_weights, int step, int lane) {
  constexpr int kTogether = kFragmentsN % 2 == 0 ? 2 : 1;
  const auto* vectors = static_cast<const Words<2 * kTogether>*>(warp_weights) + lane;
#pragma unroll
  for (int first = 0; first < kFragmentsN; first += kTogether) {
    const auto vector = vectors[(step * kFragmentsN + first) / kTogether * 32];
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

template <class Weights>
void multiply_chunk(Sums& sums, const unsigned char* patch, const Role& role,
                    const Weights& weights_of_step) {
  const unsigned char* windows[kFragmentsM];
#pragma unroll
  for (int m = 0; m < kFragmentsM; ++m) {
    const unsigned row =
        min((role.warp_m * kFragmentsM + m) * 16 + role.lane % 16, kTilePixels - 1);
    windows[m] = patch + row / kTileWidth * (kRowStride * kRowBytes) +
                 row % kTileWidth * kPixelBytes + role.warp_k * kSliceUnits * 16;
  }
#pragma unroll
  for (int step = 0; step < kDepthSteps; ++step) {
    WeightFragments b;
    weights_of_step(b, step);
    const int first = unit_offset(2 * step);
    const int second = role.lane / 16 * (unit_offset(2 * step + 1) - first);
#pragma unroll
    for (int m = 0; m < kFragmentsM; ++m) {
      unsigned a[4];
      load_fragment(a, windows[m] + second + first);
#pragma unroll
      for (int n = 0; n < kFragmentsN; ++n) multiply_tiles(sums[m][n], a, b[n]);
    }
  }
}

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
              bool /*is_last*/) const {
    __syncthreads();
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

/// The epilogue under split-K. The tile's rows are divided among the cluster's blocks, each of
/// which receives all the partial sums of its rows. Each thread then adds those up for four
/// filters.
template <int kBlocks>
struct SplitSums {
  static constexpr int kRunsInRow = kTileFilters / 4;
  static constexpr int kRuns = divide_up(kRankRows * kRunsInRow, kThreads);

  static unsigned row_of(int run) { return (threadIdx.x + run * kThreads) / kRunsInRow; }
  static int filter_of(int run) { return (threadIdx.x + run * kThreads) % kRunsInRow * 4; }
  static Sum* partial(int slice, int row, int filter) {
    return reinterpret_cast<Sum*>(dynamic_shared() + kPartialsOffset) +
           (slice * kRankRows + row) * kPartialStride + filter;
  }

  void fetch(const Epilogue& epilogue, const Role& role, const Tile& tile) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int filter = role.first_filter + filter_of(run);
      const bool exists = row_of(run) < kRankRows && filter < kFilters;
      pixels[run] = exists ? tile.pixel(role.rank * kRankRows + row_of(run)) : -1;
      epilogue.fetch<4>(residual[run], pixels[run], filter);
    }
  }

  static void scatter(const Sums& sums, const Role& role) {
#pragma unroll
    for (int eighth = 0; eighth < 2 * kFragmentsM; ++eighth) {
      const unsigned row = role.warp_m * kFragmentsM * 16 + eighth * 8 + role.lane / 4;
      if (row >= kTilePixels) continue;
      Row::for_each_run([&](auto run, int first, int filter) {
        Sum values[run.kIs];
        Row::gather(values, sums[eighth / 2], eighth % 2, first);
        Words<run.kIs> words;
        memcpy(&words, values, sizeof(words));
        Sum* to = partial(role.slice(), row % kRankRows, role.warp_filter() + filter);
        if constexpr (kBlocks > 1) {
          store_to_rank(row / kRankRows, to, words.at);
        } else {
          *reinterpret_cast<Words<run.kIs>*>(to) = words;
        }
      });
    }
  }

  void finish(const Sums& sums, const Epilogue& epilogue, const Role& role, const float* constants,
              bool is_last) const {
    if constexpr (kBlocks > 1) {
      cluster_wait();  // The other blocks have started, and are done with the previous tile's sums.
      scatter(sums, role);
      __syncwarp();
      cluster_synchronize();
    } else {
      scatter(sums, role);
      __syncthreads();
    }
    Watch watches[kRuns];
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      if (row_of(run) >= kRankRows) continue;
      struct alignas(16) Four {
        Sum at[4];
      } total{};
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        const Four part =
            *reinterpret_cast<const Four*>(partial(slice, row_of(run), filter_of(run)));
#pragma unroll
        for (int index = 0; index < 4; ++index) total.at[index] += part.at[index];
      }
      finish_sums(epilogue, total.at, residual[run], pixels[run],
                  role.first_filter + filter_of(run), constants + filter_of(run), watches[run]);
    }
    epilogue.raise_alarms(watches, [&](int run) { return pixels[run]; });
    if constexpr (kBlocks > 1) {
      __syncwarp();
      if (!is_last) cluster_arrive();
    }
  }

  int pixels[kRuns];
  unsigned residual[kRuns][Residual::words_for(4)] = {};
};

template <bool kIsSplit>
auto make_ending() {
  if constexpr (kIsSplit) {
    return SplitSums<kRanks>{};
  } else {
    return WholeSums{};
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    conv_mma(Input input, Output output, Residual residual, const char* packed, int backwards,
             int* alarms) {
  if constexpr (kRanks > 1) cluster_arrive();
  const Role role;
  const Epilogue epilogue{output, residual, alarms, role.group};
  const char* weights = packed + kBiasBytes + blockIdx.x * (1LL * kChunks * kChunkWeightBytes);
  const auto patch_of = [](unsigned step) {
    return dynamic_shared() + step % kStages * kPatchBytes;
  };
  const auto weights_of = [](unsigned step) {
    return dynamic_shared() + kWeightsOffset + step % smaller(kChunks, kStages) * kChunkWeightBytes;
  };

  WeightFragments held[kWeightsInRegisters ? kDepthSteps : 1];
  if constexpr (kWeightsInRegisters) {
#pragma unroll
    for (int step = 0; step < kDepthSteps; ++step) {
      read_weights(held[step], weights + role.weight_offset(), step, role.lane);
    }
  } else {
#pragma unroll 1
    for (int chunk = 0; chunk < smaller(kChunks, kStages); ++chunk) {
      load_weights(weights_of(chunk), weights + chunk * kChunkWeightBytes);
    }
  }
  const float* constants = reinterpret_cast<const float*>(packed) +
                           blockIdx.x / kRanks * kTileFilters * kFilterConstants;
  Row::Sums bias = {};
  if (kSlices == 1 || role.slice() == 0) Row::start(bias, constants + role.warp_filter());

  const int steps = kChunks * (kTiles == kWorkers ? 1 : divide_up(kTiles - blockIdx.y, kWorkers));
  Sums sums = {};
  auto ending = make_ending<(kSlices > 1)>();
#pragma unroll 1
  for (int step = 1 - kStages; step < steps; ++step) {
    const int ahead = step + kStages - 1;
    const Tile next(ahead / kChunks, backwards);
    if (ahead == 0) {
      await_inputs();
      release_dependents();
    }
    if (ahead < steps) {
      load_patch(patch_of(ahead), input, role, next, ahead % kChunks);
      if (kChunks > kStages && ahead >= kStages) {
        load_weights(weights_of(ahead), weights + ahead % kChunks * kChunkWeightBytes);
      }
    }
    commit_copies();
    if (step < 0) continue;

    const int chunk = step % kChunks;
    if (chunk == 0) {
#pragma unroll
      for (int index = 0; index < kFragmentsM * kFragmentsN * 4; ++index) {
        sums[index / 4 / kFragmentsN][index / 4 % kFragmentsN][index % 4] =
            bias[index / 4 % kFragmentsN][index % 2];
      }
    }
    if (chunk == kChunks - 1) ending.fetch(epilogue, role, Tile(step / kChunks, backwards));
    await_copies<kStages - 1>();
    __syncthreads();
    multiply_chunk(sums, patch_of(step), role, [&](WeightFragments& b, int depth) {
      if constexpr (kWeightsInRegisters) {
#pragma unroll
        for (int word = 0; word < 2 * kFragmentsN; ++word) {
          b[word / 2][word % 2] = held[depth][word / 2][word % 2];
        }
      } else {
        read_weights(b, weights_of(step) + role.weight_offset(), depth, role.lane);
      }
    });
    // Either way the block synchronises, after which this step's stage can be filled again.
    if (chunk == kChunks - 1) {
      ending.finish(sums, epilogue, role, constants, step == steps - 1);
    } else {
      __syncthreads();
    }
  }
}

}  // namespace besra::cuda
