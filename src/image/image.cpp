#include "besra/image.hpp"

#include <algorithm>

#include <string_view>

#include "core/error.hpp"
#include "core/text.hpp"
#include "image/codecs.hpp"
#include "image/pixel_format.hpp"
#include "image/preprocess.hpp"
#include "image/row_reader.hpp"

namespace besra {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view name;
  std::size_t offset;
  std::string_view bytes;
  StoredImage (*decode)(FileBytes) = nullptr;  ///< None for formats that are only named in errors.
  bool may_move = false;
};

constexpr Signature kSignatures[] = {
    {"JPEG", 0, "\xff\xd8\xff", decode_jpeg},
    {"PNG", 0, "\x89PNG", decode_png},
    {"WebP", 8, "WEBP", decode_webp},
    {"BMP", 0, "BM", decode_bmp},
    {"TIFF", 0, "II*\0"sv, decode_tiff},
    {"TIFF", 0, "MM\0*"sv, decode_tiff},
    {"TIFF", 0, "II+\0"sv, decode_tiff},
    {"TIFF", 0, "MM\0+"sv, decode_tiff},
    {"a GIF image", 0, "GIF8", nullptr, true},
    {"a HEIC image", 4, "ftyphei"},
    {"a HEIF image", 4, "ftypmif1"},
    {"an AVIF image", 4, "ftypavi"},
    {"a video", 4, "ftyp", nullptr, true},
    {"a JPEG 2000 image", 4, "jP  "},
    {"a JPEG XL image", 4, "JXL "},
    {"a JPEG XL image", 0, "\xff\x0a"},
    {"a PDF document", 0, "%PDF"},
    {"a Git LFS pointer", 0, "version https://git-lfs"},
};

const Signature* signature_of(std::string_view start) {
  const auto* found = std::ranges::find_if(kSignatures, [&](const Signature& format) {
    return start.substr(std::min(format.offset, start.size())).starts_with(format.bytes);
  });
  return found == std::end(kSignatures) ? nullptr : found;
}

}  // namespace

Image::Image(int width, int height) : width_(width), height_(height) {
  require(width > 0 && height > 0, ErrorCode::kInvalidArgument,
          "an image's size must be positive, not {}x{}", width, height);
  check_image_size(width, height);
  pixels_.resize(std::size_t{3} * width * height);
}

Image::Image(const ImageView& view) : Image(view.width, view.height) {
  require(!view.on_device, ErrorCode::kInvalidArgument, "cannot copy an image from a GPU's memory");
  RowReader reader;
  reader.reset(resolved(view), 3, ColorOrder::kRgb, row_kernels(active_isa()));
  std::vector<std::uint8_t> row(3 * width_ + kRowSlack);
  for (int y = 0; y < height_; ++y) {
    reader.seek(y);
    reader.copy(row.data());
    std::copy_n(row.data(), 3 * width_, row_of(*this, y));
  }
}

bool has_still_signature(std::string_view start) {
  const Signature* format = signature_of(start);
  return format != nullptr && !format->may_move;
}

Image decode_image(std::span<const std::byte> bytes) {
  require(!bytes.empty(), "the file is empty");
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const FileBytes file(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  const Signature* format = signature_of(text);
  require(format != nullptr, "this is not a JPEG, PNG, WebP, BMP or TIFF image");
  require(format->decode != nullptr, ErrorCode::kUnsupported,
          "this is {}, but only JPEG, PNG, WebP, BMP and TIFF images can be read", format->name);
  return with_context(format->name, [&] { return upright(format->decode(file)); });
}

Image read_image(const std::filesystem::path& path) {
  const Bytes file = map_file(path);
  return with_context(path.string(), [&] { return decode_image(file.span); });
}

void write_image(const std::filesystem::path& path, const Image& image) {
  const std::vector<std::uint8_t> file = with_context(path.string(), [&] {
    const std::string extension = lowercase(path.extension().string());
    require(extension == ".png" || extension == ".jpg" || extension == ".jpeg",
            ErrorCode::kInvalidArgument, "an image's name must end in .jpg, .jpeg or .png");
    require(!image.pixels().empty(), ErrorCode::kInvalidArgument, "the image has no pixels");
    return extension == ".png" ? encode_png(image) : encode_jpeg(image);
  });
  write_file(path, std::as_bytes(std::span(file)));
}

}  // namespace besra
