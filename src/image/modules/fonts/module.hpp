#pragma once

// What Besra asks of the module that draws text with the system's fonts.

#include "besra/log.hpp"
#include "image/font.hpp"

namespace besra {

struct FontsModule {
  /// The rest is private to one release, so nothing else may be used unless this matches.
  std::string_view (*version)();
  void (*set_log_callback)(LogCallback);
  /// In pixels, as `em` is.
  int (*width)(std::wstring_view text, float em);
  void (*render)(std::wstring_view text, float em, int baseline, Coverage& line);
};

}  // namespace besra

extern "C" BESRA_API const besra::FontsModule* besra_fonts_module();
