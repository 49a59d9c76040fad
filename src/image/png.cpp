#include <png.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "core/error.hpp"
#include "image/codecs.hpp"
#include "image/pixel_format.hpp"

namespace besra {
namespace {

class Decoder {
 public:
  explicit Decoder(FileBytes file) : rest_(file) {}
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  StoredImage decode() {
    run([&] {
      png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                    [](png_structp, png_const_charp) {});
      info_ = png_create_info_struct(png_);
    });
    if (info_ == nullptr) throw std::bad_alloc();
    run([&] {
      png_set_read_fn(png_, this, read);
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      png_read_info(png_, info_);
    });
    const png_uint_32 width = png_get_image_width(png_, info_);
    const png_uint_32 height = png_get_image_height(png_, info_);
    check_image_size(width, height);
    StoredImage stored{Image(static_cast<int>(width), static_cast<int>(height))};
    run([&] { read_pixels(stored.image); });

    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) != 0) {
      stored.orientation = exif_orientation({exif, size});
    }
    return stored;
  }

 private:
  /// Samples are taken as stored: gamma, background and transparency are left out of it.
  void read_pixels(Image& image) {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < image.height(); ++y) png_read_row(png_, row_of(image, y), nullptr);
    }
    png_read_end(png_, info_);  // The EXIF chunk may follow the pixels.
  }

  template <class Calls>
  void run(const Calls& calls) {
    if (!completes(exit_, calls)) fail(ErrorCode::kInvalidData, "{}", message_);
  }

  static void on_error(png_structp png, png_const_charp message) {
    auto& self = *static_cast<Decoder*>(png_get_error_ptr(png));
    std::snprintf(self.message_, sizeof self.message_, "%s", message);
    std::longjmp(self.exit_, 1);
  }

  static void read(png_structp png, png_bytep out, std::size_t size) {
    FileBytes& rest = static_cast<Decoder*>(png_get_io_ptr(png))->rest_;
    if (size > rest.size()) png_error(png, "the file is cut short");
    std::copy_n(rest.data(), size, out);
    rest = rest.subspan(size);
  }

  FileBytes rest_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  std::jmp_buf exit_{};
  char message_[256] = "";
};

}  // namespace

StoredImage decode_png(FileBytes file) { return Decoder(file).decode(); }

std::vector<std::uint8_t> encode_png(const Image& image) {
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(image.width()),
                .height = static_cast<png_uint_32>(image.height()),
                .format = PNG_FORMAT_RGB,
                .flags = PNG_IMAGE_FLAG_FAST};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::vector<std::uint8_t> file(size);
  if (!png_image_write_to_memory(&png, file.data(), &size, 0, image.pixels().data(), 0, nullptr)) {
    fail(ErrorCode::kUnsupported, "{}", png.message);
  }
  file.resize(size);
  return file;
}

}  // namespace besra
