// Implicit GEMM for the output pixels in a list, of one or more layers that differ only in their
// weights and the size of their maps. It multiplies with wgmma where there is one, and else with
// mma.sync.
//
// A row of the GEMM is a listed pixel's window, tap after tap, in units of 16 bytes. A step brings
// eight units of each row and each filter to shared memory, in wgmma's 128-byte swizzle, which
// spares ldmatrix bank conflicts too. The lists' lengths are known only here, so the kernel chooses
// among kShapes of tile itself: large ones are more efficient, and small ones fill the GPU sooner.
// On Hopper the TMA brings the weights, and keeps the L2 cache busy while the threads synchronise.
// launchers/gather.cpp works out the constants.

#include "backends/cuda/conv/kernels/fragments.cuh"
#include "backends/cuda/conv/kernels/gather_arguments.cuh"
#include "backends/cuda/conv/kernels/hopper.cuh"

namespace besra::cuda {

constexpr int kRowBytes = 128;
constexpr int kPassRows = kThreads / 8;  ///< The rows that the block's threads copy at once.
constexpr int kPassBytes = kPassRows * kRowBytes;
constexpr int kPixelBytes = kChannels * kInputBytes;
constexpr int kPixelUnits = divide_up(kPixelBytes, 16);
constexpr int kPixelStride = kInputStride * kInputBytes;
constexpr long long kTapStride = 1LL * kDilationX * kPixelStride;
constexpr int kSteps = divide_up(kTaps * kPixelUnits, 8);

struct Layers {
  GatheredLayer at[kLayers];
};
using Counts = unsigned[kLayers];

constexpr int swizzled(unsigned row, unsigned unit) {
  return row * kRowBytes + (unit ^ row % 8) * 16;
}

/// The weights of a stage arrive at it, on Hopper.
inline unsigned weight_barrier(unsigned stage) {
  return shared_address(dynamic_shared()) + kBarriersOffset + 8 * stage;
}

/// Bit t says whether tap t of the window at (y, x) lies within the map.
inline unsigned taps_inside(const GatheredLayer& layer, unsigned y, unsigned x) {
  unsigned of_row = 0;
#pragma unroll
  for (int column = 0; column < kWindowWidth; ++column) {
    if (x + column * kDilationX - kPadX < layer.width) of_row |= 1U << column;
  }
  unsigned taps = 0;
#pragma unroll
  for (int row = 0; row < kWindowHeight; ++row) {
    if (y + row * kDilationY - kPadY < layer.height) taps |= of_row << row * kWindowWidth;
  }
  return taps;
}

template <int kShape>
struct Tiling {
  static constexpr int kRows = kShapes[kShape].rows;
  static constexpr int kColumns = kShapes[kShape].columns;
  static constexpr int kWarpsM = kShapes[kShape].warps_m;
  static constexpr int kStages = kShapes[kShape].stages;
  static constexpr int kStepCycles = kShapes[kShape].step_cycles;
  static constexpr int kFragmentsM = kRows / kWarpsM / 16;
  static constexpr int kFragmentsN = kColumns / (kThreads / 32 / kWarpsM) / 8;
  static constexpr int kRanges = divide_up(kFilters, kColumns);
  static constexpr int kInputPasses = kRows / kPassRows;
  static constexpr int kPasses = kInputPasses + kColumns / kPassRows;
  /// The steps that copies run ahead. A wgmma still reads its stage during the next step.
  static constexpr int kAhead = kStages - (kUsesWgmma ? 2 : 1);

  using Row = FragmentRow<kFragmentsN>;
  using Sums = Row::Sums[kFragmentsM];

  static unsigned tiles_for(unsigned pixels) { return (pixels + kRows - 1) / kRows * kRanges; }
  static unsigned cost(const Counts& counts) {
    unsigned tiles = 0;
#pragma unroll
    for (const unsigned count : counts) tiles += tiles_for(count);
    return (tiles + gridDim.x - 1) / gridDim.x * kStepCycles;
  }

  static unsigned char* stage_at(unsigned stage) {
    return dynamic_shared() + stage * (kPasses * kPassBytes);
  }
  static int warp_row(int warp) { return warp % kWarpsM * kFragmentsM * 16; }
  static int warp_column(int warp) { return warp / kWarpsM * kFragmentsN * 8; }

  /// Tiles are numbered through all the layers.
  struct Tile {
    Tile(const Counts& counts, unsigned index) : count(counts[0]) {
#pragma unroll
      for (int next = 1; next < kLayers; ++next) {
        if (index < tiles_for(count)) continue;
        index -= tiles_for(count);
        layer = next;
        count = counts[next];
      }
      first = index / kRanges * kRows;
      first_filter = index % kRanges * kColumns;
    }

    bool exists() const { return first < count; }
    /// Or -1 past the end of the list.
    int pixel(const Layers& layers, unsigned row) const {
      return first + row < count ? layers.at[layer].pixels[first + row] : -1;
    }

    int layer = 0;
    unsigned count, first;
    int first_filter;
  };

  /// This thread's copies for one tile, step after step: one unit of every kPassRows-th row.
  struct Copies {
    Copies(const Layers& layers, const Tile& tile) {
      const GatheredLayer& layer = layers.at[tile.layer];
      const long long row_bytes = 1LL * layer.width * kPixelStride;
      to_next_row = kDilationY * row_bytes - kWindowWidth * kTapStride;
      offset = -kPadY * row_bytes - 1LL * kPadX * kPixelStride;
      weights = layer.packed + kBiasBytes + tile.first_filter * kRowBytes;
#pragma unroll
      for (int pass = 0; pass < kInputPasses; ++pass) {
        const int pixel = tile.pixel(layers, pass * kPassRows + threadIdx.x / 8);
        const unsigned row = pixel / layer.width;
        taps[pass] =
            pixel < 0 ? 0 : taps_inside(layer, row % layer.height, pixel - row * layer.width);
        centers[pass] = Input{layer.input}.address(pixel, 0);
      }
      advance(16 * (threadIdx.x % 8));
    }

    /// Moves up to eight units along the windows. It counts, since divisions would take a good part
    /// of a small tile's step.
    void advance(int bytes) {
      byte += bytes;
      offset += bytes;
#pragma unroll
      for (int turn = 0; turn < divide_up(8, kPixelUnits); ++turn) {
        const bool ends_tap = byte >= 16 * kPixelUnits;
        column += ends_tap;
        const bool ends_row = column == kWindowWidth;
        byte -= ends_tap ? 16 * kPixelUnits : 0;
        column = ends_row ? 0 : column;
        offset += (ends_tap ? kTapStride - 16 * kPixelUnits : 0) + (ends_row ? to_next_row : 0);
#pragma unroll
        for (unsigned& inside : taps) inside >>= ends_tap;
      }
    }

    static unsigned char* target(unsigned stage, int pass) {
      return stage_at(stage) + pass * kPassBytes +
             (pass < kInputPasses ? swizzled(threadIdx.x / 8, threadIdx.x % 8) : 16 * threadIdx.x);
    }

    void start(unsigned stage, int warp) {
      const int bytes = kPixelBytes % 16 == 0 ? 16 : min(kPixelBytes - byte, 16);
      const auto to = [&](int pass) {
        return kHasAsyncCopy ? target(stage, pass) : reinterpret_cast<unsigned char*>(held + pass);
      };
#pragma unroll
      for (int pass = 0; pass < kInputPasses; ++pass) {
        start_copy<16>(to(pass), centers[pass] + offset, (taps[pass] & 1) != 0 ? bytes : 0);
      }
      if constexpr (kUsesWgmma) {
        if (warp == 0 && is_elected()) {
          barrier_expect(weight_barrier(stage), kColumns * kRowBytes);
          load_bytes(shared_address(stage_at(stage)) + kRows * kRowBytes, weights,
                     kColumns * kRowBytes, weight_barrier(stage));
        }
      } else {
#pragma unroll
        for (int pass = kInputPasses; pass < kPasses; ++pass) {
          start_copy<16>(to(pass), weights + 16 * threadIdx.x + (pass - kInputPasses) * kPassBytes,
                         16);
        }
      }
      weights += kTileFilters * kRowBytes;
      advance(kRowBytes);
    }

    void finish(unsigned stage) const {
#pragma unroll
      for (int pass = 0; !kHasAsyncCopy && pass < kPasses; ++pass) {
        *reinterpret_cast<Words<4>*>(target(stage, pass)) = held[pass];
      }
    }

    void fill_first_stages(int warp) {
#pragma unroll 1
      for (int step = 0; step < kAhead; ++step) {
        if (step < kSteps) {
          start(step, warp);
          finish(step);
        }
        commit_copies();
      }
    }

    const char* centers[kInputPasses];
    unsigned taps[kInputPasses];  ///< From taps_inside(), with the present tap in the lowest bit.
    int column = 0;               ///< Of that tap.
    int byte = 0;                 ///< Within its pixel.
    long long offset;             ///< Of that byte, from a centre.
    long long to_next_row;
    const char* weights;
    Words<4> held[kPasses];  ///< Without cp.async, the copies wait in registers.
  };

  static void multiply(Sums& sums, const unsigned char* stage, int warp) {
    const unsigned char* weights = stage + (kRows + warp_column(warp)) * kRowBytes;
    if constexpr (kUsesWgmma) {
      constexpr unsigned kLayout = describe_rows(8 * kRowBytes, kRowBytes);
      const unsigned a = describe_start(shared_address(stage) + warp_row(warp & ~3) * kRowBytes);
      const unsigned b = describe_start(shared_address(weights));
      begin_multiplications();
#pragma unroll
      for (int unit = 0; unit < 8; unit += 2) {
        multiply_block(sums[0], a + unit, kLayout, b + unit, kLayout);
      }
      commit_multiplications();
    } else {
      const unsigned lane = threadIdx.x % 32;
      const unsigned char* rows = stage + warp_row(warp) * kRowBytes;
#pragma unroll
      for (int unit = 0; unit < 8; unit += 2) {
        unsigned a[kFragmentsM][4];
#pragma unroll
        for (int m = 0; m < kFragmentsM; ++m) {
          load_fragment(a[m], rows + swizzled(lane % 16, unit + lane / 16) + 16 * m * kRowBytes);
        }
        const unsigned char* own =
            weights + swizzled(lane / 16 * 8 + lane % 8, unit + lane / 8 % 2);
#pragma unroll
        for (int n = 0; n < kFragmentsN; n += 2) {
          unsigned b[4];
          load_fragment(b, own + 8 * n * kRowBytes);
#pragma unroll
          for (int m = 0; m < kFragmentsM; ++m) {
            multiply_tiles(sums[m][n], a[m], {b[0], b[1]});
            multiply_tiles(sums[m][n + 1], a[m], {b[2], b[3]});
          }
        }
      }
    }
  }

  static void pin_sums(Sums& sums) {
#pragma unroll
    for (int index = 0; kUsesWgmma && index < 4 * kFragmentsN; ++index) {
      pin(sums[0][index / 4][index % 4]);
    }
  }

  /// The main loop. When it returns, all stages are free. `parities` has a bit for each stage's
  /// weight_barrier().
  static void multiply_tile(Sums& sums, Copies& copies, int warp, unsigned& parities) {
    pin_sums(sums);
    unsigned stage = 0;
    unsigned free_stage = kAhead;
#pragma unroll 1
    for (int step = 0; step < kSteps; ++step) {
      const bool has_more = step + kAhead < kSteps;
      await_copies<kAhead - 1>();
      if constexpr (kUsesWgmma) fence_async_proxy();
      __syncthreads();
      if (has_more) copies.start(free_stage, warp);
      if constexpr (kUsesWgmma) {
        barrier_wait(weight_barrier(stage), parities >> stage & 1);
        parities ^= 1U << stage;
      }
      multiply(sums, stage_at(stage), warp);
      if (has_more) copies.finish(free_stage);
      commit_copies();
      if constexpr (kUsesWgmma) await_multiplications<1>();
      stage = stage == kStages - 1 ? 0 : stage + 1;
      free_stage = free_stage == kStages - 1 ? 0 : free_stage + 1;
    }
    if constexpr (kUsesWgmma) await_multiplications<0>();
    pin_sums(sums);
    __syncthreads();
  }

  static void run(const Layers& layers, const Counts& counts, int* alarms) {
    // The shuffle tells the compiler that a warp agrees, which keeps descriptors in uniform
    // registers.
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    unsigned index = blockIdx.x;
    unsigned parities = 0;
    Tile tile(counts, index);
    if (!tile.exists()) return;
    Copies copies(layers, tile);
    copies.fill_first_stages(warp);
#pragma unroll 1
    do {
      const GatheredLayer& layer = layers.at[tile.layer];
      const int first_filter = tile.first_filter + warp_column(warp);
      const float* constants = reinterpret_cast<const float*>(layer.packed) + first_filter;
      Row rows[kFragmentsM];
      Sums sums;
#pragma unroll
      for (int m = 0; m < kFragmentsM; ++m) {
        const int row = warp_row(warp) + 16 * m + threadIdx.x % 32 / 4;
        rows[m].pixels[0] = tile.pixel(layers, row);
        rows[m].pixels[1] = tile.pixel(layers, row + 8);
        Row::start(sums[m], constants);
      }
      multiply_tile(sums, copies, warp, parities);

      // The next tile's first copies run during this one's epilogue.
      index += gridDim.x;
      tile = Tile(counts, index);
      if (tile.exists()) {
        copies = Copies(layers, tile);
        copies.fill_first_stages(warp);
      }
      const Epilogue epilogue{{layer.output}, {}, alarms, 0};
      Watch watches[2 * kFragmentsM];
#pragma unroll
      for (int m = 0; m < kFragmentsM; ++m) {
        rows[m].finish(sums[m], epilogue, first_filter, constants, watches + 2 * m);
      }
      // The constants are those of a map of one pixel, so an image's number stands for its pixels.
      epilogue.raise_alarms(watches, [&](int at) {
        const int pixel = rows[at / 2].pixels[at % 2];
        return pixel < 0 ? -1 : static_cast<int>(pixel / (layer.height * layer.width));
      });
    } while (tile.exists());
  }
};

/// The shapes come from the largest to the smallest.
template <int kShape>
void run_cheapest(const Layers& layers, const Counts& counts, int* alarms) {
  if constexpr (kShape + 1 < sizeof(kShapes) / sizeof(kShapes[0])) {
    if (Tiling<kShape + 1>::cost(counts) < Tiling<kShape>::cost(counts))
      return run_cheapest<kShape + 1>(layers, counts, alarms);
  }
  Tiling<kShape>::run(layers, counts, alarms);
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    conv_gather(const __grid_constant__ Layers layers, int* alarms) {
  if constexpr (kUsesWgmma) {
    if (threadIdx.x < kMostStages) {
      barrier_initialize(weight_barrier(threadIdx.x), 1);
      publish_barriers();
    }
    __syncthreads();
  }
  await_inputs();
  release_dependents();
  Counts counts;
#pragma unroll
  for (int layer = 0; layer < kLayers; ++layer) counts[layer] = *layers.at[layer].count;
  run_cheapest<0>(layers, counts, alarms);
}

}  // namespace besra::cuda
