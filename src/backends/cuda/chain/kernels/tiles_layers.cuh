#pragma once

// The layers of the `tiles` kernel. Each run() calls `await_maps` once, in all threads, before it
// touches shared memory.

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

/// A convolution without groups, on the tensor cores.
template <int kLayer>
class DenseLayer {
  using Shape = Layer<kLayer>;
  static constexpr TileLayer kPlan = kLayers[kLayer];
  static constexpr int kRows = kPlan.strip_rows, kFragments = kPlan.fragments;
  static constexpr int kRun = 2 * kPlan.run_fragments;
  static constexpr int kRuns = kFragments / kPlan.run_fragments;
  static constexpr int kGroups = kPlan.filters / (8 * kFragments);
  static constexpr int kJoined = Strip<kLayer>::kAtOnce / 16;  ///< Warps that multiply as one.
  static constexpr int kTasks =
      divide_up(Strip<kLayer>::kCount, 16 * kJoined) * kJoined * kGroups * kPlan.slices;
  static constexpr bool kHoldsWeights = kPlan.weight_place == kInRegisters;
  /// A warp that holds weights takes only the tasks that need those.
  static constexpr int kKinds = kGroups * kPlan.slices;
  static constexpr int kBusyWarps = kHoldsWeights ? kWarps / kKinds * kKinds : kWarps;

  using Writer = StripWriter<kLayer, kRun>;
  using Math = Writer::Math;
  using Sum = Math::Sum;
  using Sums = Sum[kPlan.accumulators][kRows][kFragments][4];
  using Weights = unsigned[kFragments][2];
  struct alignas(16) Fragment {
    Sum at[4];
  };

  /// With split-K, the warps share out the rows of the tasks' sums.
  static constexpr int kEndings = kPlan.slices > 1 ? kTasks / kPlan.slices* kRows : kTasks;

 public:
  __forceinline__ explicit DenseLayer(const char* packed) : packed_(packed) {
    if constexpr (kHoldsWeights) {
      const unsigned warp = threadIdx.x / 32;
      if (warp >= smaller(kBusyWarps, kTasks)) return;
#pragma unroll
      for (int step = 0; step < kPlan.steps; ++step) {
        read_weights(held_[step], packed, warp % kKinds, step);
      }
    }
  }

  /// Works out the addresses of a warp that has only one task.
  __forceinline__ void prepare(const MapAddresses& addresses, const Tile& tile) {
    if constexpr (kTasks > kBusyWarps) return;
    find_windows(threadIdx.x / 32);
    find_writers(addresses, tile, threadIdx.x / 32);
    if constexpr (kPreparesEarly) {
#pragma unroll
      for (int index = 0; index < kPlan.sources; ++index) settle(windows_[index]);
      writers_[0].settle();
      writers_[1].settle();
    }
  }

  template <class Await>
  __forceinline__ void run(const MapAddresses& addresses, const Tile& tile, Watch& watch,
                           const Await& await_maps) {
    unsigned task = threadIdx.x / 32;
    if constexpr (kTasks <= kBusyWarps) {
      if constexpr (!kPreparesEarly) prepare(addresses, tile);
      await_maps();
      if (kTasks == kWarps || task < kTasks) run_task(task, watch);
    } else {
      static_assert(kPlan.slices == 1);
      await_maps();
      if (kBusyWarps < kWarps && task >= kBusyWarps) return;
#pragma unroll 1
      do {
        find_windows(task);
        find_writers(addresses, tile, task);
        run_task(task, watch);
      } while ((task += kBusyWarps) < kTasks);
    }
    if constexpr (kPlan.slices > 1) add_slices(addresses, tile, watch);
  }

 private:
  /// A target is 16 strips and a group of filters. A lane writes two of the strips.
  static Strip<kLayer> strip_of(unsigned target, unsigned index) {
    return Strip<kLayer>((target / (kGroups * kJoined) * kJoined + target % kJoined) * 16 + index);
  }
  static int filter_of(unsigned target) {
    return target / kJoined % kGroups * 8 * kFragments + threadIdx.x % 4 * kRun;
  }

  __forceinline__ void find_writers(const MapAddresses& addresses, const Tile& tile,
                                    unsigned ending) {
    const unsigned target = kPlan.slices > 1 ? ending / kRows : ending;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      writers_[half] = Writer(addresses, tile, strip_of(target, threadIdx.x % 32 / 4 + 8 * half),
                              filter_of(target));
      if constexpr (kPlan.slices > 1) writers_[half].skip_to(ending % kRows);
    }
  }

  /// Of the lane's row of ldmatrix, at the first unit of the task's slice or the one after it.
  __forceinline__ void find_windows(unsigned task) {
    const Strip<kLayer> strip = strip_of(task / kPlan.slices, threadIdx.x % 16);
    for_each_constant<0, kPlan.sources>([&](auto index) {
      constexpr int kSource = kPlan.first_source + index.kIs;
      constexpr TileSource kFrom = kSources[kSource];
      const int unit = task % kPlan.slices * (kFrom.units / kPlan.slices) + threadIdx.x % 32 / 16;
      windows_[index.kIs] = strip.template window<kSource, Shape::kStrideY, Shape::kStrideX>() +
                            unit * Map<kFrom.map>::kIs.unit_bytes;
    });
  }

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

  __forceinline__ void multiply(Sums& sums, unsigned task) const {
    if constexpr (kJoined > 1) pin_all(sums);
    for_each_constant<0, kPlan.sources>([&](auto index) {
      constexpr int kSource = kPlan.first_source + index.kIs;
      const unsigned char* window = dynamic_shared() + windows_[index.kIs];
      if constexpr (kJoined > 1) {
        const int group = kGroups == 1 ? 0 : __shfl_sync(~0U, task / kJoined % kGroups, 0);
        multiply_in_warpgroup<kSource>(sums, window, group);
      } else {
        multiply_in_warp<kSource>(sums, window, task % kKinds);
      }
    });
    if constexpr (kJoined > 1) {
      await_multiplications<0>();
      pin_all(sums);
    }
  }

  static __forceinline__ void start(Sum (&sums)[kFragments][4], int filter) {
    if constexpr (!Math::kAddsBiasLast) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const typename Writer::Constants constants(filter + 4 * kRun * run);
#pragma unroll
        for (int index = 0; index < 2 * kRun; ++index) {
          sums[run * kRun / 2 + index / 4][index % 4] = constants.bias(index / 4 * 2 + index % 2);
        }
      }
    }
  }

  template <int kCount>
  __forceinline__ void finish(const Sum (&sums)[kCount][kFragments][4], int filter,
                              Watch& watch) const {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const typename Writer::Constants constants(filter + 4 * kRun * run);
#pragma unroll
      for (int place = 0; place < 2 * kCount; ++place) {
        Sum own[kRun];
#pragma unroll
        for (int index = 0; index < kRun; ++index) {
          own[index] = sums[place / 2][run * kRun / 2 + index / 2][place % 2 * 2 + index % 2];
        }
        float values[kRun];
        Math::scale(values, own, constants.rows());
        writers_[place % 2].write(place / 2, 4 * kRun * run, values, constants, watch,
                                  run == 0 ? 1 : 0);
      }
    }
  }

  static Fragment& partial(int task, int row, int fragment) {
    auto* all = reinterpret_cast<Fragment*>(dynamic_shared() + kPlan.partials_offset);
    return all[((task * kRows + row) * kFragments + fragment) * 32 + threadIdx.x % 32];
  }

  __forceinline__ void run_task(unsigned task, Watch& watch) const {
    Sums sums = {};
    if constexpr (kPlan.slices == 1) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) start(sums[0][row], filter_of(task));
    }
    multiply(sums, task);
#pragma unroll
    for (int index = 0; index < kRows * kFragments; ++index) {
      const int row = index / kFragments, fragment = index % kFragments;
      Sum(&total)[4] = sums[0][row][fragment];
#pragma unroll
      for (int other = 4; other < 4 * kPlan.accumulators; ++other) {
        total[other % 4] += sums[other / 4][row][fragment][other % 4];
      }
      if constexpr (kPlan.slices > 1) {
        partial(task, row, fragment) = {total[0], total[1], total[2], total[3]};
      }
    }
    if constexpr (kPlan.slices == 1) finish(sums[0], filter_of(task), watch);
  }

  /// In a fixed order.
  __forceinline__ void add_slices(const MapAddresses& addresses, const Tile& tile, Watch& watch) {
    unsigned ending = threadIdx.x / 32;
    __syncthreads();
    if (kEndings < kWarps && ending >= kEndings) return;
#pragma unroll 1
    for (;;) {
      const int filter = filter_of(ending / kRows);
      Sum sums[1][kFragments][4] = {};
      start(sums[0], filter);
      const Fragment* first = &partial(ending / kRows * kPlan.slices, ending % kRows, 0);
#pragma unroll
      for (int index = 0; index < kPlan.slices * kFragments; ++index) {
        const int fragment = index % kFragments;
        const Fragment part = first[(index / kFragments * kRows * kFragments + fragment) * 32];
#pragma unroll
        for (int word = 0; word < 4; ++word) sums[0][fragment][word] += part.at[word];
      }
      finish(sums, filter, watch);
      ending += kWarps;
      if (kEndings <= kWarps || ending >= kEndings) return;
      find_writers(addresses, tile, ending);
    }
  }

  unsigned windows_[kPlan.sources];
  Writer writers_[2];
  const char* packed_;
  Weights held_[kHoldsWeights ? kPlan.steps : 1];
};

/// One filter for each channel, with exact weights on the FP32 units. A thread takes four channels
/// of a strip.
template <int kLayer>
class DepthwiseLayer {
  using Shape = Layer<kLayer>;
  static constexpr TileLayer kPlan = kLayers[kLayer];
  static constexpr int kSource = kPlan.first_source;
  static constexpr int kRows = kPlan.strip_rows, kStrips = Strip<kLayer>::kCount;
  static constexpr int kLanes = 2 * kPlan.fragments;  ///< That have the same strip.
  static constexpr int kItems = kStrips * kPlan.filters / 4;
  using Writer = StripWriter<kLayer, 4>;
  using Input = Image<Shape::kInputBytes, 0, 4, 4>;
  using Rows = WindowRows<kLayer>;

 public:
  explicit DepthwiseLayer(const char* /*packed*/) {}
  void prepare(const MapAddresses&, const Tile&) const {}

  template <class Await>
  __forceinline__ void run(const MapAddresses& addresses, const Tile& tile, Watch& watch,
                           const Await& await_maps) const {
    await_maps();
#pragma unroll 1
    for (unsigned item = threadIdx.x; item < kItems; item += kThreads) {
      const Strip<kLayer> strip(item / kLanes % kStrips);
      const int filter = 4 * (item / (kLanes * kStrips) * kLanes + item % kLanes);
      const unsigned char* window =
          dynamic_shared() + strip.template window<kSource, Shape::kStrideY, Shape::kStrideX>() +
          strip.template own_channel_offset<kSource>(filter);
      const typename Writer::Constants constants(filter);
      float sums[kRows][4];
#pragma unroll
      for (int index = 0; index < 4 * kRows; ++index) {
        sums[index / 4][index % 4] = constants.bias(index % 4);
      }
#pragma unroll(Shape::kWindowWidth <= 3 ? 3 : 1)
      for (int tap = 0; tap < Shape::kWindowWidth; ++tap) {
        add_column(sums, window + tap_offset<kSource>(tap * Shape::kDilationX),
                   tap * Shape::kWindowHeight * kPlan.filters + filter);
      }
      const Writer writer(addresses, tile, strip, filter);
#pragma unroll
      for (int row = 0; row < kRows; ++row) writer.write(row, 0, sums[row], constants, watch, 4);
    }
    __syncwarp();
  }

 private:
  /// The weights are [columns, rows, filters].
  static __forceinline__ void add_column(float (&sums)[kRows][4], const unsigned char* column,
                                         int first_weight) {
    constexpr int kRowBytes = kMaps[kSources[kSource].map].row_bytes;
    const unsigned char* weights = dynamic_shared() + kPlan.weights_offset + 4 * first_weight;
    unsigned input[Rows::kSpan][Input::words_for(4)];
#pragma unroll
    for (int tap = 0; tap < Shape::kWindowHeight; ++tap) {
      const auto weight = *reinterpret_cast<const Words<4>*>(weights + 4 * tap * kPlan.filters);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const int from = Rows::of(row, tap);
        if (!Rows::is_known(row, tap)) {
          Input::template load<4>(input[from],
                                  reinterpret_cast<const char*>(column + from * kRowBytes), 4);
        }
#pragma unroll
        for (int index = 0; index < 4; ++index) {
          sums[row][index] +=
              Input::element(input[from], index) * __uint_as_float(weight.at[index]);
        }
      }
    }
  }
};

}  // namespace besra::cuda
