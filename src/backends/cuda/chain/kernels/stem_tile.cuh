#pragma once

// How stem.cu shares out its work, and where a tile's pixels lie in shared memory.

#include "backends/cuda/chain/kernels/stem_layer.cuh"

namespace besra::cuda {

constexpr int kWorkerThreads = 32 * kWarps;
constexpr int kThreads = kWorkers * kWorkerThreads;
constexpr int kTilesY = divide_up(kOutputHeight, kTileHeight);
constexpr int kTilesX = divide_up(kOutputWidth, kTileWidth);
constexpr int kTiles = First::kBatch * kTilesY * kTilesX;

using FirstLayer = StemLayer<First>;
using SecondLayer = StemLayer<Second>;
using ThirdLayer = StemLayer<Third>;

/// A pool compares halves. Between 1024 and 2048 they are integers, and with this added, an INT8
/// value is a half's low byte.
constexpr bool kPoolsIntegers = kPools && First::kOutputBytes == 1;
constexpr float kIntegerOffset = 1536;
constexpr int kMapWords = kPools ? First::kFragments : FirstLayer::kWords;

/// Hides how an address in shared memory came about, so that the compiler keeps it in one register
/// and makes each constant that is added to it an instruction's offset.
inline const unsigned char* settled(const unsigned char* pointer) {
  unsigned address = shared_address(pointer);
  asm("" : "+r"(address));
  return static_cast<const unsigned char*>(__cvta_shared_to_generic(address));
}

/// The warps that work on one tile. A block's workers share only the weights, so while one waits at
/// its barrier or for the tensor cores, the others go on.
struct Worker {
  Worker() {
    // The shuffle tells the compiler that a warp agrees.
    const unsigned in_block = __shfl_sync(~0U, threadIdx.x / 32, 0);
    number = kWorkers == 1 ? 0 : in_block / kWarps;
    warp = in_block % kWarps;
  }
  static unsigned thread() { return threadIdx.x % kWorkerThreads; }
  unsigned char* patch() const { return dynamic_shared() + kPatchOffset + number * kWorkerBytes; }
  unsigned char* map() const { return patch() + kPatchBytes; }
  void synchronize() const {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + number), "n"(kWorkerThreads) : "memory");
  }

  /// Calls visit(its first pixel) for each of this warp's groups of `kCount` fragments.
  template <int kPixels, int kCount, bool kInWarpgroups, class Visit>
  void for_each_group(const Visit& visit) const {
    constexpr int kTogether = 16 * kCount * (kInWarpgroups ? 4 : 1);
    constexpr int kEnd = divide_up(kPixels, kTogether) * kTogether;
    constexpr int kAll = 16 * kCount * kWarps;
    if constexpr (kEnd <= kAll) {
      if (kEnd == kAll || 16 * kCount * warp < kEnd) visit(16 * kCount * warp);
    } else {
      int first = 16 * kCount * warp;
#pragma unroll 1
      do {
        visit(first);
      } while ((first += kAll) < kEnd);
    }
  }

  int number, warp;
};

struct Tile {
  Tile(unsigned index, bool backwards) {
    if (backwards) index = kTiles - 1 - index;
    image = index / (kTilesY * kTilesX);
    y = index / kTilesX % kTilesY * kTileHeight;
    x = index % kTilesX * kTileWidth;
  }
  int map_y() const { return y * kSecondStrideY - kSecondPadY; }
  int map_x() const { return x * kSecondStrideX - kSecondPadX; }

  bool is_last_row() const { return y == (kTilesY - 1) * kTileHeight; }
  bool is_last_column() const { return x == (kTilesX - 1) * kTileWidth; }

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

  bool exists;
  unsigned row, column;
};
using MapSpot = Spot<kMapRows, kMapColumns>;
using TileSpot = Spot<kTileHeight, kTileWidth>;

/// A gap after each stride of pixels spreads the readers over the banks.
constexpr int map_offset(unsigned y, unsigned x) {
  return y * kMapRowBytes + x * 16 * kMapWords + x / kSecondStrideX * kMapGapBytes;
}

}  // namespace besra::cuda
