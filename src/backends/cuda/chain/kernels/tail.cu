// A convolution on Hopper's wgmma, the head, with a tail of pointwise layers. A warpgroup holds all
// the head's results for 64 pixels, and those are the next layer's A operands just as they lie in
// its registers. That layer, the middle one, is done in chunks of filters. Each chunk is in turn a
// part of the depth of the last layer, if there is one. So a bottleneck's wide map is written once
// and read once, as the next one's residual.
//
// The middle layer may also read channels from outside, and have a shortcut layer for its residual.
// The constants outside the structs are the head's. tail.cpp works them out.

#include "backends/cuda/conv/kernels/rotation.cuh"
#include "backends/cuda/conv/kernels/wgmma_loop.cuh"

namespace besra::cuda {

inline int quarter() { return threadIdx.x % 4; }

/// Calls visit(the run's length, the elements before it in a lane's share of a row). A lane has 16
/// bytes of every 64, and 8 of a last 32.
template <int kElements, int kBytes, class Visit>
void for_each_piece(const Visit& visit) {
  constexpr int kRun = 16 / kBytes;
  constexpr int kShare = kElements / 4;
  constexpr int kRest = kShare % kRun;
#pragma unroll
  for (int before = 0; before + kRun <= kShare; before += kRun) visit(Constant<kRun>{}, before);
  if constexpr (kRest != 0) visit(Constant<kRest>{}, kShare - kRest);
}

/// The A operands for kBytes of each of 64 pixels. The weights' depth is packed in the order that
/// a lane's runs give.
template <int kBytes>
struct Operands {
  static constexpr int kSteps = kBytes / 32;

  unsigned& at(int half, int word) { return steps[word / 2][word % 2 * 2 + half]; }

  template <class Source>
  void load(Source source, const int (&pixels)[2], int channels) {
    constexpr int kSize = 4 / Source::kInWord;
    for_each_piece<kBytes / kSize, kSize>([&](auto run, int before) {
      const int channel = 4 * before + run.kIs * quarter();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        unsigned words[4] = {};
        if (pixels[half] >= 0 && channel < channels) {
          Source::template load<run.kIs>(words, source.address(pixels[half], channel), run.kIs);
        }
#pragma unroll
        for (int word = 0; word < run.kIs * kSize / 4; ++word) {
          at(half, before * kSize / 4 + word) = words[word];
        }
      }
    });
  }

  unsigned steps[kSteps > 0 ? kSteps : 1][4];
};

/// The sums of Layer::kSpan filters, and their way to memory and to the next layer.
template <class Layer>
struct Span {
  static constexpr int kShare = Layer::kSpan / 4;
  static constexpr int kSize = Layer::kOutputBytes;
  using Math = Arithmetic<Layer, kShare>;
  using Added = Math::Residual;
  using Results = Operands<Layer::kFeeds ? Layer::kSpan * kSize : 0>;

  /// Each quarter of the lanes has its own rows of constants, in banks of their own.
  explicit Span(int chunk)
      : first_filter(chunk * Layer::kSpan),
        constants(reinterpret_cast<const float*>(dynamic_shared() + kBiasOffset) +
                  Layer::kFirstConstant + (4 * chunk + quarter()) * Layer::kConstantPitch) {}

  void start() {
#pragma unroll
    for (int fragment = 0; fragment < Layer::kSpan / 8; ++fragment) {
      const auto both = *reinterpret_cast<const Words<2>*>(constants + 2 * fragment);
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        sums[fragment][at] = Math::kAddsBiasLast ? 0 : __uint_as_float(both.at[at % 2]);
      }
    }
  }

  template <int kBytes>
  void multiply(const Operands<kBytes>& input, unsigned weights) {
#pragma unroll
    for (int step = 0; step < input.kSteps; ++step) {
      Layer::multiply(sums, input.steps[step], describe_start(weights) + step * 2 * Layer::kSpan,
                      describe_rows(256, 32));
    }
  }

  /// How many filters exist from the run that starts at `filter` on, or at least enough.
  static int left_from(int filter) {
    return Layer::kFilters % Layer::kSpan == 0 ? 16 : Layer::kFilters - filter;
  }

  void fetch(const Added& residual, const int (&pixels)[2]) {
    for_each_piece<Layer::kSpan, kSize>([&](auto run, int before) {
      const int filter = first_filter + 4 * before + run.kIs * quarter();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (Math::kHasResidual && pixels[half] >= 0 && left_from(filter) > 0) {
          Added::template load<run.kIs>(added[half] + before * Layer::kResidualBytes / 4,
                                        residual.address(pixels[half], filter), left_from(filter));
        }
      }
    });
  }

  /// Calls use(which of the lane's two pixels, the elements before the run, its results).
  template <class Use>
  void finish(Watch (&watches)[2], const Use& use) {
    for_each_piece<Layer::kSpan, kSize>([&](auto run, int before) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        typename Math::Sum gathered[run.kIs];
        float values[run.kIs];
#pragma unroll
        for (int at = 0; at < run.kIs; ++at)
          gathered[at] = sums[(before + at) / 2][2 * half + at % 2];
        Math::scale(values, gathered, constants + before);
        Math::finish(values, added[half] + before * Layer::kResidualBytes / 4, constants + before,
                     watches[half], before == 0 ? 1 : 0);
        use(run, half, before, values);
      }
    });
  }

  Results finish(const Math::Output& output, const int (&pixels)[2], Watch (&watches)[2]) {
    Results results;
    finish(watches, [&](auto run, int half, int before, const auto& values) {
      const int filter = first_filter + 4 * before + run.kIs * quarter();
      if constexpr (Layer::kIsStored) {
        Math::Output::store(output.address(pixels[half], filter), values,
                            pixels[half] < 0 ? 0 : left_from(filter));
      }
#pragma unroll
      for (int word = 0; Layer::kFeeds && word < run.kIs * kSize / 4; ++word) {
        results.at(half, before * kSize / 4 + word) = Math::Output::word_of(values, word);
      }
    });
    pin(results.steps);
    return results;
  }

  int first_filter;
  const float* constants;
  Math::Sum sums[Layer::kSpan / 8][4];
  unsigned added[2][Added::words_for(kShare)] = {};
};

/// The memory that a layer touches, but for the head's input.
template <class Layer>
struct Places {
  Span<Layer>::Math::Input input;
  Span<Layer>::Math::Output output;
  Span<Layer>::Added residual;
};

struct TailArguments {
  Places<Head> head;
  Places<Shortcut> shortcut;
  Places<Middle> middle;  ///< Its input is the first channel that comes from outside.
  Places<Last> last;
};

/// The weights of the tail's products, in the order of their use.
class TailWeights {
 public:
  TailWeights(const WeightRing& ring, const Rotation<kRotates>& rotation)
      : ring_(ring), rotation_(rotation) {}

  template <int kBytes, class Sums, class Multiplications>
  void use(Sums& sums, const Multiplications& multiplications) {
    const unsigned weights =
        shared_at(kWeightsOffset) + (kResident ? offset_ : ring_.stage * kStageBytes);
    if (!kResident) ring_.await();
    pin(sums);
    rotation_.run([&] { multiplications(weights); });
    pin(sums);
    if (!kResident) WeightRing::release(ring_.empty());
    ring_.advance();
    offset_ += kBytes;
  }

 private:
  WeightRing ring_;
  const Rotation<kRotates>& rotation_;
  unsigned offset_ = kTileWeightBytes;
};

/// The pixel of the shortcut's input that gives this one of the output.
inline int shortcut_pixel(int pixel) {
  if (pixel < 0 || Shortcut::kStrideY * Shortcut::kStrideX == 1) return pixel;
  const int row = pixel / Shortcut::kOutputWidth;
  const int y = row / Shortcut::kOutputHeight * Shortcut::kHeight +
                row % Shortcut::kOutputHeight * Shortcut::kStrideY;
  return y * Shortcut::kWidth + pixel % Shortcut::kOutputWidth * Shortcut::kStrideX;
}

/// The chunks load their residuals one at a time, so those must not have to come from DRAM.
inline void prefetch_residual(const Span<Middle>::Added& residual, const int (&pixels)[2]) {
  constexpr int kLine = 128 / Middle::kResidualBytes;
#pragma unroll
  for (int at = 0; at < 2 * divide_up(Middle::kFilters, 4 * kLine); ++at) {
    const int filter = (at / 2 * 4 + quarter()) * kLine;
    if (pixels[at % 2] < 0 || filter >= Middle::kFilters) continue;
    asm volatile("prefetch.global.L2 [%0];" ::"l"(residual.address(pixels[at % 2], filter)));
  }
}

inline void consume(const TailArguments& places, int* alarms, int warp, int backwards) {
  constexpr bool kPrefetches =
      Span<Middle>::Math::kHasResidual && !kHasShortcut && kMiddleChunks > 1;
  const int consumer = warp / (4 * kConsumerWarpgroups) % kConsumers;
  const int group = warp / 4 % kConsumerWarpgroups;
  const int row = warp % 4 * 16 + threadIdx.x % 32 / 4;
  const int turns = turn_count();
  const Rotation<kRotates> rotation(group);
  barrier_wait(barrier_at(kBiasBarrier), 0);
  await_inputs();
  release_dependents();
#pragma unroll 1
  for (int turn = consumer; turn < turns; turn += kConsumers) {
    const unsigned block = first_block(turn, backwards) + group;
    const int pixels[2] = {pixel_of(block, row), pixel_of(block, row + 8)};
    Watch watches[2];
    Operands<kOutsideBytes> outside;
    Operands<kHasShortcut ? Shortcut::kDepthBytes : 0> skipped;
    Span<Head> head(0);
    head.fetch(places.head.residual, pixels);
    outside.load(places.middle.input, pixels, kOutsideChannels);
    skipped.load(places.shortcut.input, {shortcut_pixel(pixels[0]), shortcut_pixel(pixels[1])},
                 Shortcut::kChannels);
    if constexpr (kPrefetches) prefetch_residual(places.middle.residual, pixels);
    head.start();
    MainLoop loop(turn);
    auto& head_sums = reinterpret_cast<Sums&>(head.sums);
    loop.run(head_sums, turn, consumer, group);
    loop.finish(head_sums);
    const auto inside = head.finish(places.head.output, pixels, watches);
    pin(outside.steps);
    pin(skipped.steps);

    TailWeights weights(loop.weights, rotation);
    Span<Last> last(0);
    if constexpr (kHasLast) last.start();
#pragma unroll 1
    for (int chunk = 0; chunk < kMiddleChunks; ++chunk) {
      Span<Middle> middle(chunk);
      if constexpr (kHasShortcut) {
        Span<Shortcut> shortcut(chunk);
        shortcut.start();
        weights.use<Shortcut::kPartBytes>(shortcut.sums,
                                          [&](unsigned at) { shortcut.multiply(skipped, at); });
        auto results = shortcut.finish(places.shortcut.output, pixels, watches);
#pragma unroll
        for (int word = 0; word < 4 * results.kSteps; ++word) {
          middle.added[word % 2][word / 2] = results.at(word % 2, word / 2);
        }
      } else {
        middle.fetch(places.middle.residual, pixels);
      }
      middle.start();
      weights.use<Middle::kPartBytes>(middle.sums, [&](unsigned at) {
        middle.multiply(inside, at);
        middle.multiply(outside, at + inside.kSteps * 32 * Middle::kSpan);
      });
      const auto results = middle.finish(places.middle.output, pixels, watches);
      if constexpr (kHasLast) {
        weights.use<Last::kPartBytes>(last.sums, [&](unsigned at) { last.multiply(results, at); });
      }
    }
    if constexpr (kHasLast) {
      last.fetch(places.last.residual, pixels);
      last.finish(places.last.output, pixels, watches);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (watches[half].is_alarmed() && pixels[half] >= 0) alarms[pixels[half] / kImagePixels] = 1;
    }
  }
}

/// Resident weights of the tail come with the constants, which the consumers wait for anyway.
inline void produce_all_weights(const char* packed) {
  constexpr int kChunkWeightBytes = Shortcut::kPartBytes + Middle::kPartBytes + Last::kPartBytes;
  constexpr int kTailBytes = kResident ? kMiddleChunks * kChunkWeightBytes : 0;
  const char* tail = packed + kBiasBytes + kTileWeightBytes;
  barrier_expect(barrier_at(kBiasBarrier), kBiasBytes + kTailBytes);
  load_bytes(shared_at(kBiasOffset), packed, kBiasBytes, barrier_at(kBiasBarrier));
  if constexpr (kResident) {
    load_bytes(shared_at(kWeightsOffset + kTileWeightBytes), tail, kTailBytes,
               barrier_at(kBiasBarrier));
  }
  produce_weights(packed + kBiasBytes, [&](WeightRing& ring) {
    const char* from = tail;
    const auto load = [&](int bytes) {
      load_bytes(part_address(ring.stage, false), from, bytes, ring.acquire(bytes, true));
      from += bytes;
      ring.advance();
    };
#pragma unroll 1
    for (int chunk = 0; !kResident && chunk < kMiddleChunks; ++chunk) {
      if (kHasShortcut) load(Shortcut::kPartBytes);
      load(Middle::kPartBytes);
      if (kHasLast) load(Last::kPartBytes);
    }
  });
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    chain_tail(const __grid_constant__ TensorMap input,
               const __grid_constant__ TailArguments places, const char* packed, int backwards,
               int* alarms) {
  take_roles([&] { produce_input(input, backwards); }, [&] { produce_all_weights(packed); },
             [&](int warp) { consume(places, alarms, warp, backwards); });
}

}  // namespace besra::cuda
