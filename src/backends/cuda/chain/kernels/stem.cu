// A network's first layers in tiles. A persistent block puts a patch of the input in shared memory,
// and convolves it (First) into a map, also in shared memory. A max pool or a convolution (Second)
// makes the tile of that, and a 1x1 layer (Third) takes the tile from registers. Meanwhile the next
// patch is on its way.

#include "backends/cuda/chain/kernels/stem_input.cuh"
#include "backends/cuda/chain/kernels/stem_layer.cuh"

namespace besra::cuda {

constexpr int kThreads = 32 * kWarps;
constexpr int kTilesY = divide_up(kOutputHeight, kTileHeight);
constexpr int kTilesX = divide_up(kOutputWidth, kTileWidth);
constexpr int kTiles = First::kBatch * kTilesY * kTilesX;

using Patch = PatchShare<kPatchRows, kPatchQuads, kThreads>;
using FirstLayer = StemLayer<First>;
using SecondLayer = StemLayer<Second>;
using ThirdLayer = StemLayer<Third>;

/// A pool compares halves. Between 1024 and 2048 they are integers, and with this added, an INT8
/// value is a half's low byte.
constexpr bool kPoolsIntegers = kPools && First::kOutputBytes == 1;
constexpr float kIntegerOffset = 1536;
constexpr int kMapWords = kPools ? First::kFragments : FirstLayer::kWords;

struct Tile {
  Tile(unsigned index, bool backwards) {
    if (backwards) index = kTiles - 1 - index;
    image = index / (kTilesY * kTilesX);
    y = index / kTilesX % kTilesY * kTileHeight;
    x = index % kTilesX * kTileWidth;
  }
  int map_y() const { return y * kSecondStrideY - kSecondPadY; }
  int map_x() const { return x * kSecondStrideX - kSecondPadX; }

  void fetch(Patch& patch, const char* input) const {
    patch.fetch(input, threadIdx.x, image, map_y() * First::kStrideY - First::kPadY,
                map_x() * First::kStrideX - First::kPadX - kPatchShift);
  }

  int image, y, x;
};

/// A pixel of a tile or of its map. Past the end, the last one stands in.
template <int kRows, int kColumns>
struct Spot {
  explicit Spot(unsigned pixel) : exists(pixel < kRows * kColumns) {
    // The compiler's own division takes three times the instructions.
    static_assert(kRows * kColumns * kColumns < 1 << 20);
    pixel = min(pixel, kRows * kColumns - 1U);
    row = pixel * divide_up(1 << 20, kColumns) >> 20;
    asm("" : "+r"(row));
    column = pixel - row * kColumns;
  }
  Spot() = default;

  bool exists;
  unsigned row, column;
};
using MapSpot = Spot<kMapRows, kMapColumns>;
using TileSpot = Spot<kTileHeight, kTileWidth>;

/// A gap after each stride of pixels spreads the readers over the banks.
constexpr int map_offset(unsigned y, unsigned x) {
  return y * kMapRowBytes + x * 16 * kMapWords + x / kSecondStrideX * kMapGapBytes;
}

/// Calls visit(its first pixel) for each of this warp's groups of `kCount` fragments.
template <int kPixels, int kCount, bool kInWarpgroups, class Visit>
void for_each_group(int warp, const Visit& visit) {
  constexpr int kTogether = 16 * kCount * (kInWarpgroups ? 4 : 1);
  constexpr int kEnd = divide_up(kPixels, kTogether) * kTogether;
#pragma unroll 1
  for (int first = 16 * kCount * warp; first < kEnd; first += 16 * kCount * kWarps) visit(first);
}

/// A row of the window is kWindowWords words of the patch. The four lanes of a pixel take them in
/// groups: first four words of one row at a time, then each remaining word of four rows.
inline unsigned load_window_word(const unsigned char* corner, int group) {
  constexpr int kRows = First::kWindowHeight;
  constexpr int kAlong = kWindowWords / 4;
  constexpr int kDown = divide_up(kRows, 4);
  const int lane = threadIdx.x % 4;
  const int rest = group - kRows * kAlong;
  if (rest >= kWindowWords % 4 * kDown) return 0;
  const int offset = rest < 0
                         ? group % kRows * kPatchRowBytes + group / kRows * 16 + 4 * lane
                         : rest % kDown * 4 * kPatchRowBytes + 16 * kAlong + rest / kDown * 4 +
                               min(lane, smaller(3, kRows - 1 - rest % kDown * 4)) * kPatchRowBytes;
  return *reinterpret_cast<const unsigned*>(corner + offset);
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

/// Puts a pixel of the first layer where it is wanted.
inline void keep_first(const float (&values)[FirstLayer::kValues], MapSpot spot, const Tile& tile,
                       char* output, Watch& watch) {
  const auto [exists, row, column] = spot;
  const unsigned y = tile.map_y() + row;
  const unsigned x = tile.map_x() + column;
  const bool is_inside = y < First::kOutputHeight && x < First::kOutputWidth;
  unsigned words[FirstLayer::kWords];
  FirstLayer::round(words, values);
  if constexpr (First::kIsStored) {
    // The halo is the next tile's to store.
    const bool is_own =
        kLayers == 1 ||
        ((row < kTileHeight * kSecondStrideY || tile.y == (kTilesY - 1) * kTileHeight) &&
         (column < kTileWidth * kSecondStrideX || tile.x == (kTilesX - 1) * kTileWidth));
    FirstLayer::store(exists && is_inside && is_own, output,
                      (tile.image * First::kOutputHeight + y) * First::kOutputWidth + x, words);
  }
  if constexpr (kLayers > 1) {
    // A pool's is the lowest finite half, lest windows past the edge raise an alarm.
    constexpr unsigned kPadding = kPools ? 0xfbfffbff : 0;
    const unsigned to = shared_address(dynamic_shared()) + kMapOffset + map_offset(row, column);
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
}

inline void run_first(int warp, const Tile& tile, char* output, Watch& watch) {
  constexpr int kCount = First::kPixelFragments;
  FirstLayer layer;
  layer.hold_weights();
  for_each_group<kMapRows * kMapColumns, kCount, First::kUsesWgmma>(warp, [&](int first) {
    const unsigned own = first + threadIdx.x % 32 / 4;
    MapSpot spots[2 * kCount];
    const unsigned char* corners[2 * kCount];
#pragma unroll
    for (int index = 0; index < 2 * kCount; ++index) {
      spots[index] = MapSpot(own + 8 * index);
      corners[index] = dynamic_shared() + kPatchOffset + kPatchShift * kPixelHalves / 2 * 4 +
                       spots[index].row * (First::kStrideY * kPatchRowBytes) +
                       spots[index].column * (First::kStrideX * kPixelHalves * 2);
    }
    FirstLayer::Sums sums[kCount];
    layer.multiply(sums, [&](unsigned(&a)[4], int fragment, int step) {
#pragma unroll
      for (int index = 0; index < 4; ++index) {
        a[index] = load_window_word(corners[2 * fragment + index % 2], 2 * step + index / 2);
      }
    });
#pragma unroll
    for (int fragment = 0; fragment < kCount; ++fragment) {
      float values[2][FirstLayer::kValues];
      FirstLayer::finish(values, sums[fragment], watch);
      keep_first(values[0], spots[2 * fragment], tile, output, watch);
      keep_first(values[1], spots[2 * fragment + 1], tile, output, watch);
    }
  });
}

inline const unsigned char* window_in_map(unsigned pixel) {
  const TileSpot spot(pixel);
  return dynamic_shared() + kMapOffset + spot.row * map_offset(kSecondStrideY, 0) +
         spot.column * map_offset(0, kSecondStrideX);
}

/// Of the halves that stand for integers, the nearest to each that INT8 holds.
inline unsigned saturate_halves(unsigned pair) {
  constexpr unsigned kSigns = 0x80008000;
  constexpr unsigned kLowest = 0x65806580;
  constexpr unsigned kHighest = 0x667f667f;
  return larger_halves(larger_halves(pair, kLowest) ^ kSigns, kHighest ^ kSigns);
}

template <int kWords>
void pool(unsigned (&words)[kWords], unsigned pixel) {
  const unsigned char* corner = window_in_map(pixel);
  unsigned largest[kMapWords];
#pragma unroll
  for (int tap = 0; tap < Second::kWindowHeight * Second::kWindowWidth; ++tap) {
    const unsigned char* from =
        corner + map_offset(tap / Second::kWindowWidth, tap % Second::kWindowWidth);
    for_each_word_run<kMapWords>([&](auto run, int first) {
      const auto found =
          *reinterpret_cast<const Words<run.kIs>*>(from + run_offset(run.kIs, first));
#pragma unroll
      for (int index = 0; index < run.kIs; ++index) {
        unsigned& known = largest[first + index];
        known = tap == 0 ? found.at[index] : larger_halves(known, found.at[index]);
      }
    });
  }
#pragma unroll
  for (int word = 0; word < kWords; ++word) {
    if constexpr (kMapWords == kWords) {
      words[word] = largest[word];
    } else {
      words[word] = __byte_perm(saturate_halves(largest[2 * word]),
                                saturate_halves(largest[2 * word + 1]), 0x6420);
    }
  }
}

/// The window is a list of units of 16 bytes, tap after tap. An odd one out is taken twice.
constexpr int unit_offset(int unit) {
  unit = smaller(unit, Second::kWindowHeight * Second::kWindowWidth * kMapWords - 1);
  const int tap = unit / kMapWords;
  return map_offset(tap / Second::kWindowWidth, tap % Second::kWindowWidth) + unit % kMapWords * 16;
}

template <class Layer, int kCount, class Load>
void convolve(unsigned (&words)[2 * kCount][Layer::kWords], Watch& watch, const Load& load) {
  typename Layer::Sums sums[kCount];
  Layer{}.multiply(sums, load);
#pragma unroll
  for (int fragment = 0; fragment < kCount; ++fragment) {
    float values[2][Layer::kValues];
    Layer::finish(values, sums[fragment], watch);
    Layer::round(words[2 * fragment], values[0]);
    Layer::round(words[2 * fragment + 1], values[1]);
  }
}

template <class Layer, int kPixels>
void store_pixels(const unsigned (&words)[kPixels][Layer::kWords], unsigned own, const Tile& tile,
                  char* output) {
#pragma unroll
  for (int index = 0; index < kPixels; ++index) {
    const TileSpot spot(own + 8 * index);
    const int y = tile.y + spot.row;
    const int x = tile.x + spot.column;
    const bool exists = spot.exists && (kOutputHeight % kTileHeight == 0 || y < kOutputHeight) &&
                        (kOutputWidth % kTileWidth == 0 || x < kOutputWidth);
    Layer::store(exists, output, (tile.image * kOutputHeight + y) * kOutputWidth + x, words[index]);
  }
}

template <int kCount>
void run_others(int warp, const Tile& tile, char* second, char* third, Watch& watch) {
  constexpr bool kInWarpgroups = Second::kUsesWgmma || Third::kUsesWgmma;
  for_each_group<kTileHeight * kTileWidth, kCount, kInWarpgroups>(warp, [&](int first) {
    const unsigned own = first + threadIdx.x % 32 / 4;
    unsigned words[2 * kCount][SecondLayer::kWords];
    if constexpr (kPools) {
#pragma unroll
      for (int index = 0; index < 2 * kCount; ++index) pool(words[index], own + 8 * index);
    } else {
      const int later = threadIdx.x % 32 / 16;
      convolve<SecondLayer, kCount>(words, watch, [&](unsigned(&a)[4], int fragment, int step) {
        load_fragment(a, window_in_map(first + 16 * fragment + threadIdx.x % 16) +
                             later * (unit_offset(2 * step + 1) - unit_offset(2 * step)) +
                             unit_offset(2 * step));
      });
    }
    if constexpr (Second::kIsStored) store_pixels<SecondLayer>(words, own, tile, second);
    if constexpr (kLayers == 3) {
      unsigned results[2 * kCount][ThirdLayer::kWords];
      convolve<ThirdLayer, kCount>(results, watch, [&](unsigned(&a)[4], int fragment, int step) {
#pragma unroll
        for (int index = 0; index < 4; ++index) {
          const int word = 2 * step + index / 2;
          a[index] = word < SecondLayer::kWords ? words[2 * fragment + index % 2][word] : 0;
        }
      });
      store_pixels<ThirdLayer>(results, own, tile, third);
    }
  });
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    chain_stem(const char* input, char* first, char* second, char* third, const char* packed,
               int backwards, int* alarms) {
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
#pragma unroll 1
  for (int offset = 16 * threadIdx.x; offset < kPatchOffset; offset += 16 * kThreads) {
    start_copy<16>(dynamic_shared() + offset, packed + offset, 16);
  }
  commit_copies();
  await_inputs();
  release_dependents();

  Patch patch;
  Tile next(blockIdx.x, backwards);
  next.fetch(patch, input);
  await_copies<0>();
  // wgmma reads the weights through the async proxy.
  if constexpr (First::kUsesWgmma || Second::kUsesWgmma || Third::kUsesWgmma) publish_barriers();
#pragma unroll 1
  for (int index = blockIdx.x; index < kTiles; index += kBlocks) {
    const Tile tile = next;
    patch.for_each(threadIdx.x, [](const Quad& quad, int row, int place) {
      quad.store<kPixelHalves>(dynamic_shared() + kPatchOffset + row * kPatchRowBytes +
                               place * 8 * kPixelHalves);
    });
    __syncthreads();
    if (kBlocks < kTiles && index + kBlocks < kTiles) {
      next = Tile(index + kBlocks, backwards);
      next.fetch(patch, input);
    }
    Watch watch;
    run_first(warp, tile, first, watch);
    __syncthreads();
    if constexpr (kLayers > 1)
      run_others<Second::kPixelFragments>(warp, tile, second, third, watch);
    if (watch.is_alarmed()) alarms[tile.image / kImagesInAlarm] = 1;
    if (kBlocks == kTiles) break;
  }
}

}  // namespace besra::cuda
