// A convolution that is easy to trust, for any layer and compiled only once, and what the tuner
// needs to hold other kernels against it.

#include "backends/cuda/conv/kernels/activation.cuh"
#include "backends/cuda/conv/kernels/plain_image.cuh"

namespace besra::cuda {

/// What a layer norm takes off a pixel's channels, and then multiplies them by.
struct PlainNorm {
  PlainNorm(const PlainConv& conv, int pixel) {
    if (!conv.normalizes) return;
    for (int channel = 0; channel < conv.channels; ++channel) {
      mean += read(conv.input, pixel, channel);
    }
    mean /= conv.channels;
    float squares = 0;
    for (int channel = 0; channel < conv.channels; ++channel) {
      const float deviation = read(conv.input, pixel, channel) - mean;
      squares += deviation * deviation;
    }
    factor = rsqrtf(squares / conv.channels + conv.epsilon);
  }

  float mean = 0, factor = 1;
};

inline float convolve(const PlainConv& conv, int pixel, int filter) {
  const long long all_filters = conv.groups * conv.filters;
  const int top = pixel / conv.x.output % conv.y.output * conv.y.stride - conv.y.pad;
  const int left = pixel % conv.x.output * conv.x.stride - conv.x.pad;
  const long long image = pixel / conv.x.output / conv.y.output;
  const int first_channel = filter / conv.filters * conv.channels;
  const int taps = conv.y.taps * conv.x.taps;
  const float* weights = reinterpret_cast<const float*>(conv.weights) + filter;

  const float* constant = weights + all_filters * taps * conv.channels;
  float sum = *constant;
  // Rows of factors follow. Those of the sums are in the weights already.
  if (conv.scales_sums) constant += all_filters;
  const auto factor_for = [&](const PlainImage& image) {
    return image.bytes == 1 ? *(constant += all_filters) : 1;
  };
  const PlainNorm norm(conv, pixel);
  for (int tap = 0; tap < taps; ++tap, weights += all_filters * conv.channels) {
    const int y = top + tap / conv.x.taps * conv.y.dilation;
    const int x = left + tap % conv.x.taps * conv.x.dilation;
    if (y < 0 || y >= conv.y.input || x < 0 || x >= conv.x.input) continue;
    const long long from = (image * conv.y.input + y) * conv.x.input + x;
    for (int channel = 0; channel < conv.channels; ++channel) {
      sum += (read(conv.input, from, first_channel + channel) - norm.mean) * norm.factor *
             weights[all_filters * channel];
    }
  }
  const int small = pixel / conv.map_width / conv.residual_upsampling_y *
                        (conv.map_width / conv.residual_upsampling_x) +
                    pixel % conv.map_width / conv.residual_upsampling_x;
  const bool has_residual = conv.residual_before || conv.residual_after;
  const float added = has_residual ? factor_for(conv.residual) *
                                         (read(conv.residual, small, filter) - conv.residual_zero)
                                   : 0;
  const bool overflowed =
      (conv.input.bytes == 2 && !isfinite(sum)) || (conv.residual.bytes == 2 && !isfinite(added));
  if (overflowed) reinterpret_cast<int*>(conv.alarms)[pixel / conv.image_pixels] = 1;
  if (conv.residual_before) sum += added;
  sum = apply_activation(static_cast<Activation>(conv.activation), sum, conv.alpha, conv.beta);
  return factor_for(conv.output) * (conv.residual_after ? sum + added : sum) + conv.output_zero;
}

extern "C" __global__ void conv_plain(PlainConv conv) {
  await_inputs();
  release_dependents();
  if (own_element() >= conv.elements) return;
  const int pixel = own_element() / (conv.groups * conv.filters);
  const int filter = own_element() % (conv.groups * conv.filters);
  write(conv.output, pixel, filter, convolve(conv, pixel, filter));
}

/// Gives each of the image's channels a value between -1 and 1, or any INT8 one.
extern "C" __global__ void conv_randomize(PlainImage image, int channels, long long elements,
                                          unsigned seed) {
  if (own_element() >= elements) return;
  unsigned bits = (own_element() + seed) * 0x9e3779b1U;
  bits = (bits ^ bits >> 15) * 0x85ebca6bU;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
  write(image, own_element() / channels, own_element() % channels,
        ((bits >> 8) * 0x1p-23F - 1) * (image.bytes == 1 ? 128 : 1));
}

/// Sets `differs` if the output holds a NaN, or if one of every `period` pixels is further from the
/// plain result than `tolerance` (1 + |that|), rounding to INT8 apart.
extern "C" __global__ void conv_verify(PlainConv conv, int period, float tolerance, int* differs) {
  if (own_element() >= conv.elements) return;
  const int pixel = own_element() / (conv.groups * conv.filters);
  const int filter = own_element() % (conv.groups * conv.filters);
  const float found = read(conv.output, pixel, filter);
  const float wanted = pixel % period == 0 ? convolve(conv, pixel, filter) : found;
  const float rounding = conv.output.bytes == 1 ? 0.55F : 0;
  const float error = fabsf(found - saturate(conv.output, wanted));
  if (!(error <= rounding + tolerance * (1 + fabsf(wanted)))) *differs = 1;
}

}  // namespace besra::cuda
