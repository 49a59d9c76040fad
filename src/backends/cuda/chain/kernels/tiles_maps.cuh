#pragma once

// The maps of the `tiles` kernel: where they lie, and how a layer's results get into them.

#include "backends/cuda/conv/kernels/hopper.cuh"
#include "backends/cuda/conv/kernels/layer.cuh"

namespace besra::cuda {

constexpr int kThreads = 32 * kWarps;
constexpr int kTiles = kBatch * kTilesY * kTilesX;
constexpr bool kIsPersistent = kWorkers < kTiles;

template <int kFirst, int kEnd, class Visit>
__forceinline__ void for_each_constant(const Visit& visit) {
  if constexpr (kFirst < kEnd) {
    visit(Constant<kFirst>{});
    for_each_constant<kFirst + 1, kEnd>(visit);
  }
}

/// Has the value worked out here, and not where it is used.
inline void settle(unsigned& value) { asm volatile("" : "+r"(value)); }
inline void settle(char*& value) { asm volatile("" : "+l"(value)); }

/// In global memory. The layers' outputs come first.
struct MapAddresses {
  char* at[kMapCount];
};

inline unsigned own_rank() { return blockIdx.x % kRanks; }

struct Tile {
  /// The block's tile number `turn`.
  Tile(unsigned turn, bool backwards) {
    const unsigned forward = blockIdx.x / kRanks + turn * kWorkers;
    const unsigned index = kIsPersistent && backwards ? kTiles - 1 - forward : forward;
    exists = forward < kTiles;
    image = kBatch == 1 ? 0 : index / (kTilesX * kTilesY);
    y = index / kTilesX % kTilesY;
    x = index % kTilesX;
  }

  bool exists;
  int image, y, x;
};

template <int kIndex>
struct Map {
  static constexpr TileMap kIs = kMaps[kIndex];

  static constexpr int column_offset(unsigned column) {
    return 16 * (column % kIs.phases * divide_up(kIs.x.length, kIs.phases) + column / kIs.phases);
  }
  static constexpr int channel_offset(unsigned channel) {
    return channel * kIs.element_bytes / 16 * kIs.unit_bytes + channel * kIs.element_bytes % 16;
  }
  static unsigned row_offset(int row) { return kIs.offset + row * kIs.row_bytes; }
  static int top(const Tile& tile) { return tile.y * kIs.y.step + kIs.y.first; }
  static int left(const Tile& tile) { return tile.x * kIs.x.step + kIs.x.first; }
  static constexpr int kMemoryWidth = kIs.x.extent / kIs.upsampling_x;
  static constexpr long long kMemoryRowBytes =
      1LL * kMemoryWidth * kIs.pixel_stride * kIs.element_bytes;
  static char* in_memory(const MapAddresses& addresses, const Tile& tile, int y, int x) {
    const int top = tile.image * (kIs.y.extent / kIs.upsampling_y);
    const int pixel = (top + y / kIs.upsampling_y) * kMemoryWidth + x / kIs.upsampling_x;
    return addresses.at[kIndex] + 1LL * pixel * (kIs.pixel_stride * kIs.element_bytes);
  }

  /// Counts the bytes that the cluster has sent.
  static unsigned barrier() {
    return shared_address(dynamic_shared()) + kBarriersOffset + 8 * kIndex;
  }
  static constexpr int kBytes = 16 * kIs.units * kIs.y.length * kIs.x.length;
};

/// A store to shared memory that costs no branch.
template <int kCount>
void hold_if(bool wanted, const void* to, const Words<kCount>& words) {
  const int flag = wanted;
  const unsigned place = shared_address(to);
  if constexpr (kCount == 1) {
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %0, 0; @p st.shared.b32 [%1], %2; }" ::"r"(flag),
                 "r"(place), "r"(words.at[0]));
  } else if constexpr (kCount == 2) {
    asm volatile(
        "{ .reg .pred p; setp.ne.s32 p, %0, 0; @p st.shared.v2.b32 [%1], {%2,%3}; }" ::"r"(flag),
        "r"(place), "r"(words.at[0]), "r"(words.at[1]));
  } else {
    asm volatile(
        "{ .reg .pred p; setp.ne.s32 p, %0, 0; @p st.shared.v4.b32 [%1], {%2,%3,%4,%5}; }" ::"r"(
            flag),
        "r"(place), "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3]));
  }
}

/// Stores to the same place in the cluster's block `rank`, and counts the bytes on its barrier.
template <int kCount>
void send_to_rank(int rank, const void* to, unsigned barrier, const Words<kCount>& words) {
  const auto at_rank = [&](unsigned own) {
    unsigned remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(own), "r"(rank));
    return remote;
  };
  const unsigned place = at_rank(shared_address(to));
  const unsigned counter = at_rank(barrier);
  if constexpr (kCount == 1) {
    asm volatile(
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %2, [%1];" ::"r"(place),
        "r"(counter), "r"(words.at[0]));
  } else if constexpr (kCount == 2) {
    asm volatile(
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%2,%3}, [%1];" ::"r"(
            place),
        "r"(counter), "r"(words.at[0]), "r"(words.at[1]));
  } else {
    asm volatile(
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2,%3,%4,%5}, [%1];" ::
            "r"(place),
        "r"(counter), "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3]));
  }
}

/// One of a layer's strips. Those past the end repeat the last, and the lowest ones move up to stay
/// inside the map, so that everything that is read is valid. What repeats is not written.
template <int kLayer>
struct Strip {
  static constexpr TileLayer kPlan = kLayers[kLayer];
  static constexpr int kHeight = kMaps[kLayer].y.length, kWidth = kMaps[kLayer].x.length;
  static constexpr int kCount = divide_up(kHeight, kPlan.strip_rows) * kWidth;
  static constexpr int kAtOnce = kPlan.is_depthwise ? 1 : kPlan.weight_place == kForWgmma ? 64 : 16;
  static constexpr bool kHasSpare = kCount % kAtOnce != 0;
  static constexpr bool kOverlaps = kHeight % kPlan.strip_rows != 0;

  explicit Strip(unsigned number) {
    const unsigned index = kHasSpare ? min(number, kCount - 1) : number;
    const int start = index / kWidth * kPlan.strip_rows;
    column = index % kWidth;
    row = kOverlaps ? min(start, kHeight - kPlan.strip_rows) : start;
    repeated = kHasSpare && number >= kCount ? kPlan.strip_rows : start - row;
  }

  /// The first pixel of the first window, from which tap_offset() counts.
  template <int kSource, int kStrideY = 1, int kStrideX = 1>
  unsigned window() const {
    constexpr TileSource kFrom = kSources[kSource];
    using From = Map<kFrom.map>;
    constexpr int kPhases = From::kIs.phases;
    return From::row_offset(row * kStrideY + kFrom.top) + kFrom.first_unit * From::kIs.unit_bytes +
           (kStrideX % kPhases == 0
                ? 16 * (kStrideX / kPhases) * column + From::column_offset(kFrom.left)
                : From::column_offset(column * kStrideX + kFrom.left));
  }

  /// Where the block's filter lies in a source that has one channel for each filter.
  template <int kSource>
  static int own_channel_offset(int filter) {
    using From = Map<kSources[kSource].map>;
    const bool has_all = kPlan.is_split && !From::kIs.is_sliced;
    return From::channel_offset(filter + (has_all ? own_rank() * kPlan.filters : 0));
  }

  int row, column;
  int repeated;  ///< The first so many rows are another strip's.
};

/// The phases of a map divide the stride of every reader whose window is wider than a pixel.
template <int kSource>
constexpr int tap_offset(int columns) {
  constexpr TileSource kFrom = kSources[kSource];
  return Map<kFrom.map>::column_offset(kFrom.left + columns) -
         Map<kFrom.map>::column_offset(kFrom.left);
}

/// The end of a layer for one strip, in runs of `kRun` filters from the block's `filter` on.
template <int kLayer, int kRun>
class StripWriter {
  using Own = Map<kLayer>;
  static constexpr TileLayer kPlan = kLayers[kLayer];
  static constexpr int kResidual = kPlan.first_source + kPlan.sources;

 public:
  using Math = Arithmetic<Layer<kLayer>, kRun>;

  /// The bias and the factors of a run.
  struct Constants {
    explicit Constants(int filter) {
      const unsigned char* first = dynamic_shared() + kPlan.constants_offset + 4 * filter;
#pragma unroll
      for (int row = 0; row < Math::kRows; ++row) {
        Image<4, 0, 4, kRun>::template load<kRun>(
            words + row * kRun, reinterpret_cast<const char*>(first + 4 * row * kPlan.filters),
            kRun);
      }
    }
    float bias(int index) const { return __uint_as_float(words[index]); }
    const float* rows() const { return reinterpret_cast<const float*>(words); }

    alignas(16) unsigned words[Math::kRows * kRun];
  };

  StripWriter() = default;
  StripWriter(const MapAddresses& addresses, const Tile& tile, const Strip<kLayer>& strip,
              int filter) {
    constexpr TileAxis kY = Own::kIs.y, kX = Own::kIs.x;
    const int y = Own::top(tile) + strip.row;
    const int x = Own::left(tile) + strip.column;
    const int channel = filter + (kPlan.is_split ? own_rank() * kPlan.filters : 0);
    const unsigned in_image =
        static_cast<unsigned>(x) < kX.extent ? rows_from(-y) & ~rows_from(kY.extent - y) : 0;
    const unsigned fresh = kRepeats ? rows_from(strip.repeated) : rows_from(0);
    if constexpr (Own::kIs.is_padding) rows_ |= in_image << kInImage;
    if constexpr (Own::kIs.size > 0) {
      if constexpr (kRepeats) rows_ |= fresh << kFresh;
      held_ = Own::row_offset(strip.row) + Own::column_offset(strip.column) +
              Own::channel_offset(Own::kIs.is_sliced ? filter : channel);
    }
    if constexpr (Math::kHasResidual) {
      residual_ =
          strip.template window<kResidual>() + strip.template own_channel_offset<kResidual>(filter);
    }
    if constexpr (kPlan.is_stored) {
      unsigned owned = in_image & fresh;
      if constexpr (kY.length != kY.step) {
        owned &= rows_from(-kY.first - strip.row) & ~rows_from(kY.step - kY.first - strip.row);
      }
      const bool owns_column =
          (kX.length == kX.step || static_cast<unsigned>(strip.column + kX.first) < kX.step) &&
          (kPlan.is_split || own_rank() == 0);
      rows_ |= (owns_column ? owned : 0) << kOwned;
      stored_ =
          stored_at(addresses.at[kLayer], (tile.image * kY.extent + y) * kX.extent + x, channel);
      channel_ = channel;
    }
  }

  void settle() {
    if constexpr (Own::kIs.is_padding || kRepeats || kPlan.is_stored) cuda::settle(rows_);
    if constexpr (Own::kIs.size > 0) cuda::settle(held_);
    if constexpr (Math::kHasResidual) cuda::settle(residual_);
    if constexpr (kPlan.is_stored) cuda::settle(stored_);
  }

  /// Makes `row` the first.
  void skip_to(int row) {
    rows_ >>= row;
    held_ += row * Own::kIs.row_bytes;
    stored_ += row * kStoredRowBytes;
    if constexpr (Math::kHasResidual) {
      residual_ += row * Map<kSources[kResidual].map>::kIs.row_bytes;
    }
  }

  /// For the run that lies `offset` filters further on, which is a whole number of units.
  __forceinline__ void write(int row, int offset, float (&values)[kRun], const Constants& constants,
                             Watch& watch, int watched) const {
    unsigned residual[Math::Residual::words_for(kRun)] = {};
    if constexpr (Math::kHasResidual) {
      using From = Map<kSources[kResidual].map>;
      const unsigned char* at =
          dynamic_shared() + residual_ + row * From::kIs.row_bytes + From::channel_offset(offset);
      Image<From::kIs.element_bytes, 0, 16 / From::kIs.element_bytes, kRun>::template load<kRun>(
          residual, reinterpret_cast<const char*>(at), kRun);
    }
    Math::finish(values, residual, constants.rows(), watch, watched);
    if constexpr (Own::kIs.size > 0) hold(row, offset, values);
    if constexpr (kPlan.is_stored) {
      constexpr bool kIsPadded = Layer<kLayer>::kFilters < kPlan.filters;
      const int left = kIsPadded ? Layer<kLayer>::kFilters - channel_ - offset : kRun;
      const long long further =
          Layer<kLayer>::kOutputBandStride == 0
              ? offset * Own::kIs.element_bytes
              : stored_at(stored_, 0, channel_ + offset) - stored_at(stored_, 0, channel_);
      Math::Output::store(stored_ + row * kStoredRowBytes + further, values,
                          has(kOwned, row) ? left : 0);
    }
  }

 private:
  static constexpr bool kRepeats = Strip<kLayer>::kHasSpare || Strip<kLayer>::kOverlaps;
  /// Where each set of rows starts among the bits of rows_.
  static constexpr int kInImage = 0, kFresh = 8, kOwned = 16;

  static constexpr long long kStoredRowBytes =
      Layer<kLayer>::kOutputRowStride != 0
          ? 1LL * Layer<kLayer>::kOutputRowStride * Own::kIs.element_bytes
          : Own::kMemoryRowBytes;

  static char* stored_at(char* start, int pixel, int channel) {
    typename Math::Output output;
    output.data = start;
    return output.address(pixel, channel);
  }
  static unsigned rows_from(int first) {
    constexpr int kRows = kPlan.strip_rows;
    return ~0U << min(max(first, 0), kRows) & ((1U << kRows) - 1);
  }
  bool has(int set, int row) const { return (rows_ & 1U << (set + row)) != 0; }

  __forceinline__ void hold(int row, int offset, const float (&values)[kRun]) const {
    constexpr int kWords = Math::Output::words_for(kRun);
    const bool is_zero = Own::kIs.is_padding && !has(kInImage, row);
    Words<kWords> words;
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      const unsigned bits = Math::Output::word_of(values, word);
      words.at[word] = is_zero ? 0 : bits;
    }
    unsigned char* to =
        dynamic_shared() + held_ + row * Own::kIs.row_bytes + Own::channel_offset(offset);
    const bool is_fresh = !kRepeats || has(kFresh, row);
    if constexpr (!Own::kIs.is_exchanged) {
      hold_if(is_fresh, to, words);
    } else if (is_fresh) {
#pragma unroll
      for (int rank = 0; rank < kRanks; ++rank) send_to_rank(rank, to, Own::barrier(), words);
    }
  }

  unsigned rows_ = 0;
  unsigned held_ = 0, residual_ = 0;  ///< In shared memory.
  char* stored_ = nullptr;
  int channel_ = 0;
};

}  // namespace besra::cuda
