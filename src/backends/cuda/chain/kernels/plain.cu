// What the tuner needs to hold a chain against its layers, besides the plain convolution.

#include "backends/cuda/conv/kernels/plain_image.cuh"

namespace besra::cuda {

extern "C" __global__ void chain_interleave(const float* planes, PlainImage to, int channels,
                                            int pixels, long long elements) {
  const unsigned own = own_element();
  if (own >= elements) return;
  write(to, 1LL * own / pixels / channels * pixels + own % pixels, own / pixels % channels,
        planes[own]);
}

extern "C" __global__ void chain_pool(PlainImage from, PlainImage to, PlainAxis y, PlainAxis x,
                                      int channels, long long elements) {
  if (own_element() >= elements) return;
  const int pixel = own_element() / channels;
  const int channel = own_element() % channels;
  const long long image = pixel / x.output / y.output;
  float largest = __uint_as_float(0xff800000);  // Minus infinity.
  for (int tap = 0; tap < y.taps * x.taps; ++tap) {
    const int row = pixel / x.output % y.output * y.stride - y.pad + tap / x.taps * y.dilation;
    const int column = pixel % x.output * x.stride - x.pad + tap % x.taps * x.dilation;
    if (row < 0 || row >= y.input || column < 0 || column >= x.input) continue;
    largest = fmaxf(largest, read(from, (image * y.input + row) * x.input + column, channel));
  }
  write(to, pixel, channel, largest);
}

/// Adds the image's mean square to `total`.
extern "C" __global__ void chain_measure(PlainImage image, int channels, long long elements,
                                         float* total) {
  const unsigned own = own_element();
  const float value = own < elements ? read(image, own / channels, own % channels) : 0;
  float sum = value * value / elements;
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
  if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

/// Rounding errors of earlier layers grow with the whole map, not with each element.
extern "C" __global__ void chain_compare(PlainImage found, PlainImage wanted, int channels,
                                         long long elements, const float* mean_square,
                                         float tolerance, int* differs) {
  const unsigned own = own_element();
  if (own >= elements) return;
  const float error = fabsf(read(found, own / channels, own % channels) -
                            read(wanted, own / channels, own % channels));
  if (!(error <= (found.bytes == 1 ? 1 : 0) + tolerance * sqrtf(*mean_square))) *differs = 1;
}

}  // namespace besra::cuda
