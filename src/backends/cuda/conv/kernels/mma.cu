// Implicit GEMM on mma.sync, for Turing and later. It takes any view, stems and narrow layers, and
// is short, so that it starts fast. With split-K, the channels are divided among warps and among
// the blocks of a cluster, whose partial sums are added in a fixed order.

#include "backends/cuda/conv/kernels/copies.cuh"

namespace besra::cuda {

constexpr int kRankRows = divide_up(kTilePixels, kRanks);

template <class Weights>
void multiply_chunk(Sums& sums, const unsigned char* patch, const Role& role,
                    const Weights& weights_of_step) {
  const Windows windows(role);
#pragma unroll
  for (int step = 0; step < kDepthSteps; ++step) {
    WeightFragments b;
    weights_of_step(b, step);
#pragma unroll
    for (int m = 0; m < kFragmentsM; ++m) {
      unsigned a[4];
      windows.read(a, patch, m, step);
#pragma unroll
      for (int n = 0; n < kFragmentsN; ++n) multiply_tiles(sums[m][n], a, b[n]);
    }
  }
}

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

  WeightFragments held[kKeepsWeights ? kDepthSteps : 1];
  if constexpr (kKeepsWeights) {
#pragma unroll
    for (int step = 0; step < kDepthSteps; ++step) {
      read_weights(held[step], weights + role.weight_offset(), step);
    }
  } else {
#pragma unroll 1
    for (int chunk = 0; chunk < smaller(kChunks, kStages); ++chunk) {
      load_weights<kChunkWeightBytes>(weights_of(chunk), weights + chunk * kChunkWeightBytes);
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
      load_patch(patch_of(ahead), PatchCopies(input, role, next, ahead % kChunks));
      if (kChunks > kStages && ahead >= kStages) {
        load_weights<kChunkWeightBytes>(weights_of(ahead),
                                        weights + ahead % kChunks * kChunkWeightBytes);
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
      if constexpr (kKeepsWeights) {
#pragma unroll
        for (int word = 0; word < 2 * kFragmentsN; ++word) {
          b[word / 2][word % 2] = held[depth][word / 2][word % 2];
        }
      } else {
        read_weights(b, weights_of(step) + role.weight_offset(), depth);
      }
    });
    // Either way the block synchronises, after which this step's stage can be filled again.
    if (kSlices == 1 || chunk < kChunks - 1) __syncthreads();
    if (chunk == kChunks - 1) ending.finish(sums, epilogue, role, constants, step == steps - 1);
  }
}

}  // namespace besra::cuda
