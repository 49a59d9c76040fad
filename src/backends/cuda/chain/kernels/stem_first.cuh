#pragma once

// The first layer of stem.cu, from a patch of the input to a map.

#include "backends/cuda/chain/kernels/stem_tile.cuh"

namespace besra::cuda {

/// What is the same of a map's pixel in every tile, in a word. Working it out each time would take
/// as many instructions as a narrow layer does.
class MapPixel {
 public:
  MapPixel() = default;
  explicit MapPixel(MapSpot spot) {
    const auto [exists, row, column] = spot;
    constexpr int kLastY = (kTilesY - 1) * kTileHeight * kSecondStrideY - kSecondPadY;
    constexpr int kLastX = (kTilesX - 1) * kTileWidth * kSecondStrideX - kSecondPadX;
    const int y = row;
    const int x = column;
    bits_ = window_of(spot) << 16 | map_offset(row, column) |
            edges(y < kSecondPadY, y >= First::kOutputHeight - kLastY, x < kSecondPadX,
                  x >= First::kOutputWidth - kLastX);
  }

  /// Call it once in a block, before a barrier. The pixels of a lane are neighbours in the table.
  static void tabulate() {
#pragma unroll 1
    for (int index = threadIdx.x; index < kTablePixels; index += kThreads) {
      table()[index] = MapPixel(MapSpot(index / 16 * 16 + index % 16 / 2 + index % 2 * 8)).bits_;
    }
  }
  /// The two of this lane in the fragment that starts at `first`.
  static void look_up(MapPixel* pixels, int first) {
    const auto pair = reinterpret_cast<const Words<2>*>(table() + first)[threadIdx.x % 32 / 4];
    pixels[0].bits_ = pair.at[0];
    pixels[1].bits_ = pair.at[1];
  }

  static unsigned window_of(MapSpot spot) {
    return spot.row * (First::kStrideY * kPatchRowBytes) +
           spot.column * (First::kStrideX * kPixelHalves * 2);
  }
  static unsigned edges_of(const Tile& tile) {
    return edges(tile.y == 0, tile.is_last_row(), tile.x == 0, tile.is_last_column());
  }

  unsigned window() const { return bits_ >> 16; }
  unsigned offset() const { return bits_ & 0xfff0; }
  bool is_inside(unsigned tile_edges) const { return (bits_ & tile_edges) == 0; }

 private:
  static unsigned* table() { return reinterpret_cast<unsigned*>(dynamic_shared() + kTableOffset); }
  static unsigned edges(bool top, bool bottom, bool left, bool right) {
    return (top ? 1 : 0) | (bottom ? 2 : 0) | (left ? 4 : 0) | (right ? 8 : 0);
  }

  /// The window's offset in the patch, the pixel's in the map, and the edges that it lies beyond
  /// in a tile at them.
  unsigned bits_;
};

/// A row of the window is kWindowWords words of the patch. The four lanes of a pixel take them in
/// groups: first four words of one row at a time, then each remaining word of four rows.
inline unsigned load_window_word(const unsigned char* patch, unsigned window, int group) {
  constexpr int kRows = First::kWindowHeight;
  constexpr int kAlong = kWindowWords / 4;
  constexpr int kDown = divide_up(kRows, 4);
  const int lane = threadIdx.x % 4;
  const int rest = group - kRows * kAlong;
  if (rest >= kWindowWords % 4 * kDown) return 0;
  const int top = rest < 0 ? group % kRows : rest % kDown * 4;
  const int word = rest < 0 ? group / kRows * 4 : 4 * kAlong + rest / kDown;
  const int own = rest < 0 ? 4 * lane : min(lane, smaller(3, kRows - 1 - top)) * kPatchRowBytes;
  return *reinterpret_cast<const unsigned*>(settled(settled(patch + own) + window) +
                                            (top * kPatchRowBytes + 4 * word));
}

/// Costs no branch.
template <int kWords>
void store_shared_if(bool is_wanted, unsigned to, const unsigned (&words)[kWords]) {
  const int flag = is_wanted;
  if constexpr (kWords == 1) {
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %0, 0; @p st.shared.b32 [%1], %2; }" ::"r"(flag),
                 "r"(to), "r"(words[0]));
  } else if constexpr (kWords == 2) {
    asm volatile(
        "{ .reg .pred p; setp.ne.s32 p, %0, 0; @p st.shared.v2.b32 [%1], {%2,%3}; }" ::"r"(flag),
        "r"(to), "r"(words[0]), "r"(words[1]));
  } else {
    asm volatile(
        "{ .reg .pred p; setp.ne.s32 p, %0, 0; @p st.shared.v4.b32 [%1], {%2,%3,%4,%5}; }" ::"r"(
            flag),
        "r"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
  }
}

inline void store_first(const unsigned (&words)[FirstLayer::kWords], MapSpot spot, const Tile& tile,
                        char* output) {
  const unsigned y = tile.map_y() + spot.row;
  const unsigned x = tile.map_x() + spot.column;
  // The halo is the next tile's to store.
  const bool is_own =
      kLayers == 1 || ((spot.row < kTileHeight * kSecondStrideY || tile.is_last_row()) &&
                       (spot.column < kTileWidth * kSecondStrideX || tile.is_last_column()));
  FirstLayer::store(spot.exists && is_own && y < First::kOutputHeight && x < First::kOutputWidth,
                    output, (tile.image * First::kOutputHeight + y) * First::kOutputWidth + x,
                    words);
}

/// Puts a pixel in the map, as `words` or for a pool of integers from `values`; or else padding.
inline void keep_first(const float (&values)[FirstLayer::kValues],
                       const unsigned (&words)[FirstLayer::kWords], bool exists, bool is_inside,
                       unsigned to, Watch& watch) {
  // A pool's is the lowest finite half, lest windows past the edge raise an alarm.
  constexpr unsigned kPadding = kPools ? 0xfbfffbff : 0;
  for_each_word_run<kMapWords>([&](auto run, int first) {
    unsigned kept[run.kIs];
#pragma unroll
    for (int index = 0; index < run.kIs; ++index) {
      const int word = first + index;
      if constexpr (kPoolsIntegers) {
        kept[index] =
            pack_halves(values[2 * word] + kIntegerOffset, values[2 * word + 1] + kIntegerOffset);
      } else {
        kept[index] = words[word];
        if constexpr (kPools) watch.see_halves(words[word]);
      }
      if (!is_inside) kept[index] = kPadding;
    }
    store_shared_if(exists, to + run_offset(run.kIs, first), kept);
  });
}

inline void run_first(const Worker& worker, const Tile& tile, char* output, Watch& watch) {
  constexpr int kCount = First::kPixelFragments;
  constexpr int kPixels = kMapRows * kMapColumns;
  const unsigned char* patch = worker.patch() + kPatchShift * kPixelHalves / 2 * 4;
  const unsigned map = shared_address(settled(worker.map()));
  const unsigned edges = MapPixel::edges_of(tile);
  FirstLayer layer;
  layer.hold_weights();
  worker.for_each_group<kPixels, kCount, First::kUsesWgmma>([&](int first) {
    const int lane_row = threadIdx.x % 32 / 4;
    MapPixel pixels[2 * kCount];
    unsigned windows[2 * kCount];
#pragma unroll
    for (int index = 0; index < 2 * kCount; ++index) {
      if (kLayers > 1 && index % 2 == 0) MapPixel::look_up(pixels + index, first + 8 * index);
      windows[index] = kLayers > 1 ? pixels[index].window()
                                   : MapPixel::window_of(MapSpot(first + lane_row + 8 * index));
    }
    FirstLayer::Sums sums[kCount];
    layer.multiply(sums, [&](unsigned(&a)[4], int fragment, int step) {
#pragma unroll
      for (int index = 0; index < 4; ++index) {
        a[index] = load_window_word(patch, windows[2 * fragment + index % 2], 2 * step + index / 2);
      }
    });
#pragma unroll
    for (int fragment = 0; fragment < kCount; ++fragment) {
      float values[2][FirstLayer::kValues];
      FirstLayer::finish(values, sums[fragment], watch);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int index = 2 * fragment + half;
        unsigned words[FirstLayer::kWords];
        FirstLayer::round(words, values[half]);
        if constexpr (First::kIsStored) {
          store_first(words, MapSpot(first + lane_row + 8 * index), tile, output);
        }
        if constexpr (kLayers > 1) {
          keep_first(values[half], words, first + lane_row < kPixels - 8 * index,
                     pixels[index].is_inside(edges), map + pixels[index].offset(), watch);
        }
      }
    }
  });
}

}  // namespace besra::cuda
