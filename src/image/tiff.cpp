#include <tiffio.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <string_view>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "image/codecs.hpp"
#include "image/pixel_format.hpp"

namespace besra {
namespace {

/// The file in memory, and the first thing that went wrong with it.
struct Source {
  FileBytes file;
  toff_t position = 0;
  char error[1024] = "";

  static Source& of(thandle_t handle) { return *static_cast<Source*>(handle); }
};

tmsize_t read_source(thandle_t handle, void* out, tmsize_t size) {
  Source& source = Source::of(handle);
  const FileBytes rest = source.file.subspan(std::min<toff_t>(source.position, source.file.size()));
  size = std::clamp<tmsize_t>(size, 0, std::ssize(rest));
  std::copy_n(rest.data(), size, static_cast<std::uint8_t*>(out));
  source.position += size;
  return size;
}

toff_t seek_source(thandle_t handle, toff_t offset, int whence) {
  Source& source = Source::of(handle);
  if (whence != SEEK_SET) offset += whence == SEEK_CUR ? source.position : source.file.size();
  return source.position = offset;
}

int on_error(TIFF* /*tiff*/, void* handle, const char* /*module*/, const char* format,
             va_list arguments) {
  Source& source = Source::of(handle);
  if (source.error[0] == 0) std::vsnprintf(source.error, sizeof source.error, format, arguments);
  return 1;
}

/// Warnings are about odd tags, except that damage inside a JPEG strip arrives as one too.
int on_warning(TIFF* tiff, void* handle, const char* module, const char* format,
               va_list arguments) {
  const bool damage = module != nullptr && std::string_view(module) == "JPEGLib";
  return damage ? on_error(tiff, handle, module, format, arguments) : 1;
}

std::unique_ptr<TIFF, void (*)(TIFF*)> open(Source& source) {
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                             TIFFOpenOptionsFree);
  if (!options) throw std::bad_alloc();
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_error, &source);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), on_warning, &source);
  // Enough for the largest picture as a single strip of 16-bit RGBA.
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), 8 * limits::kImagePixels);
  return {TIFFClientOpenExt(
              "the file", "rm", &source, read_source,
              [](thandle_t, void*, tmsize_t) { return tmsize_t{0}; }, seek_source,
              [](thandle_t) { return 0; },
              [](thandle_t handle) -> toff_t { return Source::of(handle).file.size(); }, nullptr,
              nullptr, options.get()),
          TIFFClose};
}

/// The library multiplies colours by their alpha unless it is told that this has been done.
void ignore_alpha(TIFF* tiff) {
  std::uint16_t count = 0;
  const std::uint16_t* kinds = nullptr;
  if (TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &count, &kinds) == 0 || count == 0) return;
  const std::vector<std::uint16_t> associated(count, EXTRASAMPLE_ASSOCALPHA);
  TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, count, associated.data());
}

}  // namespace

/// Of several pages, this gives the first.
StoredImage decode_tiff(FileBytes file) {
  Source source{file};
  const auto tiff = open(source);
  require(tiff != nullptr, "the file is damaged or cut short: {}", source.error);
  std::uint32_t width = 0;
  std::uint32_t height = 0;
  std::uint16_t orientation = ORIENTATION_TOPLEFT;
  TIFFGetField(tiff.get(), TIFFTAG_IMAGEWIDTH, &width);
  TIFFGetField(tiff.get(), TIFFTAG_IMAGELENGTH, &height);
  TIFFGetField(tiff.get(), TIFFTAG_ORIENTATION, &orientation);
  check_image_size(width, height);
  require(TIFFRGBAImageOK(tiff.get(), source.error) != 0, ErrorCode::kUnsupported, "{}",
          source.error);
  ignore_alpha(tiff.get());

  // Asking for the file's own orientation gives the pixels as stored. The library cannot transpose.
  const auto words = std::make_unique_for_overwrite<std::uint32_t[]>(std::size_t{width} * height);
  source.error[0] = 0;
  const int done =
      TIFFReadRGBAImageOriented(tiff.get(), width, height, words.get(), orientation, 1);
  require(done != 0 && source.error[0] == 0, "the file is damaged or cut short: {}", source.error);
  const ImageView view{.format = PixelFormat::kRgba,
                       .width = static_cast<int>(width),
                       .height = static_cast<int>(height),
                       .planes = {{{reinterpret_cast<const std::uint8_t*>(words.get())}}}};
  return {Image(view), orientation};
}

}  // namespace besra
