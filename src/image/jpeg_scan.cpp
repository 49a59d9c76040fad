#include "image/jpeg_scan.hpp"

#include <array>
#include <csetjmp>
#include <cstdio>

// It needs FILE and size_t declared first.
#include <jpeglib.h>

namespace besra {
namespace {

/// At an eighth of the size and in grey, a block costs one pixel.
constexpr int kShrink = 8;

struct Errors : jpeg_error_mgr {
  std::jmp_buf exit;
};

bool reads_to_the_end(jpeg_decompress_struct& info, std::span<const std::uint8_t> file) {
  std::array<JSAMPLE, JPEG_MAX_DIMENSION / kShrink + 1> pixels{};
  if (setjmp(static_cast<Errors*>(info.err)->exit) != 0) return false;
  jpeg_create_decompress(&info);
  jpeg_mem_src(&info, file.data(), file.size());
  jpeg_read_header(&info, TRUE);
  info.scale_num = 1;
  info.scale_denom = kShrink;
  info.out_color_space = JCS_GRAYSCALE;
  jpeg_start_decompress(&info);
  JSAMPROW row = pixels.data();
  while (info.output_scanline < info.output_height) jpeg_read_scanlines(&info, &row, 1);
  jpeg_finish_decompress(&info);
  return true;
}

}  // namespace

bool has_sound_scan(std::span<const std::uint8_t> file) noexcept {
  Errors errors{};
  jpeg_decompress_struct info{.err = jpeg_std_error(&errors)};
  errors.error_exit = [](j_common_ptr common) {
    std::longjmp(static_cast<Errors*>(common->err)->exit, 1);
  };
  errors.emit_message = [](j_common_ptr common, int level) {
    if (level < 0) common->err->error_exit(common);
  };
  const bool is_sound = reads_to_the_end(info, file);
  jpeg_destroy_decompress(&info);
  return is_sound;
}

}  // namespace besra
