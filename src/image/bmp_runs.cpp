#include "image/bmp_runs.hpp"

#include <cstdlib>
#include <cstring>
#include <utility>

#include "core/error.hpp"

namespace besra {
namespace {

/// The fields from byte 10 of the file on.
struct Header {
  std::uint32_t pixels_at, size;
  std::int32_t width, height;
  std::uint16_t planes, bits;
  std::uint32_t compression;
};

constexpr std::size_t kHeaderAt = 10;
constexpr std::uint32_t kRle8 = 1, kRle4 = 2;
enum Escape { kEndOfRow, kEndOfPicture, kJump };

}  // namespace

std::vector<std::uint8_t> expand_bmp_runs(FileBytes file) {
  Header header{};
  if (file.size() < kHeaderAt + sizeof header) return {};
  std::memcpy(&header, &file[kHeaderAt], sizeof header);
  if (header.size < 40 || (header.compression != kRle8 && header.compression != kRle4)) return {};
  const bool nibbles = header.compression == kRle4;
  const std::int64_t width = header.width;
  const std::int64_t height = std::abs(std::int64_t{header.height});
  check_image_size(width, height);
  require(header.pixels_at >= kHeaderAt + sizeof header, "the header is damaged");

  const auto take = [&](std::size_t count) {
    require(count <= file.size(), "the file is cut short");
    return std::exchange(file, file.subspan(count)).first(count);
  };
  const FileBytes start = take(header.pixels_at);
  const std::int64_t pitch = (width + 3) / 4 * 4;
  std::vector<std::uint8_t> plain(start.begin(), start.end());
  plain.resize(start.size() + pitch * height);
  header.bits = 8;
  header.compression = 0;
  std::memcpy(&plain[kHeaderAt], &header, sizeof header);

  std::int64_t x = 0;
  std::int64_t y = 0;
  // Encoders also code the padding of a row.
  const auto put = [&](int byte, int i) {
    if (x < width)
      plain[start.size() + y * pitch + x] = nibbles ? byte >> (i % 2 == 0 ? 4 : 0) & 15 : byte;
    ++x;
  };
  while (y < height && (y < height - 1 || x < width)) {
    const FileBytes code = take(2);
    if (code[0] > 0) {
      for (int i = 0; i < code[0]; ++i) put(code[1], i);
    } else if (code[1] == kEndOfPicture) {
      break;
    } else if (code[1] == kEndOfRow) {
      x = 0;
      ++y;
    } else if (code[1] == kJump) {
      const FileBytes by = take(2);
      x += by[0];
      y += by[1];
    } else {
      const int size = nibbles ? (code[1] + 1) / 2 : code[1];
      const FileBytes literal = take(size + size % 2);
      for (int i = 0; i < code[1]; ++i) put(literal[nibbles ? i / 2 : i], i);
    }
  }
  return plain;
}

}  // namespace besra
