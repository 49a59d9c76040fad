#pragma once

#include <tiffio.h>

#include <optional>
#include <string_view>

#include "image/raster/pages.hpp"

namespace besra {

/// A TIFF file in memory, open at one of its directories.
class TiffFile {
 public:
  explicit TiffFile(FileBytes file);
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;

  TIFF* get() const { return tiff_.get(); }

  /// T is the type that libtiff gives for `tag`.
  template <class T>
  std::optional<T> find(ttag_t tag) const {
    T value{};
    return TIFFGetField(get(), tag, &value) != 0 ? std::optional(value) : std::nullopt;
  }
  /// A 16-bit tag's value, or its default.
  int number(ttag_t tag) const;
  /// A tag of text, which libtiff need not know. Empty if it is missing.
  std::string_view text(ttag_t tag) const;

  void forget_errors() { source_.error[0] = 0; }
  /// Throws unless a call `succeeded`, and libtiff has had no complaint since forget_errors().
  void check(bool succeeded) const;

  /// The file, and the first thing that went wrong with it.
  struct Source {
    FileBytes file;
    toff_t position = 0;
    char error[1024] = "";
  };

 private:
  Source source_;
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

/// The type that holds the current directory's samples.
DType tiff_sample_type(const TiffFile& file);

/// Fills each channel of `raster` from the band of the current directory that `bands` names.
void read_tiff_bands(TiffFile& file, std::span<const int> bands, Raster& raster);

}  // namespace besra
