#pragma once

// The multiplications of a dense layer in the `tiles` kernel.

#include "backends/cuda/chain/kernels/tiles_maps.cuh"

namespace besra::cuda {

/// The rows of input under a strip's windows. Each is read once, for all the taps that meet it.
template <int kLayer>
struct WindowRows {
  using Shape = Layer<kLayer>;
  static constexpr int kRows = kLayers[kLayer].strip_rows;
  static constexpr int of(int row, int tap) {
    return row * Shape::kStrideY + tap * Shape::kDilationY;
  }
  static constexpr int kSpan = of(kRows - 1, Shape::kWindowHeight - 1) + 1;

  /// Whether an earlier tap has read it.
  static constexpr bool is_known(int row, int tap) {
    for (int earlier = 0; earlier < tap; ++earlier) {
      const int distance = of(row, tap) - of(0, earlier);
      if (distance % Shape::kStrideY == 0 && distance / Shape::kStrideY < kRows) return true;
    }
    return false;
  }
};

/// A target is 16 strips and a group of filters, and a task is one slice of its depth.
template <int kLayer>
struct Tasks {
  static constexpr TileLayer kPlan = kLayers[kLayer];
  static constexpr int kGroups = kPlan.filters / (8 * kPlan.fragments);
  static constexpr int kJoined = Strip<kLayer>::kAtOnce / 16;  ///< Warps that multiply as one.
  static constexpr int kTargets =
      divide_up(Strip<kLayer>::kCount, 16 * kJoined) * kJoined * kGroups;
  static constexpr int kCount = kTargets * kPlan.slices;
  /// Tasks of one kind have the same weights. A warp that holds those takes only such tasks.
  static constexpr int kKinds = kGroups * kPlan.slices;
  static constexpr int kBusyWarps =
      kPlan.weight_place == kInRegisters ? kWarps / kKinds * kKinds : kWarps;

  static Strip<kLayer> strip_of(unsigned target, unsigned index) {
    return Strip<kLayer>((target / (kGroups * kJoined) * kJoined + target % kJoined) * 16 + index);
  }
  static int group_of(unsigned target) { return target / kJoined % kGroups; }
};

template <int kLayer>
class Products {
  using Shape = Layer<kLayer>;
  using Work = Tasks<kLayer>;
  static constexpr TileLayer kPlan = kLayers[kLayer];
  static constexpr int kRows = kPlan.strip_rows, kFragments = kPlan.fragments;
  static constexpr bool kHoldsWeights = kPlan.weight_place == kInRegisters;
  static constexpr bool kIsWgmma = kPlan.weight_place == kForWgmma;
  using Weights = unsigned[kFragments][2];

 public:
  using Sum = Either<Shape::kInputBytes == 1, int, float>::Type;
  using Sums = Sum[kPlan.accumulators][kRows][kFragments][4];

  __forceinline__ explicit Products(const char* packed) : packed_(packed) {
    if constexpr (kHoldsWeights) {
      const unsigned warp = threadIdx.x / 32;
      if (warp >= smaller(Work::kBusyWarps, Work::kCount)) return;
#pragma unroll
      for (int step = 0; step < kPlan.steps; ++step) {
        read_weights(held_[step], packed, warp % Work::kKinds, step);
      }
    }
  }

  /// Of the lane's row of ldmatrix, at the first unit of the task's slice or the one after it.
  __forceinline__ void find_windows(unsigned task) {
    const Strip<kLayer> strip = Work::strip_of(task / kPlan.slices, threadIdx.x % 16);
    for_each_constant<0, kPlan.sources>([&](auto index) {
      constexpr int kSource = kPlan.first_source + index.kIs;
      constexpr TileSource kFrom = kSources[kSource];
      const int unit = task % kPlan.slices * (kFrom.units / kPlan.slices) + threadIdx.x % 32 / 16;
      windows_[index.kIs] = strip.template window<kSource, Shape::kStrideY, Shape::kStrideX>() +
                            unit * Map<kFrom.map>::kIs.unit_bytes;
    });
  }

  void settle() {
#pragma unroll
    for (int index = 0; index < kPlan.sources; ++index) cuda::settle(windows_[index]);
  }

  __forceinline__ void multiply(Sums& sums, unsigned task) const {
    if constexpr (kIsWgmma) pin_all(sums);
    for_each_constant<0, kPlan.sources>([&](auto index) {
      constexpr int kSource = kPlan.first_source + index.kIs;
      const unsigned char* window = dynamic_shared() + windows_[index.kIs];
      if constexpr (kIsWgmma) {
        const int group = Work::kGroups == 1 ? 0 : __shfl_sync(~0U, Work::group_of(task), 0);
        multiply_in_warpgroup<kSource>(sums, window, group);
      } else {
        multiply_in_warp<kSource>(sums, window, task % Work::kKinds);
      }
    });
    if constexpr (kIsWgmma) {
      await_multiplications<0>();
      pin_all(sums);
    }
  }

 private:
  /// Weights are packed as the lanes want them, so they come in whole vectors.
  static void read_weights(Weights& b, const void* constants, int kind, int step) {
    constexpr int kTogether = kFragments % 2 == 0 ? 2 : 1;
    const auto* vectors = reinterpret_cast<const Words<2 * kTogether>*>(
                              static_cast<const char*>(constants) + kPlan.weights_offset) +
                          kind * (kPlan.steps * kFragments / kTogether * 32) + threadIdx.x % 32;
#pragma unroll
    for (int first = 0; first < kFragments; first += kTogether) {
      const auto vector = vectors[(step * (kFragments / kTogether) + first / kTogether) * 32];
#pragma unroll
      for (int word = 0; word < 2 * kTogether; ++word) {
        b[first + word / 2][word % 2] = vector.at[word];
      }
    }
  }

  /// The steps of one column of the window, from `step` on. `turn` picks the first accumulators.
  template <int kRowBytes>
  __forceinline__ void multiply_column(Sums& sums, const unsigned char* column, int kind, int step,
                                       int turn) const {
    using Rows = WindowRows<kLayer>;
    unsigned a[Rows::kSpan][4];
#pragma unroll
    for (int tap = 0; tap < Shape::kWindowHeight; ++tap) {
      Weights b;
      if constexpr (kHoldsWeights) {
#pragma unroll
        for (int word = 0; word < 2 * kFragments; ++word) {
          b[word / 2][word % 2] = held_[step + tap][word / 2][word % 2];
        }
      } else if constexpr (kPlan.weight_place == kInSharedMemory) {
        read_weights(b, dynamic_shared(), kind, step + tap);
      } else {
        read_weights(b, packed_, kind, step + tap);
      }
      auto& own = sums[(turn * Shape::kWindowHeight + tap) % kPlan.accumulators];
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const int from = Rows::of(row, tap);
        if (!Rows::is_known(row, tap)) load_fragment(a[from], column + from * kRowBytes);
#pragma unroll
        for (int n = 0; n < kFragments; ++n) multiply_tiles(own[row][n], a[from], b[n]);
      }
    }
  }

  /// How many pairs of units make one pass of the loop. Short code starts sooner.
  static constexpr int unrolled_pairs(int pairs) {
    if (kHoldsWeights) return pairs > 0 ? pairs : 1;
    constexpr int kPairSize = Shape::kWindowHeight * Shape::kWindowWidth * kRows * kFragments;
    int count = smaller(pairs, 64 / kPairSize);
    while (count > 1 && pairs % count != 0) --count;
    return count > 1 ? count : 1;
  }

  /// The columns of the source's windows, in the order of the steps: those of each pair of units,
  /// and then those of a unit that is left over. That pairs with its next tap, or with itself under
  /// weights of zero.
  template <int kSource>
  struct Columns {
    static constexpr TileSource kFrom = kSources[kSource];
    static constexpr int kUnitBytes = kMaps[kFrom.map].unit_bytes;
    static constexpr int kRowBytes = kMaps[kFrom.map].row_bytes;
    static constexpr int kWidth = Shape::kWindowWidth;
    static constexpr int kPairs = kFrom.units / (2 * kPlan.slices);
    static constexpr int kPaired = kPairs * kWidth;
    static constexpr int kCount = kPaired + kFrom.units % 2 * divide_up(kWidth, 2);

    static int offset(int column) {
      const auto of_tap = [](int tap) { return tap_offset<kSource>(tap * Shape::kDilationX); };
      if (column < kPaired) return column / kWidth * 2 * kUnitBytes + of_tap(column % kWidth);
      const int tap = 2 * (column - kPaired);
      const int second = of_tap(smaller(tap + 1, kWidth - 1)) - of_tap(tap) - kUnitBytes;
      return 2 * kPairs * kUnitBytes + of_tap(tap) +
             static_cast<int>(threadIdx.x % 32 / 16) * second;
    }
    static constexpr int step(int column) {
      return kFrom.first_step + column * Shape::kWindowHeight;
    }
  };

  template <int kSource>
  __forceinline__ void multiply_in_warp(Sums& sums, const unsigned char* window, int kind) const {
    using All = Columns<kSource>;
    constexpr int kUnrolled = unrolled_pairs(All::kPairs);
    const auto multiply_pairs = [&](int first) {
#pragma unroll
      for (int turn = 0; turn < kUnrolled * All::kWidth; ++turn) {
        multiply_column<All::kRowBytes>(sums,
                                        window + 2 * first * All::kUnitBytes + All::offset(turn),
                                        kind, All::step(first * All::kWidth + turn), turn);
      }
    };
    if constexpr (All::kPairs == kUnrolled) {
      multiply_pairs(0);
    } else {
#pragma unroll 1
      for (int first = 0; first != All::kPairs; first += kUnrolled) multiply_pairs(first);
    }
#pragma unroll
    for (int column = All::kPaired; column < All::kCount; ++column) {
      multiply_column<All::kRowBytes>(sums, window + All::offset(column), kind, All::step(column),
                                      column);
    }
  }

  /// The A fragments of a few columns are loaded while those before them are being multiplied. A
  /// step's weights are [fragments, 2 units, 8 filters], without a swizzle.
  template <int kSource>
  __forceinline__ void multiply_in_warpgroup(Sums& sums, const unsigned char* window,
                                             int group) const {
    using All = Columns<kSource>;
    using Rows = WindowRows<kLayer>;
    constexpr int kAtOnce = kPlan.columns_at_once;
    constexpr int kEach = Shape::kWindowHeight * kRows;
    constexpr unsigned kUnitDistance = 128 / 16 << 16, kFragmentDistance = 256 / 16;
    const unsigned weights = (shared_address(dynamic_shared()) & 0x3ffff) / 16 + kUnitDistance +
                             kPlan.weights_offset / 16 + group * kPlan.steps * kFragments * 16;
#pragma unroll
    for (int first = 0; first < All::kCount; first += kAtOnce) {
      unsigned a[kAtOnce][Rows::kSpan][4];
      const auto for_each_product = [&](const auto& visit) {
#pragma unroll
        for (int index = 0; index < kAtOnce * kEach; ++index) {
          if (first + index / kEach >= All::kCount) continue;
          const int tap = index % kEach / kRows, row = index % kRows;
          visit(first + index / kEach, tap, row, a[index / kEach][Rows::of(row, tap)]);
        }
      };
      for_each_product([&](int column, int tap, int row, unsigned(&fragment)[4]) {
        if (Rows::is_known(row, tap)) return;
        load_fragment(fragment, window + All::offset(column) + Rows::of(row, tap) * All::kRowBytes);
      });
      begin_multiplications();
      for_each_product([&](int column, int tap, int row, const unsigned(&fragment)[4]) {
        multiply_strips(sums[0][row], fragment,
                        weights + (All::step(column) + tap) * kFragments * 16, kFragmentDistance);
      });
      commit_multiplications();
      await_multiplications<1>();
    }
  }

  static __forceinline__ void pin_all(Sums& sums) {
#pragma unroll
    for (int index = 0; index < 4 * kRows * kFragments; ++index) {
      pin(sums[0][index / 4 / kFragments][index / 4 % kFragments][index % 4]);
    }
  }

  const char* packed_;
  Weights held_[kHoldsWeights ? kPlan.steps : 1];
  unsigned windows_[kPlan.sources];
};

}  // namespace besra::cuda
