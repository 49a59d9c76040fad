#include <png.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstring>

#include "core/error.hpp"
#include "image/codecs.hpp"
#include "image/raster/alpha.hpp"
#include "image/render.hpp"

namespace besra {
namespace {

/// Only the latest libpng knows this chunk.
constexpr png_byte kCicp[] = "cICP";

class Decoder {
 public:
  explicit Decoder(FileBytes file) : rest_(file) {}
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Raster decode(bool as_rgba) {
    run([&] {
      png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                    [](png_structp, png_const_charp) {});
      info_ = png_create_info_struct(png_);
    });
    if (info_ == nullptr) throw std::bad_alloc();
    run([&] {
      png_set_read_fn(png_, this, read);
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_ALWAYS, kCicp, 1);
      png_read_info(png_, info_);
    });
    const png_uint_32 width = png_get_image_width(png_, info_);
    const png_uint_32 height = png_get_image_height(png_, info_);
    check_image_size(width, height);
    int passes = 0;
    run([&] { passes = choose_layout(as_rgba); });
    Raster raster = make_output(width, height);
    run([&] {
      for (int pass = 0; pass < passes; ++pass) {
        for (int y = 0; y < raster.height(); ++y) png_read_row(png_, raster.row<png_byte>(y), {});
      }
      png_read_end(png_, info_);  // The EXIF chunk may follow the pixels.
    });
    read_metadata(raster);
    if (raster.samples.dtype() == DType::kU16) {
      raster.stated = significant_range(raster);
      if (!as_rgba) drop_measured_alpha(raster);
    }
    return raster;
  }

 private:
  /// Palettes and small depths become bytes, and tRNS becomes alpha. Returns the count of passes.
  int choose_layout(bool as_rgba) {
    png_set_expand(png_);
    if (std::endian::native == std::endian::little) png_set_swap(png_);
    if (as_rgba) {
      png_set_gray_to_rgb(png_);
      png_set_add_alpha(png_, 0xffff, PNG_FILLER_AFTER);
    }
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    return passes;
  }

  Raster make_output(png_uint_32 width, png_uint_32 height) const {
    const int channels = png_get_channels(png_, info_);
    const bool deep = png_get_bit_depth(png_, info_) == 16;
    if (channels == 3 && !deep) return make_rgb_raster(width, height);
    return {width, height, deep ? DType::kU16 : DType::kU8,
            channels < 3 ? Colors::kGray : Colors::kRgb,
            channels % 2 == 0 ? Alpha::kStraight : Alpha::kNone};
  }

  void read_metadata(Raster& raster) const {
    png_uint_32 size = 0;
    png_bytep data = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &data) != 0) {
      raster.orientation = exif_orientation({data, size});
    }
    png_charp name = nullptr;
    int compression = 0;
    if (png_get_iCCP(png_, info_, &name, &compression, &data, &size) != 0) {
      raster.profile.assign(data, data + size);
    }
    png_unknown_chunkp cicp = nullptr;
    if (png_get_unknown_chunks(png_, info_, &cicp) > 0 && cicp->size == 4) {
      raster.coding = {cicp->data[0], cicp->data[1]};
    }
  }

  /// The standard has the significant bits at the top of a sample. Cameras' programs also leave
  /// them at the bottom.
  std::optional<Levels> significant_range(const Raster& raster) const {
    png_color_8p significant = nullptr;
    if (png_get_sBIT(png_, info_, &significant) == 0) return std::nullopt;
    const int bits =
        std::max({significant->gray, significant->red, significant->green, significant->blue});
    if (bits >= 16) return std::nullopt;
    const Levels bottom = range_of_bits(bits);
    return largest_sample(raster, 0, raster.color_count()) <= bottom.high ? bottom
                                                                          : range_of_bits(16);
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

Raster decode_png(FileBytes file, bool as_rgba) { return Decoder(file).decode(as_rgba); }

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
