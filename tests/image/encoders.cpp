#include "image/encoders.hpp"

#include <cstdio>
#include <random>

// clang-format off
#include <jpeglib.h>
// clang-format on
#include <png.h>
#include <tiffio.h>
#include <webp/encode.h>
#include <webp/mux.h>
#include <zlib.h>

#include <algorithm>
#include <cstdlib>

#include "besra/log.hpp"
#include "support/files.hpp"

namespace besra::test {
namespace {

using Row = std::vector<std::uint8_t>;

/// A big-endian TIFF directory with one tag.
Row exif_block(int orientation) {
  Row block = {'M', 'M', 0, 42, 0, 0, 0, 8, 0, 1, 0x01, 0x12, 0, 3, 0, 0, 0, 1};
  block.resize(26);
  block[19] = orientation;
  return block;
}

/// With `copies` of 2, each sample is widened to 16 bits, as 257 times itself.
Row row_at(const Samples& samples, int y, int copies = 1) {
  const std::size_t size = static_cast<std::size_t>(samples.width) * samples.channels;
  Row row;
  for (std::size_t i = 0; i < size; ++i)
    row.insert(row.end(), copies, samples.values[y * size + i]);
  return row;
}

/// Adobe's inverted inks, with as much black as there can be.
Row inks_of(const Row& rgb) {
  Row inks;
  for (std::size_t i = 0; i < rgb.size(); i += 3) {
    const int light = std::max<int>({rgb[i], rgb[i + 1], rgb[i + 2], 1});
    for (int c = 0; c < 3; ++c) inks.push_back((255 * rgb[i + c] + light / 2) / light);
    inks.push_back(light);
  }
  return inks;
}

}  // namespace

Samples gradient(int width, int height, int channels) {
  Samples samples{width, height, channels};
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      const int across = 150 * x / width;
      const int down = 70 * y / height;
      const int pixel[] = {20 + across + down, 200 - across, 60 + 2 * down, 10 + across};
      samples.values.insert(samples.values.end(), pixel, pixel + channels);
    }
  }
  return samples;
}

Samples patchwork(int width, int height, int channels) {
  constexpr int kSide = 5;
  std::mt19937 random(channels);
  std::vector<int> levels((width / kSide + 1) * channels);
  Samples samples{width, height, channels};
  for (int y = 0; y < height; ++y) {
    if (y % kSide == 0) std::ranges::generate(levels, [&] { return random() % 252; });
    for (int i = 0; i < width * channels; ++i) {
      samples.values.push_back(levels[i / channels / kSide * channels + i % channels] +
                               random() % 4);
    }
  }
  std::fill_n(samples.values.rbegin(), 2 * channels, 0);
  std::fill_n(samples.values.rbegin(), channels, 255);
  return samples;
}

Samples stored_as(const Samples& upright, int orientation) {
  const int right = upright.width - 1;
  const int bottom = upright.height - 1;
  Samples stored{upright.width, upright.height};
  if (orientation > 4) std::swap(stored.width, stored.height);
  for (int r = 0; r < stored.height; ++r) {
    for (int c = 0; c < stored.width; ++c) {
      const int x[] = {c, right - c, right - c, c, r, right - r, right - r, r};
      const int y[] = {r, r, bottom - r, bottom - r, c, c, bottom - c, bottom - c};
      const auto* pixel =
          &upright.values[3L * (y[orientation - 1] * upright.width + x[orientation - 1])];
      stored.values.insert(stored.values.end(), pixel, pixel + 3);
    }
  }
  return stored;
}

Image picture_of(const Samples& samples) {
  Image image(samples.width, samples.height);
  for (std::size_t i = 0; i < image.pixels().size(); ++i) {
    const auto* pixel = &samples.values[i / 3 * samples.channels];
    const double alpha = samples.channels % 2 == 0 ? pixel[samples.channels - 1] / 255.0 : 1;
    image.pixels()[i] =
        std::lround(alpha * pixel[samples.channels < 3 ? 0 : i % 3] + (1 - alpha) * 255);
  }
  return image;
}

Image colors_of(Samples samples) {
  for (std::size_t i = 3; i < samples.values.size(); i += 4) samples.values[i] = 255;
  return picture_of(samples);
}

int difference(const Image& a, const Image& b) {
  if (a.width() != b.width() || a.height() != b.height()) return 256;
  int most = 0;
  for (std::size_t i = 0; i < a.pixels().size(); ++i) {
    most = std::max(most, std::abs(a.pixels()[i] - b.pixels()[i]));
  }
  return most;
}

Image decoded(const std::string& file, const ImageOptions& options) {
  return decode_image(copy_of(bytes_of(file)).span, options);
}

std::vector<Image> pages_of(const std::string& file) {
  const Bytes bytes = copy_of(bytes_of(file));
  ImageReader reader(bytes.span);
  std::vector<Image> pages;
  while (auto page = reader.next()) pages.push_back(std::move(*page));
  EXPECT_EQ(pages.size(), reader.page_count());
  return pages;
}

std::array<int, 3> pixel_at(const Image& image, int x, int y) {
  const auto pixel = image.pixels().subspan(3L * (y * image.width() + x), 3);
  return {pixel[0], pixel[1], pixel[2]};
}

bool has_module(const std::string& name) {
  return fs::exists(fs::canonical("/proc/self/exe").parent_path().parent_path() / "lib" /
                    ("libbesra_" + name + ".so"));
}

Warnings::Warnings() {
  set_log_callback([this](LogLevel, std::string_view line) { lines.emplace_back(line); });
}

Warnings::~Warnings() { set_log_callback(nullptr); }

std::string jpeg_file(const Samples& samples, JpegKind kind, int orientation) {
  const bool inks = kind == JpegKind::kCmyk || kind == JpegKind::kYcck;
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&info);
  unsigned char* data = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &data, &size);
  info.image_width = samples.width;
  info.image_height = samples.height;
  info.input_components = inks ? 4 : samples.channels;
  info.in_color_space = samples.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
  if (inks) info.in_color_space = JCS_CMYK;
  jpeg_set_defaults(&info);
  if (kind == JpegKind::kYcck) jpeg_set_colorspace(&info, JCS_YCCK);
  if (kind == JpegKind::kProgressive) jpeg_simple_progression(&info);
  const jpeg_scan_info scans[] = {{1, {0}, 0, 63}, {1, {1}, 0, 63}, {1, {2}, 0, 63}};
  if (kind == JpegKind::kScanPerColor) {
    info.scan_info = scans;
    info.num_scans = 3;
  }
  info.arith_code = kind == JpegKind::kArithmetic ? TRUE : FALSE;
  jpeg_set_quality(&info, 100, TRUE);
  jpeg_start_compress(&info, TRUE);
  if (orientation != 0) {
    Row exif = exif_block(orientation);
    exif.insert(exif.begin(), {'E', 'x', 'i', 'f', 0, 0});
    jpeg_write_marker(&info, JPEG_APP0 + 1, exif.data(), exif.size());
  }
  for (int y = 0; y < samples.height; ++y) {
    Row row = inks ? inks_of(row_at(samples, y)) : row_at(samples, y);
    JSAMPROW pointer = row.data();
    jpeg_write_scanlines(&info, &pointer, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(data, data + size);
  std::free(data);
  return file;
}

/// A palette has an entry for each pixel, so its picture must be small.
std::string png_file(const Samples& samples, PngKind kind, int orientation) {
  constexpr int kTypes[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GA, PNG_COLOR_TYPE_RGB,
                            PNG_COLOR_TYPE_RGBA};
  const bool palette = kind == PngKind::kPalette;
  const int bytes = kind == PngKind::k16Bit ? 2 : 1;
  std::string file;
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  png_set_write_fn(
      png, &file,
      [](png_structp writer, png_bytep data, std::size_t size) {
        static_cast<std::string*>(png_get_io_ptr(writer))->append(data, data + size);
      },
      [](png_structp) {});
  png_set_IHDR(png, info, samples.width, samples.height, 8 * bytes,
               palette ? PNG_COLOR_TYPE_PALETTE : kTypes[samples.channels - 1],
               kind == PngKind::kInterlaced ? PNG_INTERLACE_ADAM7 : PNG_INTERLACE_NONE, 0, 0);
  if (palette) {
    png_set_PLTE(png, info, reinterpret_cast<png_const_colorp>(samples.values.data()),
                 samples.width * samples.height);
  }
  Row exif = exif_block(orientation);
  if (orientation != 0) png_set_eXIf_1(png, info, exif.size(), exif.data());
  png_write_info(png, info);
  for (int pass = png_set_interlace_handling(png); pass > 0; --pass) {
    for (int y = 0; y < samples.height; ++y) {
      Row row = row_at(samples, y, bytes);
      for (int x = 0; palette && x < samples.width; ++x) row[x] = y * samples.width + x;
      png_write_row(png, row.data());
    }
  }
  png_write_end(png, nullptr);
  png_destroy_write_struct(&png, &info);
  return file;
}

std::string webp_file(const Samples& samples, int orientation) {
  std::uint8_t* data = nullptr;
  const auto encode = samples.channels == 4 ? WebPEncodeLosslessRGBA : WebPEncodeLosslessRGB;
  const std::size_t size = encode(samples.values.data(), samples.width, samples.height,
                                  samples.width * samples.channels, &data);
  const WebPData plain{data, size};
  const Row exif = exif_block(orientation);
  const WebPData chunk{exif.data(), exif.size()};
  WebPMux* mux = WebPMuxCreate(&plain, 1);
  if (orientation != 0) WebPMuxSetChunk(mux, "EXIF", &chunk, 1);
  WebPData whole{};
  WebPMuxAssemble(mux, &whole);
  std::string file(whole.bytes, whole.bytes + whole.size);
  WebPDataClear(&whole);
  WebPMuxDelete(mux);
  WebPFree(data);
  return file;
}

std::string tiff_file(const Samples& samples, TiffKind kind, int orientation) {
  constexpr const char* kModes[] = {"wl", "wb", "w8", "wl"};
  const int bytes = kind == TiffKind::k16Bit ? 2 : 1;
  const TempFolder folder;
  TIFF* tiff = TIFFOpen((folder / "a").c_str(), kModes[static_cast<int>(kind)]);
  TIFFSetField(tiff, TIFFTAG_IMAGEWIDTH, samples.width);
  TIFFSetField(tiff, TIFFTAG_IMAGELENGTH, samples.height);
  TIFFSetField(tiff, TIFFTAG_SAMPLESPERPIXEL, samples.channels);
  TIFFSetField(tiff, TIFFTAG_BITSPERSAMPLE, 8 * bytes);
  TIFFSetField(tiff, TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
  TIFFSetField(tiff, TIFFTAG_PHOTOMETRIC,
               samples.channels < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB);
  const std::uint16_t alpha = EXTRASAMPLE_UNASSALPHA;
  if (samples.channels % 2 == 0) TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, &alpha);
  if (kind == TiffKind::kBigEndianLzw) TIFFSetField(tiff, TIFFTAG_COMPRESSION, COMPRESSION_LZW);
  if (orientation != 0) TIFFSetField(tiff, TIFFTAG_ORIENTATION, orientation);
  for (int y = 0; y < samples.height; ++y) {
    TIFFWriteScanline(tiff, row_at(samples, y, bytes).data(), y, 0);
  }
  TIFFClose(tiff);
  return std::string(map_file(folder / "a").text());
}

std::string bmp_file(const Samples& samples, bool top_down) {
  const int pitch = (3 * samples.width + 3) / 4 * 4;
  const int height = top_down ? -samples.height : samples.height;
  const std::int32_t header[13] = {
      54 + pitch * samples.height, 0, 54, 40, samples.width, height, 1 | 24 << 16};
  std::string file = "BM" + std::string(reinterpret_cast<const char*>(header), sizeof header);
  for (int y = 0; y < samples.height; ++y) {
    Row row = row_at(samples, top_down ? y : samples.height - 1 - y);
    for (std::size_t i = 0; i < row.size(); i += 3) std::swap(row[i], row[i + 2]);
    row.resize(pitch);
    file.append(row.begin(), row.end());
  }
  return file;
}

std::string big_endian(std::uint32_t number, int bytes) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(number >> 8 * bytes);
  return text;
}

std::string png_chunk(const std::string& type, const std::string& data) {
  const std::string body = type + data;
  return big_endian(data.size()) + body +
         big_endian(crc32(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

std::string with_png_chunks(std::string png, const std::string& chunks) {
  return png.insert(png.find("IDAT") - 4, chunks);
}

std::string deep_png_file(int width, const std::vector<int>& samples) {
  std::string rows;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    rows += big_endian(samples[i], i % width == 0 ? 3 : 2);  // A row starts with its filter, 0.
  }
  uLongf size = compressBound(rows.size());
  std::string packed(size, 0);
  compress(reinterpret_cast<Bytef*>(packed.data()), &size,
           reinterpret_cast<const Bytef*>(rows.data()), rows.size());
  return "\x89PNG\r\n\x1a\n" +
         png_chunk("IHDR", big_endian(width) + big_endian(samples.size() / width) +
                               big_endian(16, 1) + big_endian(0)) +
         png_chunk("IDAT", packed.substr(0, size)) + png_chunk("IEND", "");
}

}  // namespace besra::test
