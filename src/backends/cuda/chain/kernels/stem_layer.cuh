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

/// multiply_tiles() from zeros, which the compiler would otherwise copy into registers.
template <class Sum>
void start_tiles(Sum (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
#pragma unroll
  for (Sum& sum : d) sum = 0;
  multiply_tiles(d, a, b);
}

#if __CUDA_ARCH__ >= 800
inline void start_tiles(float (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{0f00000000,0f00000000,0f00000000,0f00000000};"
      : "=f"(d[0]), "=f"(d[1]), "=f"(d[2]), "=f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#endif

template <class Layer>
struct WithoutActivation : Layer {
  static constexpr int kActivation = static_cast<int>(Activation::kIdentity);
};

template <class Layer>
struct StemLayer {
  static constexpr int kFragments = Layer::kFragments;
  static constexpr int kSteps = Layer::kSteps;
  static constexpr int kInWord = 4 / Layer::kOutputBytes;
  static constexpr int kValues = 2 * kFragments;  ///< That a lane has of a pixel.
  static constexpr int kWords = kValues / kInWord;
  /// SiLU is h + h tanh h, where h is half its argument. The host has halved the bias and the
  /// factor, so one instruction gives h, and the sums need no first value.
  static constexpr bool kIsSilu = Layer::kActivation == static_cast<int>(Activation::kSilu);
  using Math =
      Arithmetic<typename Either<kIsSilu, WithoutActivation<Layer>, Layer>::Type, 8 * kFragments>;
  static constexpr bool kAddsBiasLast = Math::kAddsBiasLast || kIsSilu;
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
    if constexpr (!kAddsBiasLast) {
#pragma unroll
      for (Sums& own : sums) start_at_bias(own);
    }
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
            if (kAddsBiasLast && step == 0) {
              start_tiles(sums[index][2 * pair], a[index], {b[0], b[1]});
              start_tiles(sums[index][2 * pair + 1], a[index], {b[2], b[3]});
            } else {
              multiply_tiles(sums[index][2 * pair], a[index], {b[0], b[1]});
              multiply_tiles(sums[index][2 * pair + 1], a[index], {b[2], b[3]});
            }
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
        if constexpr (kIsSilu) {
          const typename Math::template Constants<kRun, 0, !Math::kAddsBiasLast> offsets(bias);
#pragma unroll
          for (int index = 0; index < kRun; ++index) {
            const float h =
                Math::kAddsBiasLast ? results[index] : 0.5F * results[index] + offsets[index];
            results[index] = h + h * approximate_tanh(h);
          }
        }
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

  static void start_at_bias(Sums& sums) {
    for_each_word_run<kWords>([&](auto run, int first) {
      constexpr int kRun = run.kIs * kInWord;
      const typename Math::template Constants<kRun, 0, true> bias(bias_of(run.kIs, first));
#pragma unroll
      for (int index = 0; index < 2 * kRun; ++index) {
        sums[first * kInWord / 2 + index / 4][index % 4] = bias[index / 4 * 2 + index % 2];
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
    if constexpr (!kAddsBiasLast) pin_sums();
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
        const unsigned b = weights + step * kFragments * 16;
        if (kAddsBiasLast && step == 0) {
          start_fragments(sums[index % kCount], a[index], b, 2 * kMatrixBytes / 16);
        } else {
          add_to_fragments(sums[index % kCount], a[index], b, 2 * kMatrixBytes / 16);
        }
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
