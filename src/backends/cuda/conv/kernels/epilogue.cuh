#pragma once

// What the specialised kernels share: access to the operands, and the epilogue. The layer's
// constants (kBatch, kInputStride and so on) come before this file, from Specialization.

#include "backends/cuda/conv/kernels/layer.cuh"

namespace besra::cuda {

using Own = Arithmetic<OwnLayer, kTileFilters>;
using Input = Own::Input;
using Output = Own::Output;
using Residual = Own::Residual;

constexpr int kTaps = kWindowHeight * kWindowWidth;
constexpr int kOutputPixels = kBatch * kOutputHeight * kOutputWidth;
constexpr bool kHasResidual = Own::kHasResidual;
constexpr int kFilterConstants = Own::kRows;

/// The end of a convolution, for the filters of one group. A pixel below 0 stands for none.
struct Epilogue {
  /// Fetches the residual of a run ahead of finish().
  template <int kRun>
  void fetch(unsigned* words, int pixel, int filter) const {
    if constexpr (kHasResidual) {
      if (pixel < 0 || filter >= kFilters) return;
      Residual::load<kRun>(words, residual.address(pixel, group * kFilters + filter),
                           kFilters - filter);
    }
  }

  /// Activates and stores a run of sums that include the bias: see Arithmetic::finish().
  template <int kRun>
  void finish(float (&sums)[kRun], const unsigned* words, int pixel, int filter, const float* bias,
              Watch& watch, int watched = 1) const {
    Own::finish(sums, words, bias, watch, watched);
    Output::store(output.address(pixel, group * kFilters + filter), sums,
                  pixel < 0 ? 0 : kFilters - filter);
  }

  /// Watch i saw pixel_of(i). Call it after all of a tile's stores, so that no branch delays them.
  template <int kCount, class PixelOf>
  void raise_alarms(const Watch (&watches)[kCount], const PixelOf& pixel_of) const {
    if constexpr (Own::kWatches) {
      Watch all = watches[0];
#pragma unroll
      for (int index = 1; index < kCount; ++index) all.see(watches[index]);
      if (!all.is_alarmed()) return;
#pragma unroll
      for (int index = 0; index < kCount; ++index) {
        const int pixel = pixel_of(index);
        if (pixel >= 0 && watches[index].is_alarmed()) alarms[pixel / kImagePixels] = 1;
      }
    }
  }

  Output output;
  Residual residual;
  int* alarms;
  int group;
};

}  // namespace besra::cuda
