// Which pictures of a TIFF are pages.
#include <charconv>
#include <limits>

#include "image/codecs.hpp"
#include "image/tiff_file.hpp"

namespace besra {
namespace {

/// How many pictures a description says are behind its directory. ImageJ stores large stacks so,
/// and tifffile "truncated" ones, where the file's size gives the count.
int stacked_count(std::string_view description) {
  constexpr std::string_view kCount = "\nimages=";
  int count = 1;
  if (description.starts_with("ImageJ=")) {
    const std::size_t at = description.find(kCount);
    if (at == description.npos) return 1;
    description.remove_prefix(at + kCount.size());
    std::from_chars(description.data(), description.data() + description.size(), count);
  } else if (description.find(R"("truncated": true)") != description.npos) {
    count = std::numeric_limits<int>::max();
  }
  return std::max(count, 1);
}

class TiffPages : public Pages {
 public:
  explicit TiffPages(FileBytes bytes) : file_(bytes) {
    TIFF* tiff = file_.get();
    const toff_t first = TIFFCurrentDirOffset(tiff);
    const std::vector<toff_t> inner = subdirectories();
    if (TIFFLastDirectory(tiff) != 0) find_stack();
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

  int count() const override { return stacked_ > 1 ? stacked_ : static_cast<int>(pages_.size()); }

  Raster decode(int page) override {
    if (stacked_ > 1) {
      file_.go_to(pages_[0], page * stride_);
    } else {
      file_.go_to(pages_[page]);
    }
    return read_tiff_directory(file_);
  }

 private:
  static constexpr toff_t kLost = 0;

  /// Overviews, thumbnails and masks are not.
  bool is_page() const {
    const std::uint32_t kind = file_.find<std::uint32_t>(TIFFTAG_SUBFILETYPE).value_or(0);
    return (kind & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) == 0;
  }

  void find_stack() {
    const int stated = stacked_count(file_.text(TIFFTAG_IMAGEDESCRIPTION));
    // A picture that was taken out of a stack may keep the description. It has its directory last,
    // or little after its pixels.
    if (stated == 1 || TIFFGetStrileOffset(file_.get(), 0) < TIFFCurrentDirOffset(file_.get()))
      return;
    const std::uint64_t room = file_.plain_strips().size();
    const std::uint64_t plane = file_.plane_bytes();
    if (plane == 0 || plane > room) return;
    stride_ = plane * file_.plane_count();
    if (room < stride_ + stride_ / 2) return;
    // The first picture that is cut short or missing counts, and fails.
    const bool is_counted = stated < std::numeric_limits<int>::max();
    stacked_ = static_cast<int>(
        std::min<std::uint64_t>(stated, (room + stride_ - (is_counted ? 0 : 1)) / stride_));
  }

  std::vector<toff_t> subdirectories() const {
    std::uint16_t count = 0;
    const toff_t* offsets = nullptr;
    if (TIFFGetField(file_.get(), TIFFTAG_SUBIFD, &count, &offsets) == 0) return {};
    return {offsets, offsets + count};
  }

  TiffFile file_;
  std::vector<toff_t> pages_;
  int stacked_ = 1;  ///< The pictures behind the only directory, `stride_` bytes apart.
  std::uint64_t stride_ = 0;
};

}  // namespace

std::unique_ptr<Pages> open_tiff(FileBytes file) { return std::make_unique<TiffPages>(file); }

Raster decode_tiff_directory(FileBytes file, std::uint64_t offset) {
  TiffFile tiff(file);
  tiff.go_to(offset);
  return read_tiff_directory(tiff);
}

}  // namespace besra
