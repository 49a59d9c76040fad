#pragma once

// What Besra asks of a format's decoder, which may be in a module.

#include <csetjmp>
#include <memory>
#include <span>
#include <string_view>

#include "besra/log.hpp"
#include "besra/version.hpp"
#include "image/raster/raster.hpp"

namespace besra {

using FileBytes = std::span<const std::uint8_t>;

/// The pictures of one file, whose bytes outlive this.
class Pages {
 public:
  Pages() = default;
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  virtual ~Pages() = default;

  virtual int count() const { return 1; }
  /// Whether each page builds on those before it.
  virtual bool are_frames() const { return false; }
  /// Called for each page in turn. The samples may change with the next call.
  virtual Raster decode(int page) = 0;
};

/// Opens a format that has one picture a file.
template <auto kDecode>
std::unique_ptr<Pages> open_single(FileBytes file) {
  struct Single : Pages {
    explicit Single(FileBytes bytes) : file(bytes) {}
    Raster decode(int /*page*/) override { return kDecode(file); }
    FileBytes file;
  };
  return std::make_unique<Single>(file);
}

using OpenPages = std::unique_ptr<Pages> (*)(FileBytes);

struct CodecModule {
  /// The rest is private to one release, so nothing else may be used unless this matches.
  std::string_view (*version)();
  void (*set_log_callback)(LogCallback);
  OpenPages open;
};

template <OpenPages kOpen>
constexpr CodecModule kCodecModule{version, set_log_callback, kOpen};

inline std::string_view text_of(FileBytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Runs calls into a C library whose error handler jumps to `exit`, and returns whether they ended
/// normally. The jump skips destructors, so `calls` must make no objects that have one.
template <class Calls>
bool completes(std::jmp_buf& exit, const Calls& calls) {
  if (setjmp(exit) != 0) return false;
  calls();
  return true;
}

}  // namespace besra
