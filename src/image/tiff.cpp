// What the bands of a TIFF's directory mean.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/error.hpp"
#include "core/text.hpp"
#include "image/raster/alpha.hpp"
#include "image/render.hpp"
#include "image/tiff_file.hpp"

namespace besra {
namespace {

/// The bands that make the picture: its colours, and then any alpha.
struct Bands {
  std::vector<int> chosen;
  Colors colors = Colors::kGray;
  Alpha alpha = Alpha::kNone;
  int left_out = 0;
};

/// The red, green and blue bands as GDAL's metadata names them, for satellites that order them
/// otherwise. Empty unless it names all three.
std::vector<int> named_colors(const TiffFile& file, std::span<const int> bands) {
  const std::string_view metadata = file.text(TIFFTAG_GDAL_METADATA);
  std::vector<int> found;
  for (const std::string_view color : {"Red", "Green", "Blue"}) {
    const std::size_t end = metadata.find(fmt::format(R"(" role="colorinterp">{}<)", color));
    if (end == metadata.npos) return {};
    int band = -1;
    std::from_chars(&metadata[metadata.rfind('"', end - 1) + 1], &metadata[end], band);
    if (std::ranges::count(bands, band) == 0) return {};
    found.push_back(band);
  }
  return found;
}

Bands choose_bands(const TiffFile& file, int photometric) {
  const int count = file.number(TIFFTAG_SAMPLESPERPIXEL);
  std::vector<int> all(count);
  std::iota(all.begin(), all.end(), 0);

  Bands bands;
  int alpha_band = 0;
  std::uint16_t extras = 0;
  const std::uint16_t* kinds = nullptr;
  if (TIFFGetField(file.get(), TIFFTAG_EXTRASAMPLES, &extras, &kinds) != 0) {
    for (int i = std::min<int>(extras, count - 1); i > 0 && bands.alpha == Alpha::kNone; --i) {
      if (kinds[extras - i] == EXTRASAMPLE_ASSOCALPHA) bands.alpha = Alpha::kPremultiplied;
      if (kinds[extras - i] == EXTRASAMPLE_UNASSALPHA) bands.alpha = Alpha::kStraight;
      alpha_band = count - i;
    }
  } else if (photometric == PHOTOMETRIC_RGB && count == 4) {  // As OpenCV writes RGBA.
    bands.alpha = Alpha::kStraight;
    alpha_band = 3;
  }
  if (bands.alpha != Alpha::kNone) std::erase(all, alpha_band);

  const bool is_gray = photometric <= PHOTOMETRIC_MINISBLACK;
  if (photometric == PHOTOMETRIC_RGB || (is_gray && all.size() >= 3)) bands.colors = Colors::kRgb;
  if (photometric == PHOTOMETRIC_SEPARATED) bands.colors = Colors::kCmyk;
  const int colors = static_cast<int>(bands.colors);
  require(all.size() >= colors, "the image has {} bands, and its colours need {}", all.size(),
          colors);
  if (bands.colors == Colors::kRgb) bands.chosen = named_colors(file, all);
  if (bands.chosen.empty()) bands.chosen.assign(all.begin(), all.begin() + colors);
  if (bands.alpha != Alpha::kNone) bands.chosen.push_back(alpha_band);
  bands.left_out = static_cast<int>(all.size()) - colors;
  return bands;
}

/// From SMinSampleValue and SMaxSampleValue, or from the older tags for 16 unsigned bits.
Levels tagged_range(const TiffFile& file, DType dtype) {
  const auto either = [&](ttag_t newer, ttag_t older) -> std::optional<double> {
    if (const auto value = file.find<double>(newer)) return value;
    return dtype == DType::kU16 ? file.find<std::uint16_t>(older) : std::nullopt;
  };
  return {either(TIFFTAG_SMINSAMPLEVALUE, TIFFTAG_MINSAMPLEVALUE).value_or(0),
          either(TIFFTAG_SMAXSAMPLEVALUE, TIFFTAG_MAXSAMPLEVALUE).value_or(0)};
}

/// NaN if there is none.
double no_data_value(const TiffFile& file) {
  const std::string_view text = trim(file.text(TIFFTAG_GDAL_NODATA));
  double value = NAN;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

Raster make_raster(std::int64_t width, std::int64_t height, DType dtype, Colors colors,
                   Alpha alpha) {
  const bool is_rgb = dtype == DType::kU8 && colors == Colors::kRgb && alpha == Alpha::kNone;
  return is_rgb ? make_rgb_raster(width, height) : Raster(width, height, dtype, colors, alpha);
}

template <class Index>
Raster look_up_palette(const TiffFile& file, const Raster& indices) {
  const int bits = file.number(TIFFTAG_BITSPERSAMPLE);
  std::array<const std::uint16_t*, 3> palette{};
  require(
      bits <= 16 && file.number(TIFFTAG_SAMPLEFORMAT) == SAMPLEFORMAT_UINT &&
          TIFFGetField(file.get(), TIFFTAG_COLORMAP, &palette[0], &palette[1], &palette[2]) != 0,
      "the palette is missing or damaged");
  // The entries have 16 bits, but old programs wrote 8.
  const bool are_bytes = std::ranges::all_of(palette, [&](const std::uint16_t* entries) {
    return *std::max_element(entries, entries + (1 << bits)) < 256;
  });
  std::vector<std::array<std::uint8_t, 3>> colors(1 << bits);
  for (std::size_t i = 0; i < colors.size(); ++i) {
    for (int c = 0; c < 3; ++c) colors[i][c] = palette[c][i] >> (are_bytes ? 0 : 8);
  }
  Raster raster =
      make_raster(indices.width(), indices.height(), DType::kU8, Colors::kRgb, indices.alpha);
  const bool has_alpha = indices.alpha != Alpha::kNone;
  const double alpha_gain = 255 / range_of_bits(bits).high;
  const auto* const table = colors.data();
  auto* to = raster.row<std::uint8_t>(0);
  const Index* const end = indices.row<Index>(indices.height());
  for (const Index* from = indices.row<Index>(0); from != end;) {
    std::memcpy(to, &table[*from++], 3);
    to += 3;
    if (has_alpha) *to++ = std::lround(*from++ * alpha_gain);
  }
  return raster;
}

Raster read_samples(TiffFile& file, std::int64_t width, std::int64_t height, int photometric) {
  require(photometric != PHOTOMETRIC_SEPARATED || file.number(TIFFTAG_INKSET) == INKSET_CMYK,
          ErrorCode::kUnsupported, "inks other than CMYK cannot be read");
  const DType dtype = tiff_sample_type(file);
  const Bands bands = choose_bands(file, photometric);
  Raster raster = make_raster(width, height, dtype, bands.colors, bands.alpha);
  raster.set_no_data(no_data_value(file));
  read_tiff_bands(file, bands.chosen, raster);
  if (photometric == PHOTOMETRIC_PALETTE) {
    return dtype == DType::kU8 ? look_up_palette<std::uint8_t>(file, raster)
                               : look_up_palette<std::uint16_t>(file, raster);
  }

  raster.inverted = photometric == PHOTOMETRIC_MINISWHITE;
  raster.bands_left_out = bands.left_out;
  const int bits = file.number(TIFFTAG_BITSPERSAMPLE);
  raster.set_bits(bits);
  drop_measured_alpha(raster);
  if (bits > 8) raster.set_tagged_range(tagged_range(file, dtype));
  std::uint32_t size = 0;
  const std::uint8_t* profile = nullptr;
  if (TIFFGetField(file.get(), TIFFTAG_ICCPROFILE, &size, &profile) != 0) {
    raster.profile.assign(profile, profile + size);
  }
  return raster;
}

/// For YCbCr, L*a*b* and LogLuv, which libtiff converts itself.
Raster read_converted(TiffFile& file, std::uint32_t width, std::uint32_t height) {
  char reason[1024] = "";
  require(TIFFRGBAImageOK(file.get(), reason) != 0, ErrorCode::kUnsupported, "{}", reason);
  Raster raster(width, height, DType::kU8, Colors::kRgb, Alpha::kStraight);
  // Asking for the file's own orientation gives the pixels as stored. The library cannot transpose.
  file.check(TIFFReadRGBAImageOriented(file.get(), width, height, raster.row<std::uint32_t>(0),
                                       file.number(TIFFTAG_ORIENTATION), 1) != 0);
  return raster;
}

}  // namespace

Raster read_tiff_directory(TiffFile& file) {
  const std::uint32_t width = file.find<std::uint32_t>(TIFFTAG_IMAGEWIDTH).value_or(0);
  const std::uint32_t height = file.find<std::uint32_t>(TIFFTAG_IMAGELENGTH).value_or(0);
  check_image_size(width, height);
  require(file.find<std::uint32_t>(TIFFTAG_IMAGEDEPTH).value_or(1) <= 1, ErrorCode::kUnsupported,
          "this is a volume; save its slices as pages");
  const int compression = file.number(TIFFTAG_COMPRESSION);
  require(TIFFIsCODECConfigured(compression) != 0, ErrorCode::kUnsupported,
          "libtiff cannot read compression {}", compression);
  const bool is_fax = compression >= COMPRESSION_CCITTRLE && compression <= COMPRESSION_CCITTFAX4;
  int photometric = file.find<std::uint16_t>(TIFFTAG_PHOTOMETRIC)
                        .value_or(is_fax ? PHOTOMETRIC_MINISWHITE : PHOTOMETRIC_MINISBLACK);
  if (photometric == PHOTOMETRIC_YCBCR && compression == COMPRESSION_JPEG &&
      file.number(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_CONTIG) {
    TIFFSetField(file.get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
    photometric = PHOTOMETRIC_RGB;
  }
  file.forget_errors();
  const bool is_direct = photometric <= PHOTOMETRIC_PALETTE || photometric == PHOTOMETRIC_SEPARATED;
  Raster raster = is_direct ? read_samples(file, width, height, photometric)
                            : read_converted(file, width, height);
  raster.orientation = file.number(TIFFTAG_ORIENTATION);
  return raster;
}

}  // namespace besra
