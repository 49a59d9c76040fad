#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <mutex>

#include "core/error.hpp"
#include "core/text.hpp"
#include "image/raster/alpha.hpp"
#include "image/raster/pages.hpp"

// Last, since it defines macros with common names.
#include <netpbm/pam.h>

namespace besra {
namespace {

// The library reports errors through variables of the whole process.
std::mutex mutex;
char message[256];

template <class Calls>
void run(const Calls& calls) {
  const std::lock_guard lock(mutex);
  std::jmp_buf exit;
  message[0] = 0;
  pm_setusererrormsgfn(
      [](const char* text) { std::snprintf(message, sizeof message, "%s", text); });
  pm_setjmpbuf(&exit);
  const bool done = completes(exit, calls);
  pm_setjmpbuf(nullptr);
  pm_setusererrormsgfn(nullptr);
  require(done, "the file is damaged or cut short: {}", printable(trim(message)));
}

/// The picture at the start of some bytes.
class Picture {
 public:
  explicit Picture(FileBytes bytes) {
    // The library's time grows with the square of a PAM header's comments, and it loses their
    // memory if the header is damaged.
    constexpr std::size_t kLongestPamHeader = 4096;
    open(bytes[1] == '7' ? bytes.first(std::min(bytes.size(), kLongestPamHeader)) : bytes);
    run([&] { pnm_readpaminit(file_.get(), &pam_, offsetof(pam, allocation_depth)); });
    check_image_size(pam_.width, pam_.height);
    const std::size_t header_size = position();
    const std::int64_t samples = std::int64_t{pam_.width} * pam_.height * pam_.depth;
    require(samples / (pam_.format == RPBM_FORMAT ? 8 : 1) <= bytes.size() - header_size,
            "the file is cut short");
    open(bytes);
    std::fseek(file_.get(), static_cast<long>(header_size), SEEK_SET);
    pam_.file = file_.get();
  }

  /// Returns the picture's size in bytes.
  std::size_t skip() {
    run([&] {
      for (int y = 0; y < pam_.height; ++y) pnm_readpamrow(&pam_, nullptr);
    });
    return position();
  }

  Raster read() {
    Raster raster = make_output();
    const int kept = raster.color_count();
    std::vector<sample> samples(static_cast<std::size_t>(pam_.width) * pam_.depth);
    std::vector<tuple> pixels(pam_.width);
    for (std::size_t x = 0; x < pixels.size(); ++x) pixels[x] = &samples[x * pam_.depth];
    const auto copy_row = [&](auto* to) {
      for (const sample* pixel : pixels) {
        to = std::copy_n(pixel, kept, to);
        if (raster.alpha != Alpha::kNone) *to++ = pixel[pam_.depth - 1];
      }
    };
    for (int y = 0; y < pam_.height; ++y) {
      run([&] { pnm_readpamrow(&pam_, pixels.data()); });
      pam_.maxval > 255 ? copy_row(raster.row<std::uint16_t>(y))
                        : copy_row(raster.row<std::uint8_t>(y));
    }
    drop_measured_alpha(raster);
    return raster;
  }

 private:
  void open(FileBytes bytes) {
    file_.reset(::fmemopen(const_cast<std::uint8_t*>(bytes.data()), bytes.size(), "r"));
    if (!file_) throw std::bad_alloc();
  }
  std::size_t position() const { return std::ftell(file_.get()); }

  Raster make_output() const {
    const std::string_view type = pam_.tuple_type;
    const bool has_alpha =
        pam_.depth > 1 &&
        (type.ends_with("_ALPHA") || (type.empty() && (pam_.depth == 2 || pam_.depth == 4)));
    const int bands = static_cast<int>(pam_.depth) - (has_alpha ? 1 : 0);
    Colors colors = bands >= 3 ? Colors::kRgb : Colors::kGray;
    if (bands >= 4 && type.starts_with("CMYK")) colors = Colors::kCmyk;
    Raster raster(pam_.width, pam_.height, pam_.maxval > 255 ? DType::kU16 : DType::kU8, colors,
                  has_alpha ? Alpha::kStraight : Alpha::kNone);
    raster.set_full_scale({0, static_cast<double>(pam_.maxval)});
    raster.bands_left_out = bands - raster.color_count();
    return raster;
  }

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  pam pam_{};
};

/// A file may hold one picture after another.
class PnmPages : public Pages {
 public:
  explicit PnmPages(FileBytes file) {
    // The library wants white space after the last number of a file in text.
    if (file[1] <= '3') {
      text_.assign(file.begin(), file.end());
      text_.push_back('\n');
      file = text_;
    }
    do {
      starts_.push_back(file);
      file = file.subspan(Picture(file).skip());
      file = file.subspan(std::min(text_of(file).find_first_not_of(" \t\r\n"), file.size()));
    } while (file.size() > 1 && file[0] == 'P' && file[1] >= '1' && file[1] <= '7');
  }

  int count() const override { return static_cast<int>(starts_.size()); }
  Raster decode(int page) override { return Picture(starts_[page]).read(); }

 private:
  std::vector<std::uint8_t> text_;
  std::vector<FileBytes> starts_;
};

std::unique_ptr<Pages> open_pnm(FileBytes file) { return std::make_unique<PnmPages>(file); }

}  // namespace
}  // namespace besra

extern "C" BESRA_API const besra::CodecModule* besra_pnm_module() {
  return &besra::kCodecModule<besra::open_pnm>;
}
