#pragma once

// One layer of a stem, for fragments of 16 pixels by all its filters. Lane l has the pixels l / 4
// and l / 4 + 8, and of each pixel the runs of channels that fragments.cuh describes. The words
// that it would store are also the A operand of a 1x1 layer, whose weights are packed to match.

#include "backends/cuda/conv/kernels/hopper.cuh"
#include "backends/cuda/conv/kernels/layer.cuh"

namespace besra::cuda {

/// Calls visit(the run's words, its first word) for a lane's `kWords` words of a pixel.
template <int kWords, class Visit>
void for_each_word_run(const Visit& visit) {
#pragma unroll
  for (int first = 0; first + 4 <= kWords; first += 4) visit(Constant<4>{}, first);
  if constexpr (kWords % 4 >= 2) visit(Constant<2>{}, kWords / 4 * 4);
  if constexpr (kWords % 2 == 1) visit(Constant<1>{}, kWords - 1);
}

/// Where this lane's run lies in a pixel, in bytes.
inline int run_offset(int words, int first) { return 16 * first + threadIdx.x % 4 * 4 * words; }

template <class Layer>
struct StemLayer {
  static constexpr int kFragments = Layer::kFragments;
  static constexpr int kSteps = Layer::kSteps;
  static constexpr int kInWord = 4 / Layer::kOutputBytes;
  static constexpr int kValues = 2 * kFragments;  ///< That a lane has of a pixel.
  static constexpr int kWords = kValues / kInWord;
  using Math = Arithmetic<Layer, 8 * kFragments>;
  using Sum = Math::Sum;
  using Sums = Sum[kFragments][4];

  /// Call it before multiply(). Few weights stay in registers.
  void hold_weights() {
    if constexpr (Layer::kHoldsWeights) {
#pragma unroll
      for (int index = 0; index < kSteps * kPairs; ++index) load_weights(held[index], index);
    }
  }

  /// load(a, fragment, step) gives the A operands.
  template <int kCount, class Load>
  void multiply(Sums (&sums)[kCount], const Load& load) const {
#pragma unroll
    for (Sums& own : sums) start(own);
    if constexpr (Layer::kUsesWgmma) {
      multiply_in_warpgroup(sums, load);
    } else {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        unsigned a[kCount][4];
#pragma unroll
        for (int index = 0; index < kCount; ++index) load(a[index], index, step);
#pragma unroll
        for (int pair = 0; pair < kPairs; ++pair) {
          unsigned loaded[4];
          if constexpr (!Layer::kHoldsWeights) load_weights(loaded, step * kPairs + pair);
          const unsigned* b = Layer::kHoldsWeights ? held[step * kPairs + pair] : loaded;
#pragma unroll
          for (int index = 0; index < kCount; ++index) {
            multiply_tiles(sums[index][2 * pair], a[index], {b[0], b[1]});
            multiply_tiles(sums[index][2 * pair + 1], a[index], {b[2], b[3]});
          }
        }
      }
    }
  }

  /// The results of both pixels, before they are rounded.
  static void finish(float (&values)[2][kValues], const Sums& sums, Watch& watch) {
    for_each_word_run<kWords>([&](auto run, int first) {
      constexpr int kRun = run.kIs * kInWord;
      const float* bias = bias_of(run.kIs, first);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Sum gathered[kRun];
#pragma unroll
        for (int index = 0; index < kRun; ++index) {
          gathered[index] = sums[(first * kInWord + index) / 2][2 * half + index % 2];
        }
        float results[kRun];
        Math::scale(results, gathered, bias);
        Math::finish(results, nullptr, bias, watch, first == 0 ? 1 : 0);
#pragma unroll
        for (int index = 0; index < kRun; ++index) {
          values[half][first * kInWord + index] = results[index];
        }
      }
    });
  }

  static void round(unsigned (&words)[kWords], const float (&values)[kValues]) {
#pragma unroll
    for (int word = 0; word < kWords; ++word) words[word] = Math::Output::word_of(values, word);
  }

  static void store(bool is_wanted, char* output, int pixel, const unsigned (&words)[kWords]) {
    constexpr int kBytes = Layer::kFilters * Layer::kOutputBytes;
    char* to = output + 1LL * pixel * (Layer::kOutputStride * Layer::kOutputBytes);
    for_each_word_run<kWords>([&](auto run, int first) {
      constexpr int kPiece = smaller(run.kIs, Layer::kStoreWords);
#pragma unroll
      for (int done = 0; done < run.kIs; done += kPiece) {
        unsigned piece[kPiece];
#pragma unroll
        for (int word = 0; word < kPiece; ++word) piece[word] = words[first + done + word];
        const int offset = run_offset(run.kIs, first) + 4 * done;
        store_if(is_wanted && (16 * (first + run.kIs) <= kBytes || offset < kBytes), to + offset,
                 piece);
      }
    });
  }

  static constexpr int kPairs = kFragments / 2;

  static const float* bias_of(int words, int first) {
    return reinterpret_cast<const float*>(dynamic_shared() + Layer::kConstantsOffset) +
           kInWord * (4 * first + threadIdx.x % 4 * words);
  }

  static void start(Sums& sums) {
    for_each_word_run<kWords>([&](auto run, int first) {
      constexpr int kRun = run.kIs * kInWord;
      const typename Math::template Constants<kRun, 0, !Math::kAddsBiasLast> bias(
          bias_of(run.kIs, first));
#pragma unroll
      for (int index = 0; index < 2 * kRun; ++index) {
        sums[first * kInWord / 2 + index / 4][index % 4] =
            Math::kAddsBiasLast ? 0 : bias[index / 4 * 2 + index % 2];
      }
    });
  }

  // The weights are wgmma's core matrices of 8 filters by 16 bytes, two for each step and fragment.
  static void load_weights(unsigned (&b)[4], int pair) {
    load_fragment(b, dynamic_shared() + Layer::kWeightsOffset + 512 * pair + threadIdx.x % 32 * 16);
  }

  /// Loads the operands of the next few steps while those before are being multiplied.
  template <int kCount, class Load>
  static void multiply_in_warpgroup(Sums (&sums)[kCount], const Load& load) {
    constexpr int kGroup = kCount == 1 ? 3 : 2;
    constexpr unsigned kMatrixBytes = 128;
    const unsigned weights =
        (shared_address(dynamic_shared()) + Layer::kWeightsOffset) / 16 % 0x4000 | kMatrixBytes / 16
                                                                                       << 16;
    const auto pin_sums = [&] {
#pragma unroll
      for (int index = 0; index < kCount * kFragments * 4; ++index) {
        pin(sums[index / 4 / kFragments][index / 4 % kFragments][index % 4]);
      }
    };
    pin_sums();
#pragma unroll
    for (int first = 0; first < kSteps; first += kGroup) {
      unsigned a[kGroup * kCount][4];
#pragma unroll
      for (int index = 0; index < kGroup * kCount; ++index) {
        if (first + index / kCount >= kSteps) continue;
        load(a[index], index % kCount, first + index / kCount);
#pragma unroll
        for (unsigned& word : a[index]) asm volatile("" : "+r"(word));
      }
      begin_multiplications();
#pragma unroll
      for (int index = 0; index < kGroup * kCount; ++index) {
        const int step = first + index / kCount;
        if (step >= kSteps) continue;
        multiply_fragments(sums[index % kCount], a[index], weights + step * kFragments * 16,
                           2 * kMatrixBytes / 16);
      }
      commit_multiplications();
      if (first + kGroup < kSteps) await_multiplications<1>();
    }
    await_multiplications<0>();
    pin_sums();
  }

  unsigned held[Layer::kHoldsWeights ? kSteps * kPairs : 1][4];
};

}  // namespace besra::cuda
