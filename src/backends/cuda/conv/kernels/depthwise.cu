// One filter for each channel. A thread holds the weights of a run of channels, and computes a
// small tile of pixels from a patch that it loads once.

#include "backends/cuda/conv/kernels/epilogue.cuh"

namespace besra::cuda {

constexpr int kRuns = divide_up(kChannels, kRun);
constexpr int kTilesX = divide_up(kOutputWidth, kTileWidth);
constexpr int kTilesY = divide_up(kOutputHeight, kTileHeight);
constexpr int kPatchRows = (kTileHeight - 1) * kStrideY + (kWindowHeight - 1) * kDilationY + 1;
constexpr int kPatchColumns = (kTileWidth - 1) * kStrideX + (kWindowWidth - 1) * kDilationX + 1;

/// The tap at this distance from a window's start, or -1.
constexpr int tap_at(int distance, int dilation, int taps) {
  return distance >= 0 && distance % dilation == 0 && distance / dilation < taps
             ? distance / dilation
             : -1;
}

extern "C" __global__ void __launch_bounds__(kThreads, kLeastBlocks)
    conv_depthwise(Input input, Output output, Residual residual, const char* packed, int backwards,
                   int* alarms) {
  const unsigned item =
      (backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x) * kThreads + threadIdx.x;
  const int channel = item % kRuns * kRun;
  const int x = item / kRuns % kTilesX * kTileWidth;
  const int y = item / (kRuns * kTilesX) % kTilesY * kTileHeight;
  const int image = item / (kRuns * kTilesX * kTilesY);

  // The bias comes after the taps, as one more of them, and any scales after that.
  using Weights = Image<4, kRuns * kRun, 4, kRun>;
  unsigned weights[kTaps + 1][kRun];
#pragma unroll
  for (int tap = 0; tap <= kTaps; ++tap) {
    Weights::load<kRun>(weights[tap], packed + 4 * (tap * kRuns * kRun + channel), kRun);
  }
  float sums[kTileHeight * kTileWidth][kRun];
#pragma unroll
  for (int index = 0; index < kTileHeight * kTileWidth * kRun; ++index) {
    sums[index / kRun][index % kRun] = Weights::element(weights[kTaps], index % kRun);
  }
  await_inputs();
  release_dependents();
  if (image >= kBatch) return;

  const Epilogue epilogue{output, residual, alarms, 0};
  int pixels[kTileHeight * kTileWidth];
  unsigned added[kTileHeight * kTileWidth][Residual::words_for(kRun)] = {};
#pragma unroll
  for (int place = 0; place < kTileHeight * kTileWidth; ++place) {
    const int output_y = y + place / kTileWidth;
    const int output_x = x + place % kTileWidth;
    const bool exists = output_y < kOutputHeight && output_x < kOutputWidth;
    pixels[place] = exists ? (image * kOutputHeight + output_y) * kOutputWidth + output_x : -1;
    epilogue.fetch<kRun>(added[place], pixels[place], channel);
  }

  const int top = y * kStrideY - kPadY;
  const int left = x * kStrideX - kPadX;
  const char* corner =
      input.address((static_cast<long long>(image) * kHeight + top) * kWidth + left, channel);
#pragma unroll
  for (int position = 0; position < kPatchRows * kPatchColumns; ++position) {
    const int row = position / kPatchColumns;
    const int column = position % kPatchColumns;
    unsigned words[Input::words_for(kRun)] = {};
    if (static_cast<unsigned>(top + row) < kHeight &&
        static_cast<unsigned>(left + column) < kWidth) {
      const long long distance = static_cast<long long>(row) * kWidth + column;
      Input::load<kRun>(words, corner + distance * kInputStride * kInputBytes, kChannels - channel);
    }
#pragma unroll
    for (int place = 0; place < kTileHeight * kTileWidth; ++place) {
      const int tap_y = tap_at(row - place / kTileWidth * kStrideY, kDilationY, kWindowHeight);
      const int tap_x = tap_at(column - place % kTileWidth * kStrideX, kDilationX, kWindowWidth);
      if (tap_y < 0 || tap_x < 0) continue;
#pragma unroll
      for (int index = 0; index < kRun; ++index) {
        sums[place][index] += Input::element(words, index) *
                              Weights::element(weights[tap_y * kWindowWidth + tap_x], index);
      }
    }
  }
  Watch watches[1];  // The tile lies in one image.
#pragma unroll
  for (int place = 0; place < kTileHeight * kTileWidth; ++place) {
    if (pixels[place] < 0) continue;
    epilogue.finish(sums[place], added[place], pixels[place], channel,
                    reinterpret_cast<const float*>(packed) + kTaps * kTileFilters + channel,
                    watches[0], kRun);
  }
  epilogue.raise_alarms(watches, [&](int) { return pixels[0]; });
}

}  // namespace besra::cuda
