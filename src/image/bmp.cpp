// A private copy of the decoder, since the shared library's settings belong to the whole process.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_FAILURE_USERMSG
#define STBI_ASSERT(condition) static_cast<void>(0)
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb_image.h>

#include <algorithm>
#include <memory>

#include "core/error.hpp"
#include "image/bmp_runs.hpp"
#include "image/codecs.hpp"

namespace besra {
namespace {

/// Notices a read at the end of the file, which the decoder would take as black pixels.
struct Stream {
  FileBytes rest;
  bool ran_out = false;

  FileBytes take(int size) {
    const FileBytes taken = rest.first(std::min<std::size_t>(std::max(size, 0), rest.size()));
    rest = rest.subspan(taken.size());
    return taken;
  }
};

constexpr stbi_io_callbacks kCallbacks = {
    .read =
        [](void* user, char* out, int size) {
          auto& stream = *static_cast<Stream*>(user);
          stream.ran_out |= stream.rest.empty();
          return static_cast<int>(std::ranges::copy(stream.take(size), out).out - out);
        },
    .skip = [](void* user, int size) { static_cast<Stream*>(user)->take(size); },
    .eof = [](void* user) -> int { return static_cast<Stream*>(user)->rest.empty(); }};

}  // namespace

Raster decode_bmp(FileBytes file) {
  const std::vector<std::uint8_t> expanded = expand_bmp_runs(file);
  if (!expanded.empty()) file = expanded;
  int width = 0;
  int height = 0;
  int channels = 0;
  Stream stream{file};
  if (stbi_info_from_callbacks(&kCallbacks, &stream, &width, &height, &channels) != 0) {
    // A negative height means rows from the top down. No format takes less than a bit a pixel.
    const std::int64_t rows = std::abs(std::int64_t{height});
    check_image_size(width, rows);
    require(width * rows / 8 <= std::ssize(file), "the file is cut short");
  }
  stream = {file};
  const std::shared_ptr<stbi_uc> pixels(
      stbi_load_from_callbacks(&kCallbacks, &stream, &width, &height, &channels, 0),
      stbi_image_free);
  require(!stream.ran_out, "the file is cut short");
  if (!pixels) fail(ErrorCode::kInvalidData, "{}", stbi_failure_reason());
  check_image_size(width, height);
  Raster raster(Tensor::borrow(DType::kU8, {height, width, channels}, pixels.get(), pixels),
                Colors::kRgb, channels == 4 ? Alpha::kStraight : Alpha::kNone);
  // Only a mask declares alpha: without masks, the fourth byte is reserved and may hold anything.
  // Many programs declare alpha, and leave it at zero.
  constexpr int kCompressionAt = 30, kBitFields = 3;
  if (channels == 4 && (file[kCompressionAt] != kBitFields || largest_sample(raster, 3, 1) == 0)) {
    raster.alpha = Alpha::kNone;
  }
  return raster;
}

}  // namespace besra
