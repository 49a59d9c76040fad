#pragma once

// One element at a time, of any type.

#include "backends/cuda/conv/kernels/plain.cuh"
#include "backends/cuda/kernels/ptx.cuh"

namespace besra::cuda {

inline long long index_of(const PlainImage& image, long long pixel, int channel) {
  if (image.image_stride == 0) return pixel * image.pixel_stride + channel;
  const long long row = pixel / image.width;
  const long long row_stride =
      image.row_stride != 0 ? image.row_stride : image.width * image.pixel_stride;
  const long long in_pixel = image.band_stride == 0
                                 ? channel
                                 : channel / image.band * image.band_stride + channel % image.band;
  return row / image.height * image.image_stride + row % image.height * row_stride +
         pixel % image.width * image.pixel_stride + in_pixel;
}

inline float read(const PlainImage& image, long long pixel, int channel) {
  const long long index = index_of(image, pixel, channel);
  if (image.bytes == 1) return reinterpret_cast<signed char*>(image.address)[index];
  if (image.bytes == 4) return reinterpret_cast<float*>(image.address)[index];
  return half_bits_to_float(reinterpret_cast<unsigned short*>(image.address)[index]);
}

inline float saturate(const PlainImage& image, float value) {
  return image.bytes == 1 ? fminf(fmaxf(value, -128), 127) : value;
}

inline void write(const PlainImage& image, long long pixel, int channel, float value) {
  const long long index = index_of(image, pixel, channel);
  if (image.bytes == 1) {
    reinterpret_cast<signed char*>(image.address)[index] = rintf(saturate(image, value));
  } else if (image.bytes == 2) {
    reinterpret_cast<unsigned short*>(image.address)[index] = float_to_half_bits(value);
  } else {
    reinterpret_cast<float*>(image.address)[index] = value;
  }
}

inline unsigned own_element() { return blockIdx.x * blockDim.x + threadIdx.x; }

}  // namespace besra::cuda
