#pragma once

// The arguments of the kernels in plain.cu, which the host shares.

namespace besra::cuda {

struct PlainImage {
  unsigned long long address;
  long long pixel_stride;
  int bytes;          ///< Of an element.
  int height, width;  ///< These and the rest are for a part of a larger tensor: see ConvOperand.
  long long image_stride, band_stride, band, row_stride;
};

struct PlainAxis {
  int input, output, taps, stride, dilation, pad;
};

struct PlainConv {
  PlainImage input, output, residual;
  unsigned long long
      weights;  ///< FP32 [taps, channels, groups * filters], then the filters' constants.
  unsigned long long alarms;
  int image_pixels;
  long long elements;  ///< Of the output.
  PlainAxis y, x;
  int groups, channels, filters;  ///< The last two of each group.
  int scales_sums;
  int normalizes;
  float epsilon;
  int activation;
  float alpha, beta;
  int residual_before, residual_after;
  int map_width, residual_upsampling_y, residual_upsampling_x;
  int residual_zero, output_zero;
};

}  // namespace besra::cuda
