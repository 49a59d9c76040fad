#include <gif_lib.h>

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "image/raster/animation.hpp"
#include "image/raster/pages.hpp"

namespace besra {
namespace {

/// One pass through a file.
class Stream {
 public:
  explicit Stream(FileBytes file) : rest_(file) {
    int error = 0;
    gif_ = DGifOpen(this, read, &error);
    if (gif_ == nullptr) fail_by(error);
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { DGifCloseFile(gif_, nullptr); }

  const GifFileType& gif() const { return *gif_; }

  /// Reads the next frame's header, and gives how to show it. Nothing at the end.
  std::optional<GraphicsControlBlock> find_frame() {
    GraphicsControlBlock control{.TransparentColor = NO_TRANSPARENT_COLOR};
    if (rest_.empty()) return std::nullopt;  // Only the closing byte is missing.
    for (;;) {
      GifRecordType type = UNDEFINED_RECORD_TYPE;
      check(DGifGetRecordType(gif_, &type));
      if (type == TERMINATE_RECORD_TYPE) return std::nullopt;
      if (type == IMAGE_DESC_RECORD_TYPE) break;
      int kind = 0;
      GifByteType* block = nullptr;
      check(DGifGetExtension(gif_, &kind, &block));
      if (kind == GRAPHICS_EXT_FUNC_CODE && block != nullptr) {
        DGifExtensionToGCB(block[0], block + 1, &control);
      }
      while (block != nullptr) check(DGifGetExtensionNext(gif_, &block));
    }
    check(DGifGetImageHeader(gif_));
    return control;
  }

  void skip_pixels() {
    int code_size = 0;
    GifByteType* block = nullptr;
    check(DGifGetCode(gif_, &code_size, &block));
    while (block != nullptr) check(DGifGetCodeNext(gif_, &block));
  }

  Raster read_pixels(int transparent) {
    const GifImageDesc& frame = gif_->Image;
    const ColorMapObject* map = frame.ColorMap != nullptr ? frame.ColorMap : gif_->SColorMap;
    require(map != nullptr, "the picture has no palette");
    std::array<std::array<std::uint8_t, 4>, 256> palette{};
    for (int i = 0; i < std::ssize(palette); ++i) {
      const GifColorType color = i < map->ColorCount ? map->Colors[i] : GifColorType{};
      if (i != transparent) palette[i] = {color.Red, color.Green, color.Blue, 255};
    }

    Raster raster(frame.Width, frame.Height, DType::kU8, Colors::kRgb, Alpha::kStraight);
    std::vector<GifPixelType> indices(frame.Width);
    const auto read_rows = [&](int first, int step) {
      for (int y = first; y < frame.Height; y += step) {
        check(DGifGetLine(gif_, indices.data(), frame.Width));
        auto* to = raster.row<std::uint8_t>(y);
        for (const GifPixelType index : indices) to = std::ranges::copy(palette[index], to).out;
      }
    };
    if (frame.Interlace) {
      for (const auto& [first, step] : {std::pair{0, 8}, {4, 8}, {2, 4}, {1, 2}}) {
        read_rows(first, step);
      }
    } else {
      read_rows(0, 1);
    }
    return raster;
  }

 private:
  static int read(GifFileType* gif, GifByteType* out, int size) {
    auto& self = *static_cast<Stream*>(gif->UserData);
    self.ran_out_ |= size > self.rest_.size();
    if (self.ran_out_) return 0;
    std::copy_n(self.rest_.data(), size, out);
    self.rest_ = self.rest_.subspan(size);
    return size;
  }

  void check(int status) const {
    if (status != GIF_OK) fail_by(gif_->Error);
  }

  [[noreturn]] void fail_by(int error) const {
    require(!ran_out_, "the file is cut short");
    const char* message = GifErrorString(error);
    fail(ErrorCode::kInvalidData, "{}", message != nullptr ? message : "the file is damaged");
  }

  FileBytes rest_;
  bool ran_out_ = false;
  GifFileType* gif_ = nullptr;
};

class GifPages : public Pages {
 public:
  explicit GifPages(FileBytes file) : stream_(file) {
    for (Stream ahead(file); ahead.find_frame(); ++count_) ahead.skip_pixels();
  }

  int count() const override { return count_; }
  bool are_frames() const override { return true; }

  Raster decode(int /*page*/) override {
    const GraphicsControlBlock control = stream_.find_frame().value();
    const GifFileType& gif = stream_.gif();
    if (!animation_) {
      // Browsers widen a screen that is too small for the first frame.
      const int width = std::max(gif.SWidth, gif.Image.Left + gif.Image.Width);
      const int height = std::max(gif.SHeight, gif.Image.Top + gif.Image.Height);
      check_image_size(width, height);
      animation_.emplace(width, height);
    }
    Animation::Placement placement{gif.Image.Left, gif.Image.Top};
    using enum Animation::Disposal;
    if (control.DisposalMode == DISPOSE_BACKGROUND) placement.disposal = kClear;
    if (control.DisposalMode == DISPOSE_PREVIOUS) placement.disposal = kRestore;
    return animation_->add(stream_.read_pixels(control.TransparentColor), placement);
  }

 private:
  Stream stream_;
  int count_ = 0;
  std::optional<Animation> animation_;
};

std::unique_ptr<Pages> open_gif(FileBytes file) { return std::make_unique<GifPages>(file); }

}  // namespace
}  // namespace besra

extern "C" BESRA_API const besra::CodecModule* besra_gif_module() {
  return &besra::kCodecModule<besra::open_gif>;
}
