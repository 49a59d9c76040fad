// Two pointwise layers in one kernel on Hopper, so that the wide map between them stays in
// registers. Each warpgroup takes 64 pixels at a time, and holds their input and their sums. For
// each chunk of 64 hidden channels, it multiplies, activates, and multiplies again. The warpgroups
// take turns, so one's activations overlap another's products. A producer warp streams the
// chunks' weights through a ring, unless they all fit.
//
// The layer's constants (kFilters, kActivation and so on) are those of the second layer.

#include "backends/cuda/conv/kernels/fragments.cuh"
#include "backends/cuda/conv/kernels/rotation.cuh"
#include "backends/cuda/conv/kernels/stages.cuh"

namespace besra::cuda {

constexpr int kChunk = 64;
constexpr int kChunks = kChannels / kChunk;
constexpr int kFirstBytes = 2 * kDepth * kChunk;
constexpr int kStageBytes = kFirstBytes + 2 * kChunk * kTileFilters;
constexpr bool kResident = kStages == kChunks;
constexpr bool kLoadsEarly = kDepth + kTileFilters <= 320;
constexpr unsigned kWeightRows = describe_rows(256, 32);

using Row = FragmentRow<kTileFilters / 8>;
using WeightRing = Ring<kStages, 0, false>;
using ConstantRing = Ring<1, WeightRing::kEnd, false>;
using Source = Image<2, kDepthStride, 8, kDepth>;

constexpr int kBlocks = divide_up(kOutputPixels, 64);

inline int turn_count() { return divide_up(kBlocks - blockIdx.x, kConsumerWarpgroups * gridDim.x); }

/// This lane's two pixels in a turn; below 0 for none.
inline void find_pixels(int (&pixels)[2], int warp, int turn, bool backwards) {
  const int block = (turn * kConsumerWarpgroups + warp / 4) * gridDim.x + blockIdx.x;
  const int first = 64 * (backwards ? kBlocks - 1 - block : block) + warp % 4 * 16;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int pixel = first + threadIdx.x % 32 / 4 + 8 * half;
    pixels[half] = block < kBlocks && pixel < kOutputPixels ? pixel : -1;
  }
}

/// The first layer's A operands. A lane loads 16 bytes of every 64, and the weights' channels are
/// packed in the order that this gives.
struct Operands {
  void load(Source source, const int (&pixels)[2]) {
#pragma unroll
    for (int index = 0; index < kDepth / 16; ++index) {
      const int half = index % 2;
      unsigned words[4] = {};
      if (pixels[half] >= 0) {
        Source::load<8>(words, source.address(pixels[half], index / 2 * 32 + threadIdx.x % 4 * 8),
                        8);
      }
#pragma unroll
      for (int word = 0; word < 4; ++word) at(half, index / 2 * 4 + word) = words[word];
    }
  }

  void normalize() {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float mean = mean_of(half, [](float x) { return x; });
      const float variance = mean_of(half, [&](float x) { return (x - mean) * (x - mean); });
      const float factor = rsqrtf(variance + __int_as_float(kFirstEpsilonBits));
#pragma unroll
      for (int word = 0; word < kDepth / 8; ++word) {
        unsigned& pair = at(half, word);
        pair = pack_halves((Source::element(&pair, 0) - mean) * factor,
                           (Source::element(&pair, 1) - mean) * factor);
      }
    }
  }

  template <class Term>
  float mean_of(int half, const Term& term) {
    float sum = 0;
#pragma unroll
    for (int index = 0; index < kDepth / 4; ++index) {
      sum += term(Source::element(&at(half, index / 2), index % 2));
    }
    sum += __shfl_xor_sync(~0U, sum, 1);
    return (sum + __shfl_xor_sync(~0U, sum, 2)) * (1.0F / kDepth);
  }

  unsigned& at(int half, int word) { return steps[word / 2][word % 2 * 2 + half]; }

  unsigned steps[kDepth / 16][4];
};

/// One chunk of the hidden channels.
struct Hidden {
  void start(int chunk) {
    const auto* bias =
        reinterpret_cast<const Words<2>*>(dynamic_shared() + kBiasOffset + kBiasBytes);
#pragma unroll
    for (int fragment = 0; fragment < kChunk / 8; ++fragment) {
      const Words<2> both = bias[chunk * kChunk / 2 + 4 * fragment + threadIdx.x % 4];
#pragma unroll
      for (int at = 0; at < 4; ++at) sums[fragment][at] = __uint_as_float(both.at[at % 2]);
    }
    pin(sums);
  }

  void multiply_first(const Operands& input, unsigned stage) {
    const unsigned b = describe_start(shared_at(stage * kStageBytes));
#pragma unroll
    for (int step = 0; step < kDepth / 16; ++step) {
      multiply_first_block(sums, input.steps[step], b + step * 2 * kChunk, kWeightRows);
    }
  }

  /// Two fragments of sums lie in a warp just as one A operand does.
  void activate_sums() {
    pin(sums);
#pragma unroll
    for (int index = 0; index < kChunk / 4; ++index) {
      const float* pair = sums[index / 2] + index % 2 * 2;
      steps[index / 4][index % 4] =
          pack_halves(activate<OwnLayer, kFirstActivation, true>(pair[0]),
                      activate<OwnLayer, kFirstActivation, true>(pair[1]));
    }
    pin(steps);
  }

  void multiply_second(Row::Sums& results, unsigned stage) const {
    const unsigned b = describe_start(shared_at(stage * kStageBytes + kFirstBytes));
#pragma unroll
    for (int step = 0; step < kChunk / 16; ++step) {
      multiply_second_block(results, steps[step], b + step * 2 * kTileFilters, kWeightRows);
    }
  }

  float sums[kChunk / 8][4];
  unsigned steps[kChunk / 16][4];
};

inline void consume(Source source, const Epilogue& epilogue, int warp, bool backwards) {
  const auto* constants = reinterpret_cast<const float*>(dynamic_shared() + kBiasOffset);
  const int turns = turn_count();
  const Rotation<true> rotation(warp / 4);
  WeightRing ring(0);
  // Returns the stage that it leaves.
  const auto advance = [&] {
    const WeightRing used = ring;
    ring.advance();
    if (kResident) ring.parity = 0;
    return used;
  };
  int next[2];
  find_pixels(next, warp, 0, backwards);
  ConstantRing(0).await();
  await_inputs();
  release_dependents();
  Operands input;
  input.load(source, next);
#pragma unroll 1
  for (int turn = 0; turn < turns; ++turn) {
    Row row{{next[0], next[1]}};
    Row::Sums results;
    Hidden hidden;
    if constexpr (kFirstNormalizes) input.normalize();
    pin(input.steps);
    Row::start(results, constants);
    pin(results);
    hidden.start(0);
    ring.await();
    rotation.run([&] { hidden.multiply_first(input, ring.stage); });
#pragma unroll 1
    for (int chunk = 1; chunk < kChunks; ++chunk) {
      hidden.activate_sums();
      hidden.start(chunk);
      const WeightRing used = advance();
      ring.await();
      rotation.run([&] {
        hidden.multiply_second(results, used.stage);
        hidden.multiply_first(input, ring.stage);
      });
      if (!kResident) WeightRing::release(used.empty());
    }
    // Each load starts as soon as there are registers for it.
    row.fetch(epilogue, 0);
    hidden.activate_sums();
    find_pixels(next, warp, turn + 1, backwards);
    if constexpr (kLoadsEarly) input.load(source, next);
    const WeightRing used = advance();
    rotation.run([&] { hidden.multiply_second(results, used.stage); });
    pin(results);
    if (!kResident) WeightRing::release(used.empty());
    Watch watches[2];
    row.finish(results, epilogue, 0, constants, watches);
    epilogue.raise_alarms(watches, [&](int half) { return row.pixels[half]; });
    if constexpr (!kLoadsEarly) input.load(source, next);
  }
}

inline void produce_stages(const char* packed) {
  load_bytes(shared_at(kBiasOffset), packed, kConstantBytes,
             ConstantRing(0).acquire(kConstantBytes, false));
  WeightRing ring(0);
#pragma unroll 1
  for (int item = 0; item < kChunks * (kResident ? 1 : turn_count()); ++item, ring.advance()) {
    load_bytes(shared_at(ring.stage * kStageBytes),
               packed + kConstantBytes + item % kChunks * kStageBytes, kStageBytes,
               ring.acquire(kStageBytes, !kResident));
  }
}

extern "C" __global__ void __launch_bounds__(128 * (kConsumerWarpgroups + 1), 1)
    conv_mlp(Source input, Output output, Residual residual, const char* packed, int backwards,
             int* alarms) {
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (warp < 2 && is_elected()) {
    WeightRing::initialize(warp == 1);
    ConstantRing::initialize(warp == 1);
    publish_barriers();
  }
  __syncthreads();
  if (warp >= 4 * kConsumerWarpgroups) {
    give_up_registers<kProducerRegisters>();
    if (warp == 4 * kConsumerWarpgroups && is_elected()) produce_stages(packed);
  } else {
    take_registers<kConsumerRegisters>();
    consume(input, {output, residual, alarms, 0}, warp, backwards);
  }
}

}  // namespace besra::cuda
