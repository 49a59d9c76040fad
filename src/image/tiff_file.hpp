#pragma once

#include <tiffio.h>

#include <algorithm>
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

  /// Makes the directory at byte `offset` the current one, with its strips `shift` bytes on from
  /// where it says.
  void go_to(toff_t offset, toff_t shift = 0);
  int plane_count() const;
  /// Without compression.
  std::uint64_t plane_bytes() const;
  /// The file from the current directory's first strip on, if its strips are uncompressed and
  /// follow each other. Otherwise empty.
  FileBytes plain_strips() const;
  /// Whether a strip or tile of the current directory that has no offset was left out as blank.
  bool is_sparse() const;

  void forget_errors() { source_.error[0] = 0; }
  /// Throws unless a call `succeeded`, and libtiff has had no complaint since forget_errors().
  void check(bool succeeded) const;

  /// The file, and the first thing that went wrong with it.
  struct Source {
    FileBytes from(toff_t offset) const {
      const FileBytes rest = file.subspan(std::min<toff_t>(offset, file.size()));
      return rest.subspan(std::min<toff_t>(shift, rest.size()));
    }

    FileBytes file;
    toff_t position = 0, shift = 0;
    bool lacks_offsets = false;  ///< The directory lists too few strips or tiles.
    char error[1024] = "";
  };

 private:
  Source source_;
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

/// The picture of the current directory.
Raster read_tiff_directory(TiffFile& file);

/// The type that holds the current directory's samples.
DType tiff_sample_type(const TiffFile& file);

/// Fills each channel of `raster` from the band of the current directory that `bands` names. The
/// samples may be left where they lie in the file.
void read_tiff_bands(TiffFile& file, std::span<const int> bands, Raster& raster);

}  // namespace besra
