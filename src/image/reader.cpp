#include <utility>

#include "besra/image.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/log.hpp"
#include "image/formats.hpp"
#include "image/render.hpp"

namespace besra {
namespace {

Image first_page(ImageReader reader, std::string_view name) {
  Image image = *reader.next();
  if (reader.page_count() > 1) {
    warn("{} holds {} pictures, and this call takes only the first; an ImageReader gives them all",
         name, reader.page_count());
  }
  return image;
}

}  // namespace

struct ImageReader::State {
  State(Bytes content, const std::string& path, const ImageOptions& options)
      : file(std::move(content)), options(options), where(path.empty() ? "" : path + ": ") {
    if (options.levels) check_levels(*options.levels);
    const FileBytes bytes(reinterpret_cast<const std::uint8_t*>(file.span.data()), file.size());
    const auto find_format = [&] { return picture_format(bytes); };
    const PictureFormat format = path.empty() ? find_format() : with_context(path, find_format);
    where += format.name;
    with_context(where, [&] {
      pages = format.open(bytes);
      require(pages->count() > 0, "the file holds no picture");
    });
  }

  Image decode(int page) {
    Raster raster = pages->decode(page);
    if (raster.bands_left_out > 0 && !std::exchange(told_of_bands, true)) {
      warn("{}: the picture is made of {} of its {} bands", where, raster.color_count(),
           raster.color_count() + raster.bands_left_out);
    }
    return render(std::move(raster), options);
  }

  Bytes file;
  ImageOptions options;
  std::string where;
  std::unique_ptr<Pages> pages;
  int next_page = 0;
  bool told_of_bands = false;
};

ImageReader::ImageReader(const fs::path& path, const ImageOptions& options)
    : state_(std::make_unique<State>(map_file(path), path.string(), options)) {}

ImageReader::ImageReader(std::span<const std::byte> bytes, const ImageOptions& options)
    : state_(std::make_unique<State>(Bytes{bytes}, "", options)) {}

ImageReader::ImageReader(ImageReader&&) noexcept = default;
ImageReader& ImageReader::operator=(ImageReader&&) noexcept = default;
ImageReader::~ImageReader() = default;

int ImageReader::page_count() const { return state_->pages->count(); }

bool ImageReader::is_animation() const { return page_count() > 1 && state_->pages->are_frames(); }

std::optional<Image> ImageReader::next() {
  const int count = page_count();
  if (state_->next_page == count) return std::nullopt;
  const int page = state_->next_page++;
  try {
    return state_->decode(page);
  } catch (const std::exception&) {
    if (count == 1) rethrow_at(state_->where);
    if (is_animation()) state_->next_page = count;
    rethrow_at(fmt::format("{}: {} {} of {}", state_->where, is_animation() ? "frame" : "page",
                           page + 1, count));
  }
}

Image decode_image(std::span<const std::byte> bytes) { return decode_image(bytes, {}); }

Image decode_image(std::span<const std::byte> bytes, const ImageOptions& options) {
  return first_page(ImageReader(bytes, options), "the file");
}

Image read_image(const fs::path& path) { return read_image(path, {}); }

Image read_image(const fs::path& path, const ImageOptions& options) {
  return first_page(ImageReader(path, options), path.string());
}

}  // namespace besra
