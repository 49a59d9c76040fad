// Gathers samples of any size from strips or tiles, interleaved or in planes.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/convert.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"
#include "image/tiff_file.hpp"

namespace besra {
namespace {

/// One band of a row of a strip or tile, and where it goes.
struct Run {
  const std::uint8_t* row;
  std::size_t first, step;  ///< In samples.
  std::size_t count;
  std::byte* to;
  std::size_t channels;
};

/// Samples of odd sizes are packed from the high bit down, but libtiff turns those of 24 bits into
/// the machine's order.
std::uint64_t unpack(const std::uint8_t* row, std::size_t index, int bits) {
  const std::size_t start = index * bits;
  if (bits == 1) return row[index / 8] >> (7 - index % 8) & 1;
  if (bits == 24 && std::endian::native == std::endian::little) {
    return row[start / 8] | row[start / 8 + 1] << 8 | row[start / 8 + 2] << 16;
  }
  const std::size_t end = (start + bits + 7) / 8;
  std::uint64_t value = 0;
  for (std::size_t i = start / 8; i < end; ++i) value = value << 8 | row[i];
  return value >> (8 * end - start - bits) & ((std::uint64_t{1} << bits) - 1);
}

template <class T>
void copy_run(const Run& run, int bits, bool is_signed) {
  T* to = reinterpret_cast<T*>(run.to);
  const std::uint64_t sign = is_signed ? std::uint64_t{1} << (bits - 1) : 0;
  for (std::size_t i = 0, at = run.first; i < run.count; ++i, at += run.step, to += run.channels) {
    if (bits == 8 * sizeof(T)) {
      std::memcpy(to, run.row + at * sizeof(T), sizeof(T));
    } else {
      *to = static_cast<T>((unpack(run.row, at, bits) ^ sign) - sign);
    }
  }
}

/// The strips or tiles of a directory.
class Blocks {
 public:
  Blocks(TiffFile& file, const Raster& raster) : file_(file), tiled_(TIFFIsTiled(file.get()) != 0) {
    const auto tag = [&](ttag_t which) { return file.find<std::uint32_t>(which); };
    const std::uint32_t rows = raster.height();
    width = tiled_ ? tag(TIFFTAG_TILEWIDTH).value_or(0) : raster.width();
    height = tiled_ ? tag(TIFFTAG_TILELENGTH).value_or(0)
                    : std::min(tag(TIFFTAG_ROWSPERSTRIP).value_or(rows), rows);
    row_bytes = tiled_ ? TIFFTileRowSize64(file.get()) : TIFFScanlineSize64(file.get());
    file.check(width > 0 && height > 0 && row_bytes > 0);
    require(row_bytes <= limits::kImageBlockBytes / height, ErrorCode::kLimitExceeded,
            "a strip or tile is past the limit of {} bytes", limits::kImageBlockBytes);
    const auto padded = [](double size, double block) { return std::ceil(size / block) * block; };
    require(padded(raster.width(), width) * padded(raster.height(), height) *
                    file.number(TIFFTAG_SAMPLESPERPIXEL) <=
                limits::kImageSamples,
            ErrorCode::kLimitExceeded, "the image is past the limit of {} samples in all its bands",
            limits::kImageSamples);
    buffer_ = Tensor(DType::kU64, {static_cast<std::int64_t>(row_bytes * height + 7) / 8});
  }

  /// The first `rows` rows of the block at a pixel. Null for a block that was left out as blank.
  const std::uint8_t* read(std::uint32_t x, std::uint32_t y, int plane, std::int64_t rows) {
    TIFF* tiff = file_.get();
    const std::uint32_t index =
        tiled_ ? TIFFComputeTile(tiff, x, y, 0, plane) : TIFFComputeStrip(tiff, y, plane);
    if (TIFFGetStrileOffset(tiff, index) == 0) {
      is_sparse_ = is_sparse_ || file_.is_sparse();
      require(is_sparse_, "the file is damaged or cut short: {} {} is missing",
              tiled_ ? "tile" : "strip", index);
      return nullptr;
    }
    const auto size = static_cast<tmsize_t>(row_bytes * (tiled_ ? height : rows));
    const auto read_block = tiled_ ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
    file_.check(read_block(tiff, index, buffer_.data(), size) == size);
    return static_cast<const std::uint8_t*>(buffer_.data());
  }

  std::int64_t width, height;
  std::uint64_t row_bytes;

 private:
  TiffFile& file_;
  bool tiled_;
  bool is_sparse_ = false;
  Tensor buffer_;
};

/// Points `raster`, whose rows are the file's, at the file itself if nothing needs decoding.
bool borrow_samples(const TiffFile& file, Raster& raster) {
  const std::size_t size = size_of(raster.samples.dtype());
  const FileBytes strips = file.plain_strips();
  const bool is_usable = strips.size() >= raster.samples.byte_size() &&
                         reinterpret_cast<std::uintptr_t>(strips.data()) % size == 0 &&
                         (size == 1 || TIFFIsByteSwapped(file.get()) == 0) &&
                         file.number(TIFFTAG_FILLORDER) == FILLORDER_MSB2LSB;
  if (!is_usable || raster.image) return false;
  raster.samples = Tensor::borrow(raster.samples.dtype(), raster.samples.shape(),
                                  const_cast<std::uint8_t*>(strips.data()));
  return true;
}

}  // namespace

DType tiff_sample_type(const TiffFile& file) {
  using enum DType;
  const int bits = file.number(TIFFTAG_BITSPERSAMPLE);
  const int format = file.number(TIFFTAG_SAMPLEFORMAT);
  require(format <= SAMPLEFORMAT_VOID, ErrorCode::kUnsupported,
          "the samples are complex numbers, which make no picture");
  const bool floats = format == SAMPLEFORMAT_IEEEFP;
  require(bits == 64 || (floats ? bits == 16 || bits == 32 : bits >= 1 && bits <= 32),
          ErrorCode::kUnsupported, "{} of {} bits cannot be read", floats ? "floats" : "samples",
          bits);
  constexpr DType kTypes[][4] = {
      {kU8, kU16, kU32, kU64}, {kI8, kI16, kI32, kI64}, {kF16, kF16, kF32, kF64}};
  const int kind = floats ? 2 : (format == SAMPLEFORMAT_INT ? 1 : 0);
  return kTypes[kind][std::bit_width(static_cast<unsigned>(bits - 1) / 8)];
}

void read_tiff_bands(TiffFile& file, std::span<const int> bands, Raster& raster) {
  const DType dtype = raster.samples.dtype();
  const std::size_t size = size_of(dtype);
  const int bits = file.number(TIFFTAG_BITSPERSAMPLE);
  const bool is_signed = file.number(TIFFTAG_SAMPLEFORMAT) == SAMPLEFORMAT_INT;
  const bool planar = file.number(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
  const std::size_t step = planar ? 1 : file.number(TIFFTAG_SAMPLESPERPIXEL);
  constexpr std::array kCopiers = {copy_run<std::uint8_t>, copy_run<std::uint16_t>,
                                   copy_run<std::uint32_t>, copy_run<std::uint64_t>};
  const auto copy = kCopiers[std::countr_zero(size)];
  alignas(double) std::uint8_t blank[sizeof(double)] = {};
  if (raster.no_data) convert_elements(DType::kF64, &*raster.no_data, dtype, blank, 1);
  const bool is_as_stored =
      bits == 8 * size && bands.size() == step && std::ranges::is_sorted(bands);
  const bool is_whole = bands.size() == file.number(TIFFTAG_SAMPLESPERPIXEL);
  if (is_as_stored && is_whole && borrow_samples(file, raster)) return;

  Blocks blocks(file, raster);
  file.check(blocks.width * step * bits <= 8 * blocks.row_bytes);
  for (std::int64_t top = 0; top < raster.height(); top += blocks.height) {
    const std::int64_t rows = std::min(blocks.height, raster.height() - top);
    for (std::int64_t left = 0; left < raster.width(); left += blocks.width) {
      const std::size_t columns = std::min(blocks.width, raster.width() - left);
      const std::uint8_t* block = nullptr;
      for (std::size_t c = 0; c < bands.size(); ++c) {
        if (planar || c == 0) block = blocks.read(left, top, planar ? bands[c] : 0, rows);
        const std::size_t first = planar ? 0 : bands[c];
        for (std::int64_t y = 0; y < rows; ++y) {
          std::byte* to = raster.row<std::byte>(top + y) + (left * bands.size() + c) * size;
          if (block == nullptr) {
            copy({blank, 0, 0, columns, to, bands.size()}, 8 * static_cast<int>(size), false);
          } else if (!is_as_stored) {
            copy({block + y * blocks.row_bytes, first, step, columns, to, bands.size()}, bits,
                 is_signed);
          } else if (c == 0) {
            std::memcpy(to, block + y * blocks.row_bytes, columns * step * size);
          }
        }
      }
    }
  }
}

}  // namespace besra
