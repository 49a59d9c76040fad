// A network's first layers in tiles. A persistent worker puts a patch of the input in shared
// memory, and convolves it (First) into a map, also in shared memory. A max pool or a convolution
// (Second) makes the tile of that, and a 1x1 layer (Third) takes the tile from registers. Meanwhile
// the next patch is on its way.

#include "backends/cuda/chain/kernels/stem_first.cuh"
#include "backends/cuda/chain/kernels/stem_input.cuh"

namespace besra::cuda {

inline const unsigned char* window_in_map(const Worker& worker, unsigned pixel) {
  const TileSpot spot(pixel);
  return settled(worker.map() + spot.row * map_offset(kSecondStrideY, 0) +
                 spot.column * map_offset(0, kSecondStrideX));
}

/// Of the halves that stand for integers, the nearest to each that INT8 holds.
inline unsigned saturate_halves(unsigned pair) {
  constexpr unsigned kSigns = 0x80008000;
  constexpr unsigned kLowest = 0x65806580;
  constexpr unsigned kHighest = 0x667f667f;
  return larger_halves(larger_halves(pair, kLowest) ^ kSigns, kHighest ^ kSigns);
}

template <int kWords>
void pool(unsigned (&words)[kWords], const unsigned char* corner) {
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
void run_others(const Worker& worker, const Tile& tile, char* second, char* third, Watch& watch) {
  constexpr bool kInWarpgroups = Second::kUsesWgmma || Third::kUsesWgmma;
  worker.for_each_group<kTileHeight * kTileWidth, kCount, kInWarpgroups>([&](int first) {
    const unsigned own = first + threadIdx.x % 32 / 4;
    unsigned words[2 * kCount][SecondLayer::kWords];
    if constexpr (kPools) {
#pragma unroll
      for (int index = 0; index < 2 * kCount; ++index) {
        pool(words[index], window_in_map(worker, own + 8 * index));
      }
    } else {
      const int later = threadIdx.x % 32 / 16;
      convolve<SecondLayer, kCount>(words, watch, [&](unsigned(&a)[4], int fragment, int step) {
        const int offset = unit_offset(2 * step);
        const unsigned char* corner =
            window_in_map(worker, first + 16 * fragment + threadIdx.x % 16);
        load_fragment(a, settled(corner + later * (unit_offset(2 * step + 1) - offset)) + offset);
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

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    chain_stem(const char* input, char* first, char* second, char* third, const char* packed,
               int backwards, int* alarms) {
  constexpr int kAllWorkers = kBlocks * kWorkers;
  const Worker worker;
#pragma unroll 1
  for (int offset = 16 * threadIdx.x; offset < kTableOffset; offset += 16 * kThreads) {
    start_copy<16>(dynamic_shared() + offset, packed + offset, 16);
  }
  commit_copies();
  await_inputs();
  release_dependents();

  PatchShare<kPatchRows, kPatchQuads, kWorkerThreads> patch;
  const auto fetch = [&](int index) {
    const Tile tile(index, backwards);
    if (index < kTiles) {
      patch.fetch(input, worker.thread(), tile.image, tile.map_y() * First::kStrideY - First::kPadY,
                  tile.map_x() * First::kStrideX - First::kPadX - kPatchShift);
    }
    return tile;
  };
  int index = worker.number * kBlocks + blockIdx.x;
  Tile next = fetch(index);
  if constexpr (kLayers > 1) MapPixel::tabulate();
  await_copies<0>();
  // wgmma reads the weights through the async proxy.
  if constexpr (First::kUsesWgmma || Second::kUsesWgmma || Third::kUsesWgmma) publish_barriers();
  if constexpr (kWorkers > 1) __syncthreads();

#pragma unroll 1
  while (index < kTiles) {
    const Tile tile = next;
    patch.for_each(worker.thread(), [&](const Quad& quad, int row, int place) {
      quad.store<kPixelHalves>(worker.patch() + row * kPatchRowBytes + place * 8 * kPixelHalves);
    });
    worker.synchronize();
    index = kAllWorkers < kTiles ? index + kAllWorkers : kTiles;
    next = fetch(index);
    Watch watch;
    run_first(worker, tile, first, watch);
    if constexpr (kLayers > 1 || kAllWorkers < kTiles) worker.synchronize();
    if constexpr (kLayers > 1) {
      run_others<Second::kPixelFragments>(worker, tile, second, third, watch);
    }
    if (watch.is_alarmed()) alarms[tile.image / kImagesInAlarm] = 1;
  }
}

}  // namespace besra::cuda
