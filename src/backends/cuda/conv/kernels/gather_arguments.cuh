#pragma once

namespace besra::cuda {

/// One of the layers that a launch of gather.cu runs, as plain data that the host fills in.
struct GatheredLayer {
  char* input;
  char* output;
  const char* packed;      ///< The weights.
  const unsigned* pixels;  ///< Those to compute, numbered through the batch, in any order.
  const unsigned* count;   ///< Of those.
  unsigned height;
  unsigned width;
};

}  // namespace besra::cuda
