// Which directories of a TIFF are pages, and what their bands mean.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "core/error.hpp"
#include "core/text.hpp"
#include "image/codecs.hpp"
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
  Raster raster(indices.width(), indices.height(), DType::kU8, Colors::kRgb, indices.alpha);
  const int channels = indices.channels();
  const double alpha_gain = 255 / range_of_bits(bits).high;
  std::vector<double> row(static_cast<std::size_t>(indices.width()) * channels);
  auto* to = raster.row<std::uint8_t>(0);
  for (int y = 0; y < indices.height(); ++y) {
    indices.read_row(y, row);
    for (std::size_t i = 0; i < row.size(); i += channels) {
      for (const auto* entries : palette) {
        *to++ = entries[static_cast<int>(row[i])] >> (are_bytes ? 0 : 8);
      }
      if (channels == 2) *to++ = std::lround(row[i + 1] * alpha_gain);
    }
  }
  return raster;
}

Raster read_samples(TiffFile& file, std::int64_t width, std::int64_t height, int photometric) {
  require(photometric != PHOTOMETRIC_SEPARATED || file.number(TIFFTAG_INKSET) == INKSET_CMYK,
          ErrorCode::kUnsupported, "inks other than CMYK cannot be read");
  const DType dtype = tiff_sample_type(file);
  const Bands bands = choose_bands(file, photometric);
  Raster raster = dtype == DType::kU8 && bands.colors == Colors::kRgb && bands.alpha == Alpha::kNone
                      ? make_rgb_raster(width, height)
                      : Raster(width, height, dtype, bands.colors, bands.alpha);
  raster.set_no_data(no_data_value(file));
  read_tiff_bands(file, bands.chosen, raster);
  if (photometric == PHOTOMETRIC_PALETTE) return look_up_palette(file, raster);

  raster.inverted = photometric == PHOTOMETRIC_MINISWHITE;
  raster.bands_left_out = bands.left_out;
  const int bits = file.number(TIFFTAG_BITSPERSAMPLE);
  raster.set_bits(bits);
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

Raster read_directory(TiffFile& file) {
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

class TiffPages : public Pages {
 public:
  explicit TiffPages(FileBytes bytes) : file_(bytes) {
    TIFF* tiff = file_.get();
    const toff_t first = TIFFCurrentDirOffset(tiff);
    const std::vector<toff_t> inner = subdirectories();
    for (;;) {
      if (is_page()) pages_.push_back(TIFFCurrentDirOffset(tiff));
      if (TIFFLastDirectory(tiff) != 0) break;
      if (TIFFReadDirectory(tiff) != 0) continue;
      // The pages before a broken link are sound. It counts as one more, which fails.
      pages_.push_back(kLost);
      break;
    }
    if (!pages_.empty()) return;
    // Cameras start with a thumbnail, and keep the picture below it.
    for (const toff_t offset : inner) {
      if (TIFFSetSubDirectory(tiff, offset) == 0 || is_page()) pages_.push_back(offset);
    }
    if (pages_.empty()) pages_.push_back(first);
  }

  int count() const override { return static_cast<int>(pages_.size()); }

  Raster decode(int page) override {
    file_.forget_errors();
    if (pages_[page] == kLost || TIFFSetSubDirectory(file_.get(), pages_[page]) == 0) {
      file_.check(false);
    }
    return read_directory(file_);
  }

 private:
  static constexpr toff_t kLost = 0;

  /// Overviews, thumbnails and masks are not.
  bool is_page() const {
    const std::uint32_t kind = file_.find<std::uint32_t>(TIFFTAG_SUBFILETYPE).value_or(0);
    return (kind & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) == 0;
  }

  std::vector<toff_t> subdirectories() const {
    std::uint16_t count = 0;
    const toff_t* offsets = nullptr;
    if (TIFFGetField(file_.get(), TIFFTAG_SUBIFD, &count, &offsets) == 0) return {};
    return {offsets, offsets + count};
  }

  TiffFile file_;
  std::vector<toff_t> pages_;
};

}  // namespace

std::unique_ptr<Pages> open_tiff(FileBytes file) { return std::make_unique<TiffPages>(file); }

}  // namespace besra
