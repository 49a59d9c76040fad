#include "image/formats.hpp"

#include <algorithm>
#include <array>
#include <fstream>

#include "core/module.hpp"
#include "image/codecs.hpp"
#include "image/raster/brands.hpp"

namespace besra {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kToBuild = "install its library, as scripts/setup does, and build again";
constexpr ModuleName kGif{"gif", "GIF module", kToBuild, "giflib"};
constexpr ModuleName kHeif{"heif", "HEIC and AVIF module", kToBuild, "libheif and libavif"};
constexpr ModuleName kJpeg2000{"jpeg2000", "JPEG 2000 module", kToBuild, "OpenJPEG"};
constexpr ModuleName kJxl{"jxl", "JPEG XL module", kToBuild, "libjxl"};
constexpr ModuleName kPnm{"pnm", "PNM module", kToBuild, "libnetpbm"};

template <const ModuleName& kModule>
std::unique_ptr<Pages> open_in(FileBytes file) {
  static const auto& module = load_module<CodecModule>(kModule);
  return module.open(file);
}

/// Whether the file is a sequence of frames that only FFmpeg decodes.
bool is_hevc_sequence(std::string_view start) {
  return has_brand(start, "hevc") || has_brand(start, "hevx");
}

bool is_netpbm(std::string_view start, std::string_view kinds) {
  return start.size() > 2 && start[0] == 'P' && kinds.find(start[1]) != kinds.npos &&
         " \t\r\n#"sv.find(start[2]) != kinds.npos;
}

struct Signature {
  PictureFormat format;  ///< Without a decoder for files that are only named in errors.
  bool may_move = false;
};

std::optional<Signature> signature_of(std::string_view start) {
  const auto has = [&](std::string_view bytes, std::size_t offset = 0) {
    return start.substr(std::min(offset, start.size())).starts_with(bytes);
  };
  if (has("\xff\xd8\xff")) return {{{"JPEG", open_jpeg}}};
  if (has("\x89PNG")) return {{{"PNG", open_png}}};
  if (has("WEBP", 8)) return {{{"WebP", open_webp}}};
  if (has("BM")) return {{{"BMP", open_single<decode_bmp>}}};
  if (has("II*\0"sv) || has("MM\0*"sv) || has("II+\0"sv) || has("MM\0+"sv)) {
    return {{{"TIFF", open_tiff}}};
  }
  if (has("GIF8")) return {{{"GIF", open_in<kGif>}, true}};
  if (has("jP  ", 4) || has("\xff\x4f\xff\x51")) return {{{"JPEG 2000", open_in<kJpeg2000>}}};
  if (has("JXL ", 4) || has("\xff\x0a")) return {{{"JPEG XL", open_in<kJxl>}}};
  if (is_netpbm(start, "1234567")) return {{{"PNM", open_in<kPnm>}}};
  if (is_netpbm(start, "Ff")) return {{{"PFM", open_single<decode_pfm>}}};
  if (has_brand(start, "avis")) return {{{"AVIF", open_in<kHeif>}, true}};
  if (has_brand(start, "avif")) return {{{"AVIF", open_in<kHeif>}}};
  if (!is_hevc_sequence(start) && (has("ftyphei", 4) || has_brand(start, "mif1"))) {
    return {{{"HEIC", open_in<kHeif>}}};
  }
  if (has("ftyp", 4)) return {{{"a video", nullptr}, true}};
  if (has("%PDF")) return {{{"a PDF document", nullptr}}};
  if (has("version https://git-lfs")) return {{{"a Git LFS pointer", nullptr}}};
  return std::nullopt;
}

}  // namespace

std::string start_of(const std::filesystem::path& path) {
  std::array<char, 128> bytes{};
  return {bytes.data(),
          static_cast<std::size_t>(std::ifstream(path).read(bytes.data(), bytes.size()).gcount())};
}

bool has_picture_signature(std::string_view start) {
  const auto signature = signature_of(start);
  return signature && signature->format.open != nullptr;
}

bool has_still_signature(std::string_view start) {
  const auto signature = signature_of(start);
  return signature && !signature->may_move;
}

bool is_playable_animation(const std::filesystem::path& path) {
  const std::string start = start_of(path);
  if (!has_picture_signature(start) || has_still_signature(start)) return false;
  try {
    return ImageReader(path).is_animation();
  } catch (const Error&) {
    return false;  // Reading it as a picture then reports the cause.
  }
}

PictureFormat picture_format(FileBytes file) {
  require(!file.empty(), "the file is empty");
  const auto signature = signature_of(text_of(file));
  require(signature.has_value(), "this is not a {} image", kPictureFormats);
  require(signature->format.open != nullptr, ErrorCode::kUnsupported,
          "this is {}, and not a {} image", signature->format.name, kPictureFormats);
  return signature->format;
}

}  // namespace besra
