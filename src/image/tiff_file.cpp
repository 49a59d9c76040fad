#include "image/tiff_file.hpp"

#include <algorithm>
#include <cstdio>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace besra {
namespace {

using Source = TiffFile::Source;

Source& source_of(thandle_t handle) { return *static_cast<Source*>(handle); }

tmsize_t read_source(thandle_t handle, void* out, tmsize_t size) {
  Source& source = source_of(handle);
  const FileBytes rest = source.from(source.position);
  size = std::clamp<tmsize_t>(size, 0, std::ssize(rest));
  std::copy_n(rest.data(), size, static_cast<std::uint8_t*>(out));
  source.position += size;
  return size;
}

toff_t seek_source(thandle_t handle, toff_t offset, int whence) {
  Source& source = source_of(handle);
  if (whence != SEEK_SET) offset += whence == SEEK_CUR ? source.position : source.file.size();
  return source.position = offset;
}

int on_error(TIFF* /*tiff*/, void* handle, const char* /*module*/, const char* format,
             va_list arguments) {
  Source& source = source_of(handle);
  if (source.error[0] == 0) std::vsnprintf(source.error, sizeof source.error, format, arguments);
  return 1;
}

/// Warnings are about odd tags, except that damage inside a JPEG strip arrives as one too.
int on_warning(TIFF* tiff, void* handle, const char* module, const char* format,
               va_list arguments) {
  const std::string_view place = module == nullptr ? "" : module;
  if (place == "TIFFFetchStripThing") source_of(handle).lacks_offsets = true;
  return place == "JPEGLib" ? on_error(tiff, handle, module, format, arguments) : 1;
}

}  // namespace

TiffFile::TiffFile(FileBytes file) : source_{file} {
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                             TIFFOpenOptionsFree);
  if (!options) throw std::bad_alloc();
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_error, &source_);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), on_warning, &source_);
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), limits::kImageBlockBytes);
  tiff_.reset(TIFFClientOpenExt(
      "the file", "rm", &source_, read_source,
      [](thandle_t, void*, tmsize_t) { return tmsize_t{0}; }, seek_source,
      [](thandle_t) { return 0; },
      [](thandle_t handle) -> toff_t { return source_of(handle).file.size(); }, nullptr, nullptr,
      options.get()));
  if (!tiff_) check(false);
}

int TiffFile::number(ttag_t tag) const {
  std::uint16_t value = 0;
  TIFFGetFieldDefaulted(get(), tag, &value);
  return value;
}

std::string_view TiffFile::text(ttag_t tag) const {
  const TIFFField* field = TIFFFindField(get(), tag, TIFF_ASCII);
  if (field == nullptr) return {};
  if (TIFFFieldPassCount(field) == 0) return find<const char*>(tag).value_or("");
  std::uint32_t size = 0;
  const char* data = nullptr;
  if (TIFFGetField(get(), tag, &size, &data) == 0 || data == nullptr) return {};
  return {data, std::find(data, data + size, 0)};
}

void TiffFile::go_to(toff_t offset, toff_t shift) {
  source_ = {source_.file};
  if (offset == 0 || TIFFSetSubDirectory(get(), offset) == 0) check(false);
  source_.shift = shift;
}

int TiffFile::plane_count() const {
  return number(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? number(TIFFTAG_SAMPLESPERPIXEL)
                                                               : 1;
}

std::uint64_t TiffFile::plane_bytes() const {
  return TIFFVStripSize64(get(), find<std::uint32_t>(TIFFTAG_IMAGELENGTH).value_or(0));
}

FileBytes TiffFile::plain_strips() const {
  TIFF* tiff = get();
  if (number(TIFFTAG_COMPRESSION) != COMPRESSION_NONE || TIFFIsTiled(tiff) != 0) return {};
  const toff_t first = TIFFGetStrileOffset(tiff, 0);
  const std::uint32_t strips = TIFFNumberOfStrips(tiff);
  const std::uint64_t full = TIFFStripSize64(tiff);
  const std::uint64_t plane = plane_bytes();
  const std::uint32_t in_plane = strips / std::max(plane_count(), 1);
  if (first == 0 || in_plane == 0) return {};
  for (std::uint32_t i = 0; i < strips; ++i) {
    const std::uint64_t start = i % in_plane * full;
    if (TIFFGetStrileOffset(tiff, i) != first + i / in_plane * plane + start ||
        TIFFGetStrileByteCount(tiff, i) < std::min(full, plane - start)) {
      return {};
    }
  }
  return source_.from(first);
}

bool TiffFile::is_sparse() const {
  constexpr ttag_t kGeoKeys = 34735;
  TIFF* tiff = get();
  if (source_.lacks_offsets) return false;
  if (TIFFFindField(tiff, kGeoKeys, TIFF_ANY) != nullptr || !text(TIFFTAG_GDAL_NODATA).empty() ||
      !text(TIFFTAG_GDAL_METADATA).empty()) {
    return true;
  }
  // Writers of sparse files put the directory first, and fill it in last. A program that gave up
  // halfway has its directory after the pixels, or one without any offset.
  const std::uint32_t count =
      TIFFIsTiled(tiff) != 0 ? TIFFNumberOfTiles(tiff) : TIFFNumberOfStrips(tiff);
  for (std::uint32_t i = 0; i < count; ++i) {
    if (TIFFGetStrileOffset(tiff, i) > TIFFCurrentDirOffset(tiff)) return true;
  }
  return false;
}

void TiffFile::check(bool succeeded) const {
  require(succeeded && source_.error[0] == 0, "the file is damaged or cut short{}{}",
          source_.error[0] == 0 ? "" : ": ", source_.error);
}

}  // namespace besra
