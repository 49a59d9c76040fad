#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/cuda/driver/device.hpp"
#include "besra/image.hpp"

namespace besra::cuda {

/// The GPU's JPEG engines, through nvJPEG.
class JpegDecoder {
 public:
  /// Null unless the build, the machine and the current device all have what it takes.
  /// `threads` check the files, as in Options.
  static std::unique_ptr<JpegDecoder> open(int threads = 0);
  virtual ~JpegDecoder() = default;

  /// As Backend::decode().
  virtual std::vector<ImageView> decode(std::span<const std::span<const std::byte>> files,
                                        const Stream& stream) = 0;
};

}  // namespace besra::cuda
