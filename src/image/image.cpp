#include "besra/image.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/url.hpp"
#include "image/codecs.hpp"
#include "image/pixel_format.hpp"
#include "image/preprocess.hpp"
#include "image/row_reader.hpp"

namespace besra {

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

void write_image(const std::filesystem::path& path, const Image& image) {
  refuse_url(path.string());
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
