// Pango finds a font for each character through fontconfig, and shapes and orders the glyphs.
#include <pango/pangoft2.h>

#include <cmath>
#include <mutex>
#include <utility>

#include "besra/version.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "image/modules/fonts/module.hpp"

namespace besra {
namespace {

std::mutex mutex;

/// The one layout, which keeps the fonts that it has opened. Call with the mutex held.
PangoLayout* lay_out(std::wstring_view text, float em) {
  static PangoFontMap* const fonts = pango_ft2_font_map_new();
  static PangoContext* const context = pango_font_map_create_context(fonts);
  static PangoLayout* const layout = pango_layout_new(context);
  static PangoFontDescription* const font =
      pango_font_description_from_string("DejaVu Sans, sans-serif");
  pango_font_description_set_absolute_size(font, std::round(em * PANGO_SCALE));
  pango_layout_set_font_description(layout, font);
  pango_layout_set_single_paragraph_mode(layout, TRUE);
  const std::unique_ptr<char, void (*)(void*)> utf8(
      g_ucs4_to_utf8(reinterpret_cast<const gunichar*>(text.data()), std::ssize(text), nullptr,
                     nullptr, nullptr),
      g_free);
  pango_layout_set_text(layout, utf8 ? utf8.get() : "", -1);
  return layout;
}

int width(std::wstring_view text, float em) {
  const std::lock_guard lock(mutex);
  int pixels = 0;
  pango_layout_get_pixel_size(lay_out(text, em), &pixels, nullptr);
  return pixels;
}

void render(std::wstring_view text, float em, int baseline, Coverage& line) {
  const std::lock_guard lock(mutex);
  PangoLayout* layout = lay_out(text, em);
  static bool warned = false;
  if (pango_layout_get_unknown_glyphs_count(layout) > 0 && !std::exchange(warned, true)) {
    warn(
        "no font on this system has all the characters of the label \"{}\"; for Chinese, Japanese "
        "and Korean, install fonts-noto-cjk",
        printable(pango_layout_get_text(layout)));
  }
  FT_Bitmap bitmap{.rows = static_cast<unsigned>(line.height),
                   .width = static_cast<unsigned>(line.width),
                   .pitch = line.width,
                   .buffer = line.values.data(),
                   .num_grays = 256,
                   .pixel_mode = FT_PIXEL_MODE_GRAY};
  if (line.values.empty()) return;
  pango_ft2_render_layout_line(&bitmap, pango_layout_get_line_readonly(layout, 0), 0, baseline);
}

}  // namespace
}  // namespace besra

const besra::FontsModule* besra_fonts_module() {
  static constexpr besra::FontsModule kModule{besra::version, besra::set_log_callback, besra::width,
                                              besra::render};
  return &kModule;
}
