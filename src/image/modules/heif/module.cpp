#include "core/error.hpp"
#include "image/modules/heif/decoders.hpp"
#include "image/raster/brands.hpp"

namespace besra {
namespace {

/// libavif is what browsers show AVIF with, but it sees only one of a file's still pictures.
std::unique_ptr<Pages> open_heif(FileBytes file) {
  if (has_brand(text_of(file), "avis")) return open_with_libavif(file);
  if (!has_brand(text_of(file), "avif")) return open_with_libheif(file);
  try {
    if (auto pages = open_with_libheif(file); pages->count() > 1) return pages;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): libavif judges the file.
  }
  return open_with_libavif(file);
}

}  // namespace
}  // namespace besra

extern "C" BESRA_API const besra::CodecModule* besra_heif_module() {
  return &besra::kCodecModule<besra::open_heif>;
}
