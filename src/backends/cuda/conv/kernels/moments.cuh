#pragma once

// A layer norm inside the product that follows it. The filters are centred on the host, which
// leaves a factor of 1 / sigma for each pixel. Each warp measures its own pixels in the slabs of
// input that the tensor cores are reading anyway.

#include "backends/cuda/conv/kernels/epilogue.cuh"

namespace besra::cuda {

/// One lane's share of the sums over a row of FP16 channels, which four neighbouring lanes divide.
class RowMoments {
 public:
  /// Adds the row's kBytes in shared memory. A swizzle only reorders them, which a sum ignores.
  template <int kBytes>
  void add(unsigned row) {
#pragma unroll
    for (int first = 0; first < kBytes; first += 64) {
      // Neighbouring rows of 128 bytes take their halves in turn, which avoids bank conflicts.
      const unsigned offset = (first + threadIdx.x % 8 * 16) % kBytes;
      unsigned words[4];
      asm volatile("ld.shared.v4.b32 {%0,%1,%2,%3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(row + offset));
#pragma unroll
      for (int index = 0; index < 8; ++index) {
        const float x = Input::element(words, index);
        sum_ += x;
        squares_ = fmaf(x, x, squares_);
      }
    }
  }

  /// The whole warp must call it.
  float norm_factor() const {
    const float mean = mean_of(sum_);
    const float variance = mean_of(squares_) - mean * mean;
    // Where the variance is lost in that difference, the channels are equal to within two of
    // FP16's steps. Such a row normalises to zeros, not to magnified rounding errors.
    return variance <= 0x1p-18F * mean * mean ? 0 : rsqrtf(variance + __int_as_float(kEpsilonBits));
  }

 private:
  static float mean_of(float share) {
    share += __shfl_xor_sync(~0U, share, 1);
    return (share + __shfl_xor_sync(~0U, share, 2)) * (1.0F / kChannels);
  }

  float sum_ = 0, squares_ = 0;
};

}  // namespace besra::cuda
