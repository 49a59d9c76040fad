// Lets images.py and image_files.py call the decoders and the fused pass through ctypes.
#include <algorithm>
#include <cstdio>

#include "besra/error.hpp"
#include "image/preprocess.hpp"

/// Writes the upright RGB pixels to `out`, which has room for them or is null.
extern "C" BESRA_API void decode(const char* path, std::uint8_t* out, int* size) {
  const besra::Image image = besra::read_image(path);
  if (out != nullptr) std::ranges::copy(image.pixels(), out);
  size[0] = image.width();
  size[1] = image.height();
}

/// The same for all the pages, one after another. Returns their count, or 0 for an error.
extern "C" BESRA_API int decode_pages(const char* path, std::uint8_t* out, int* sizes) try {
  besra::ImageReader reader(path);
  while (const auto page = reader.next()) {
    out = std::ranges::copy(page->pixels(), out).out;
    *sizes++ = page->width();
    *sizes++ = page->height();
  }
  return reader.page_count();
} catch (const besra::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 0;
}

/// Stretches a packed frame to RGB levels.
extern "C" BESRA_API void convert(const std::uint8_t* frame, int format, int space, int width,
                                  int height, int interpolation, int new_width, int new_height,
                                  float* out) {
  using namespace besra;
  const Preprocess rule{.size = {new_width, new_height},
                        .resize = ResizeMode::kStretch,
                        .interpolation = static_cast<Interpolation>(interpolation),
                        .std = {1, 1, 1}};
  const ImageView view{
      static_cast<PixelFormat>(format), width, height, {{{frame}}}, static_cast<ColorSpace>(space)};
  ThreadPool pool(1);
  preprocess_image(view, rule, place(rule, {width, height}), out, pool);
}
