#include <libheif/heif.h>

#include <algorithm>
#include <bit>

#include "core/error.hpp"
#include "image/modules/heif/decoders.hpp"

namespace besra {
namespace {

using Handle = std::unique_ptr<heif_image_handle, void (*)(const heif_image_handle*)>;

void check(const heif_error& error) {
  if (error.code == heif_error_Ok) return;
  // Later releases keep their decoders in packages of their own.
  require(error.subcode != heif_suberror_Unsupported_codec &&
              error.code != heif_error_Plugin_loading_error,
          ErrorCode::kUnsupported,
          "libheif has no decoder for this file; install libheif-plugin-libde265 for HEIC, or "
          "libheif-plugin-dav1d for AVIF ({})",
          error.message);
  ErrorCode code = ErrorCode::kInvalidData;
  if (error.code == heif_error_Unsupported_feature) code = ErrorCode::kUnsupported;
  if (error.subcode == heif_suberror_Security_limit_exceeded) code = ErrorCode::kLimitExceeded;
  fail(code, "{}", error.message);
}

heif_chroma layout_of(bool is_deep, bool has_alpha) {
  static_assert(std::endian::native == std::endian::little);
  if (is_deep) {
    return has_alpha ? heif_chroma_interleaved_RRGGBBAA_LE : heif_chroma_interleaved_RRGGBB_LE;
  }
  return has_alpha ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB;
}

void read_colors(const heif_image_handle* handle, const heif_image* image, Raster& raster) {
  raster.profile.resize(heif_image_handle_get_raw_color_profile_size(handle));
  if (!raster.profile.empty()) {
    check(heif_image_handle_get_raw_color_profile(handle, raster.profile.data()));
  }
  // What the container does not say, the coded picture may.
  heif_color_profile_nclx* nclx = nullptr;
  if (heif_image_handle_get_nclx_color_profile(handle, &nclx).code == heif_error_Ok ||
      heif_image_get_nclx_color_profile(image, &nclx).code == heif_error_Ok) {
    raster.coding = {nclx->color_primaries, nclx->transfer_characteristics};
    heif_nclx_color_profile_free(nclx);
  }
}

class HeifPages : public Pages {
 public:
  explicit HeifPages(FileBytes file) {
    static const heif_error started = heif_init(nullptr);
    static_cast<void>(started);  // A plug-in that fails to load matters only to files that need it.
    context_.reset(heif_context_alloc());
    check(heif_context_read_from_memory_without_copy(context_.get(), file.data(), file.size(),
                                                     nullptr));
    ids_.resize(heif_context_get_number_of_top_level_images(context_.get()));
    heif_context_get_list_of_top_level_image_IDs(context_.get(), ids_.data(), count());
    heif_item_id primary = 0;
    check(heif_context_get_primary_image_ID(context_.get(), &primary));
    std::ranges::stable_partition(ids_, [&](heif_item_id id) { return id == primary; });
  }

  int count() const override { return static_cast<int>(ids_.size()); }

  /// The library crops, turns and mirrors. The standard has it ignore the turn in EXIF.
  Raster decode(int page) override {
    heif_image_handle* found = nullptr;
    check(heif_context_get_image_handle(context_.get(), ids_[page], &found));
    const Handle handle(found, heif_image_handle_release);
    check_image_size(heif_image_handle_get_ispe_width(found),
                     heif_image_handle_get_ispe_height(found));
    const bool is_deep = heif_image_handle_get_luma_bits_per_pixel(found) > 8;
    Alpha alpha = Alpha::kNone;
    if (heif_image_handle_has_alpha_channel(found) != 0) {
      alpha = heif_image_handle_is_premultiplied_alpha(found) != 0 ? Alpha::kPremultiplied
                                                                   : Alpha::kStraight;
    }

    heif_image* image = nullptr;
    check(heif_decode_image(found, &image, heif_colorspace_RGB,
                            layout_of(is_deep, alpha != Alpha::kNone), nullptr));
    const std::unique_ptr<heif_image, void (*)(const heif_image*)> owner(image, heif_image_release);
    constexpr heif_channel kAll = heif_channel_interleaved;
    Raster raster(heif_image_get_width(image, kAll), heif_image_get_height(image, kAll),
                  is_deep ? DType::kU16 : DType::kU8, Colors::kRgb, alpha);
    int pitch = 0;
    const std::uint8_t* rows = heif_image_get_plane_readonly(image, kAll, &pitch);
    require(rows != nullptr && pitch >= raster.row_bytes(), "the picture's data is damaged");
    for (std::size_t y = 0; y < raster.height(); ++y) {
      std::copy_n(rows + y * pitch, raster.row_bytes(), raster.row<std::uint8_t>(y));
    }
    if (is_deep) raster.set_bits(heif_image_get_bits_per_pixel_range(image, kAll));
    read_colors(found, image, raster);
    return raster;
  }

 private:
  std::unique_ptr<heif_context, void (*)(heif_context*)> context_{nullptr, heif_context_free};
  std::vector<heif_item_id> ids_;
};

}  // namespace

std::unique_ptr<Pages> open_with_libheif(FileBytes file) {
  return std::make_unique<HeifPages>(file);
}

}  // namespace besra
