#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

// These need FILE and size_t declared first, and come in this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "core/error.hpp"
#include "core/limits.hpp"
#include "image/codecs.hpp"
#include "image/color.hpp"
#include "image/mpo.hpp"
#include "image/render.hpp"

namespace besra {
namespace {

constexpr int kQuality = 92;

/// Keeps libjpeg from printing and exiting, and from passing off a damaged picture as whole.
struct Errors : jpeg_error_mgr {
  std::jmp_buf exit;
  char message[JMSG_LENGTH_MAX] = "";
  bool reached_end = false;

  Errors() : jpeg_error_mgr() {
    jpeg_std_error(this);
    error_exit = [](j_common_ptr info) {
      auto& self = static_cast<Errors&>(*info->err);
      self.format_message(info, self.message);
      std::longjmp(self.exit, 1);
    };
    emit_message = [](j_common_ptr info, int level) {
      auto& self = static_cast<Errors&>(*info->err);
      if (level >= 0) return;
      if (self.msg_code == JWRN_JPEG_EOF) self.reached_end = true;
      if (loses_pixels(self.msg_code)) self.error_exit(info);
    };
  }

  /// The other warnings, such as stray bytes between segments, are common in sound files.
  static bool loses_pixels(int warning) {
    return warning == JWRN_HIT_MARKER || warning == JWRN_HUFF_BAD_CODE ||
           warning == JWRN_MUST_RESYNC || warning == JWRN_BOGUS_PROGRESSION ||
           warning == JWRN_ARITH_BAD_CODE;
  }
};

/// Each scan is a pass over the whole picture, so a small file with many could take hours.
void limit_scans(j_common_ptr info) {
  if (reinterpret_cast<j_decompress_ptr>(info)->input_scan_number <= limits::kJpegScans) return;
  std::longjmp(static_cast<Errors&>(*info->err).exit, 1);
}

class Decoder {
 public:
  Decoder() { info_.err = &errors_; }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&info_); }

  std::optional<Size> plain_size(FileBytes file) {
    read_header(file);
    const bool is_plain =
        !has_multiple_scans_ && !info_.arith_code && orientation() == 1 &&
        (info_.jpeg_color_space == JCS_YCbCr || info_.jpeg_color_space == JCS_GRAYSCALE) &&
        !profile_counts(profile(), info_.num_components);
    if (!is_plain) return std::nullopt;
    return Size{static_cast<int>(info_.image_width), static_cast<int>(info_.image_height)};
  }

  Raster decode(FileBytes file) {
    read_header(file);
    Raster raster = make_output();
    raster.orientation = orientation();
    raster.profile = profile();
    run([&] {
      jpeg_start_decompress(&info_);
      for (JDIMENSION y = 0; y < info_.output_height; ++y) {
        JSAMPROW row = raster.row<std::uint8_t>(y);
        jpeg_read_scanlines(&info_, &row, 1);
      }
    });
    // A Huffman scan reports its own missing data, so a file that has all its scans lacks just the
    // end marker. An arithmetic one may stop anywhere.
    require(!errors_.reached_end || (!info_.arith_code && has_every_scan()),
            "the file is cut short");
    return raster;
  }

 private:
  void read_header(FileBytes file) {
    run([&] {
      jpeg_create_decompress(&info_);
      info_.progress = &progress_;
      jpeg_mem_src(&info_, file.data(), file.size());
      jpeg_save_markers(&info_, JPEG_APP0 + 1, 0xffff);  // EXIF
      jpeg_save_markers(&info_, JPEG_APP0 + 2, 0xffff);  // ICC
      jpeg_read_header(&info_, TRUE);
      has_multiple_scans_ = jpeg_has_multiple_scans(&info_);
    });
    check_image_size(info_.image_width, info_.image_height);
  }

  Raster make_output() {
    if (info_.num_components != 1 && info_.num_components != 4) {
      info_.out_color_space = JCS_RGB;
      return make_rgb_raster(info_.image_width, info_.image_height);
    }
    const bool inks = info_.num_components == 4;
    info_.out_color_space = inks ? JCS_CMYK : JCS_GRAYSCALE;
    Raster raster(info_.image_width, info_.image_height, DType::kU8,
                  inks ? Colors::kCmyk : Colors::kGray);
    raster.inverted = inks;  // As Adobe's programs store inks: 255 is none.
    return raster;
  }

  /// A component gets its table with its first scan, and a coefficient's count of missing bits
  /// reaches 0 with its last.
  bool has_every_scan() const {
    for (int c = 0; c < info_.num_components; ++c) {
      if (info_.comp_info[c].quant_table == nullptr) return false;
      if (info_.progressive_mode && std::ranges::count(info_.coef_bits[c], 0) < DCTSIZE2) {
        return false;
      }
    }
    return true;
  }

  template <class Calls>
  void run(const Calls& calls) {
    if (completes(errors_.exit, calls)) return;
    require(info_.input_scan_number <= limits::kJpegScans, ErrorCode::kLimitExceeded,
            "the file is past the limit of {} scans", limits::kJpegScans);
    require(!errors_.reached_end, "the file is cut short");
    const int code = errors_.msg_code;
    if (code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    const bool valid = code == JERR_BAD_PRECISION || code == JERR_SOF_UNSUPPORTED;
    fail(valid ? ErrorCode::kUnsupported : ErrorCode::kInvalidData, "{}", errors_.message);
  }

  int orientation() const {
    for (auto* marker = info_.marker_list; marker != nullptr; marker = marker->next) {
      if (marker->data_length > 6 && std::memcmp(marker->data, "Exif", 5) == 0) {
        return exif_orientation({marker->data, marker->data_length});
      }
    }
    return 1;
  }

  std::vector<std::uint8_t> profile() {
    JOCTET* data = nullptr;
    unsigned size = 0;
    run([&] { jpeg_read_icc_profile(&info_, &data, &size); });
    const std::unique_ptr<JOCTET, void (*)(void*)> owner(data, std::free);
    return {data, data + size};
  }

  bool has_multiple_scans_ = false;
  Errors errors_;
  jpeg_progress_mgr progress_{.progress_monitor = limit_scans};
  jpeg_decompress_struct info_{};
};

class JpegPages : public Pages {
 public:
  explicit JpegPages(FileBytes file) : pictures_(jpeg_pictures(file)) {}

  int count() const override { return static_cast<int>(pictures_.size()); }
  Raster decode(int page) override { return Decoder().decode(pictures_[page]); }

 private:
  std::vector<FileBytes> pictures_;
};

struct Encoder {
  Errors errors;
  jpeg_compress_struct info{};
  unsigned char* data = nullptr;
  unsigned long size = 0;

  ~Encoder() {
    jpeg_destroy_compress(&info);
    std::free(data);
  }
};

}  // namespace

std::unique_ptr<Pages> open_jpeg(FileBytes file) { return std::make_unique<JpegPages>(file); }

std::optional<Size> plain_jpeg_size(FileBytes file) {
  if (file.size() < 2 || file.end()[-2] != 0xff || file.back() != JPEG_EOI) return std::nullopt;
  if (jpeg_pictures(file).size() > 1) return std::nullopt;
  try {
    return Decoder().plain_size(file);
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::vector<std::uint8_t> encode_jpeg(const Image& image) {
  require(std::max(image.width(), image.height()) <= JPEG_MAX_DIMENSION, ErrorCode::kUnsupported,
          "a JPEG image has at most {} pixels a side; write a PNG", JPEG_MAX_DIMENSION);
  Encoder encoder;
  jpeg_compress_struct& info = encoder.info;
  info.err = &encoder.errors;
  const bool done = completes(encoder.errors.exit, [&] {
    jpeg_create_compress(&info);
    jpeg_mem_dest(&info, &encoder.data, &encoder.size);
    info.image_width = image.width();
    info.image_height = image.height();
    info.input_components = 3;
    info.in_color_space = JCS_RGB;
    jpeg_set_defaults(&info);
    jpeg_set_quality(&info, kQuality, TRUE);
    // Full-size chroma keeps thin coloured lines sharp.
    info.comp_info[0].h_samp_factor = info.comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(&info, TRUE);
    for (std::size_t y = 0; y < info.image_height; ++y) {
      auto* row = const_cast<JSAMPROW>(&image.pixels()[3 * y * image.width()]);
      jpeg_write_scanlines(&info, &row, 1);
    }
    jpeg_finish_compress(&info);
  });
  if (!done) {
    // Only this brings `data` up to date, where the library has moved to a larger buffer.
    if (info.dest != nullptr && encoder.data != nullptr) info.dest->term_destination(&info);
    fail(ErrorCode::kOutOfMemory, "{}", encoder.errors.message);
  }
  return {encoder.data, encoder.data + encoder.size};
}

}  // namespace besra
