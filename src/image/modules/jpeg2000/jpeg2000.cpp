#include <openjpeg.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/convert.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "image/raster/alpha.hpp"
#include "image/raster/pages.hpp"

namespace besra {
namespace {

using Decoded = std::unique_ptr<opj_image_t, void (*)(opj_image_t*)>;
using Stream = std::unique_ptr<opj_stream_t, void (*)(opj_stream_t*)>;

struct Source {
  FileBytes file;
  std::size_t position = 0;

  static Source& of(void* user) { return *static_cast<Source*>(user); }
};

Stream stream_of(Source& source) {
  Stream stream(opj_stream_create(1 << 16, OPJ_TRUE), opj_stream_destroy);
  if (!stream) throw std::bad_alloc();
  opj_stream_set_user_data(stream.get(), &source, nullptr);
  opj_stream_set_user_data_length(stream.get(), source.file.size());
  opj_stream_set_read_function(stream.get(), [](void* out, OPJ_SIZE_T size, void* user) {
    auto& [file, position] = Source::of(user);
    if (position >= file.size()) return static_cast<OPJ_SIZE_T>(-1);
    size = std::min(size, file.size() - position);
    std::copy_n(&file[position], size, static_cast<std::uint8_t*>(out));
    position += size;
    return size;
  });
  opj_stream_set_skip_function(stream.get(), [](OPJ_OFF_T size, void* user) {
    Source::of(user).position += size;
    return size;
  });
  opj_stream_set_seek_function(stream.get(), [](OPJ_OFF_T position, void* user) -> OPJ_BOOL {
    Source::of(user).position = position;
    return position <= Source::of(user).file.size() ? OPJ_TRUE : OPJ_FALSE;
  });
  return stream;
}

Decoded decode_components(FileBytes file, bool is_bare) {
  const std::unique_ptr<opj_codec_t, void (*)(opj_codec_t*)> codec(
      opj_create_decompress(is_bare ? OPJ_CODEC_J2K : OPJ_CODEC_JP2), opj_destroy_codec);
  if (!codec) throw std::bad_alloc();
  std::array<char, 256> first_error{};
  opj_set_error_handler(
      codec.get(),
      [](const char* message, void* user) {
        auto& kept = *static_cast<decltype(first_error)*>(user);
        if (kept[0] == 0) std::snprintf(kept.data(), kept.size(), "%s", message);
      },
      &first_error);
  const auto check = [&](OPJ_BOOL succeeded) {
    require(succeeded != 0 && first_error[0] == 0, "the file is damaged or cut short: {}",
            printable(trim(first_error.data())));
  };
  opj_dparameters_t parameters;
  opj_set_default_decoder_parameters(&parameters);
  check(opj_setup_decoder(codec.get(), &parameters));
  check(opj_decoder_set_strict_mode(codec.get(), OPJ_TRUE));

  Source source{file};
  const Stream stream = stream_of(source);
  opj_image_t* header = nullptr;
  const OPJ_BOOL has_header = opj_read_header(stream.get(), codec.get(), &header);
  Decoded image(header, opj_image_destroy);
  check(has_header);
  const std::int64_t width = std::int64_t{image->x1} - image->x0;
  const std::int64_t height = std::int64_t{image->y1} - image->y0;
  check_image_size(width, height);
  require(width * height * image->numcomps <= limits::kImageSamples, ErrorCode::kLimitExceeded,
          "the image is past the limit of {} samples in all its bands", limits::kImageSamples);
  check(opj_decode(codec.get(), stream.get(), image.get()));
  check(opj_end_decompress(codec.get(), stream.get()));
  return image;
}

using Components = std::vector<const opj_image_comp_t*>;

/// Row `y` of `component`, on the grid and in the range of `model`, into every `step`th of `out`.
void read_row(const opj_image_comp_t& component, const opj_image_comp_t& model, std::uint64_t y,
              double* out, std::size_t step) {
  const Levels from = range_of_bits(static_cast<int>(component.prec), component.sgnd != 0);
  const Levels to = range_of_bits(static_cast<int>(model.prec));
  const double gain = to.high / (from.high - from.low);
  const auto nearest = [](std::uint64_t at, std::uint64_t size) { return std::min(at, size - 1); };
  const OPJ_INT32* row =
      component.data + nearest(y * model.dy / component.dy, component.h) * component.w;
  for (std::uint64_t x = 0; x < model.w; ++x) {
    const std::uint64_t at = model.dx == component.dx ? x : x * model.dx / component.dx;
    out[x * step] = (row[nearest(at, component.w)] - from.low) * gain;
  }
}

/// sYCC is BT.601 at full range.
void ycc_to_rgb(std::span<double> row, std::size_t channels, double most) {
  for (std::size_t i = 0; i < row.size(); i += channels) {
    const double luma = row[i];
    const double blue = row[i + 1] - (most + 1) / 2;
    const double red = row[i + 2] - (most + 1) / 2;
    row[i] = luma + 1.402 * red;
    row[i + 1] = luma - 0.344136 * blue - 0.714136 * red;
    row[i + 2] = luma + 1.772 * blue;
  }
}

void fill(Raster& raster, const Components& components, bool is_ycc) {
  const opj_image_comp_t& model = *components[0];
  const double most = range_of_bits(static_cast<int>(model.prec)).high;
  const double low = range_of_bits(static_cast<int>(model.prec), model.sgnd != 0).low;
  std::vector<double> row(components.size() * model.w);
  for (int y = 0; y < raster.height(); ++y) {
    for (std::size_t c = 0; c < components.size(); ++c) {
      read_row(*components[c], model, y, &row[c], components.size());
    }
    if (is_ycc) ycc_to_rgb(row, components.size(), most);
    for (double& value : row) value = std::floor(std::clamp(value, 0.0, most) + 0.5) + low;
    convert_elements(DType::kF64, row.data(), raster.samples.dtype(), raster.row<std::byte>(y),
                     std::ssize(row));
  }
}

Raster decode_jpeg2000(FileBytes file) {
  const bool is_bare = file[0] == 0xff;
  const Decoded image = decode_components(file, is_bare);
  Components bands;
  const opj_image_comp_t* alpha = nullptr;
  for (const opj_image_comp_t& component : std::span(image->comps, image->numcomps)) {
    require(component.data != nullptr && component.w > 0 && component.h > 0,
            "the file is damaged or cut short");
    // A bare codestream has no way to name its alpha, and viewers take the last of 2 or 4.
    const bool is_last = image->numcomps <= 4 && bands.size() + 1 == image->numcomps;
    const bool is_alpha = component.alpha != 0 || (is_bare && is_last && bands.size() % 2 == 1);
    if (is_alpha && alpha == nullptr && !bands.empty()) {
      alpha = &component;
    } else {
      bands.push_back(&component);
    }
  }
  require(!bands.empty(), "the file holds no picture");
  require(image->color_space != OPJ_CLRSPC_EYCC, ErrorCode::kUnsupported,
          "pictures in e-sYCC cannot be read");

  Colors colors = bands.size() >= 3 ? Colors::kRgb : Colors::kGray;
  if (image->color_space == OPJ_CLRSPC_CMYK && bands.size() >= 4) colors = Colors::kCmyk;
  const opj_image_comp_t& first = *bands[0];
  const bool is_ycc =
      colors == Colors::kRgb && (image->color_space == OPJ_CLRSPC_SYCC || bands[1]->dx > first.dx);
  const int bits = static_cast<int>(first.prec);
  constexpr DType kTypes[][3] = {{DType::kU8, DType::kU16, DType::kU32},
                                 {DType::kI8, DType::kI16, DType::kI32}};
  const DType dtype = kTypes[first.sgnd != 0 ? 1 : 0][bits <= 8 ? 0 : (bits <= 16 ? 1 : 2)];
  Alpha kind = Alpha::kNone;
  if (alpha != nullptr) kind = alpha->alpha == 2 ? Alpha::kPremultiplied : Alpha::kStraight;
  Raster raster(first.w, first.h, dtype, colors, kind);
  raster.bands_left_out = static_cast<int>(bands.size()) - raster.color_count();
  bands.resize(raster.color_count());
  if (alpha != nullptr) bands.push_back(alpha);
  fill(raster, bands, is_ycc);

  raster.set_bits(bits);
  drop_measured_alpha(raster);
  if (image->icc_profile_buf != nullptr) {
    raster.profile.assign(image->icc_profile_buf, image->icc_profile_buf + image->icc_profile_len);
  }
  return raster;
}

}  // namespace
}  // namespace besra

extern "C" BESRA_API const besra::CodecModule* besra_jpeg2000_module() {
  return &besra::kCodecModule<besra::open_single<besra::decode_jpeg2000>>;
}
