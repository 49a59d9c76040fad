#pragma once

// The layers of the `tiles` kernel. Each run() calls `await_maps` once, in all threads, before it
// touches shared memory.

#include "backends/cuda/chain/kernels/tiles_products.cuh"

namespace besra::cuda {

/// A convolution without groups, on the tensor cores.
template <int kLayer>
class DenseLayer {
  using Work = Tasks<kLayer>;
  static constexpr TileLayer kPlan = kLayers[kLayer];
  static constexpr int kRows = kPlan.strip_rows, kFragments = kPlan.fragments;
  static constexpr int kRun = 2 * kPlan.run_fragments;
  static constexpr int kRuns = kFragments / kPlan.run_fragments;
  static constexpr int kTasks = Work::kCount, kBusyWarps = Work::kBusyWarps;

  using Writer = StripWriter<kLayer, kRun>;
  using Math = Writer::Math;
  using Sum = Math::Sum;
  using Sums = Products<kLayer>::Sums;
  struct alignas(16) Fragment {
    Sum at[4];
  };

  /// With split-K, the warps share out the rows of the tasks' sums.
  static constexpr int kEndings = kPlan.slices > 1 ? Work::kTargets* kRows : kTasks;

 public:
  __forceinline__ explicit DenseLayer(const char* packed) : products_(packed) {}

  /// Works out the addresses of a warp that has only one task.
  __forceinline__ void prepare(const MapAddresses& addresses, const Tile& tile) {
    if constexpr (kTasks > kBusyWarps) return;
    products_.find_windows(threadIdx.x / 32);
    find_writers(addresses, tile, threadIdx.x / 32);
    if constexpr (kPreparesEarly) {
      products_.settle();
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
        products_.find_windows(task);
        find_writers(addresses, tile, task);
        run_task(task, watch);
      } while ((task += kBusyWarps) < kTasks);
    }
    if constexpr (kPlan.slices > 1) add_slices(addresses, tile, watch);
  }

 private:
  static int filter_of(unsigned target) {
    return Work::group_of(target) * 8 * kFragments + threadIdx.x % 4 * kRun;
  }

  /// A lane writes two of the target's strips.
  __forceinline__ void find_writers(const MapAddresses& addresses, const Tile& tile,
                                    unsigned ending) {
    const unsigned target = kPlan.slices > 1 ? ending / kRows : ending;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      writers_[half] =
          Writer(addresses, tile, Work::strip_of(target, threadIdx.x % 32 / 4 + 8 * half),
                 filter_of(target));
      if constexpr (kPlan.slices > 1) writers_[half].skip_to(ending % kRows);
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
    products_.multiply(sums, task);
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

  Products<kLayer> products_;
  Writer writers_[2];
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
