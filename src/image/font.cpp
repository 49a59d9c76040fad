#include "image/font.hpp"

#include <iconv.h>

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/module.hpp"
#include "image/modules/fonts/module.hpp"

#define STB_TRUETYPE_IMPLEMENTATION
#define STBTT_STATIC
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb_truetype.h>

// DejaVu Sans. NOTICE has its licence.
asm(".pushsection .rodata\n"
    ".balign 16\n"
    "besra_font_file: .incbin \"" BESRA_FONT
    "\"\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const unsigned char besra_font_file[];

namespace besra {
namespace {

const stbtt_fontinfo& font() {
  static const stbtt_fontinfo info = [] {
    stbtt_fontinfo parsed{};
    require(stbtt_InitFont(&parsed, besra_font_file, 0) != 0, ErrorCode::kInternal,
            "the built-in font is not a TrueType font");
    return parsed;
  }();
  return info;
}

/// Calls visit(glyph, x) for each character, and returns the width of them all.
template <class Visit>
float lay_out(std::wstring_view text, float scale, const Visit& visit) {
  float x = 0;
  int previous = 0;
  for (const wchar_t character : text) {
    const int glyph = stbtt_FindGlyphIndex(&font(), static_cast<int>(character));
    int advance = 0;
    stbtt_GetGlyphHMetrics(&font(), glyph, &advance, nullptr);
    x += scale * stbtt_GetGlyphKernAdvance(&font(), std::exchange(previous, glyph), glyph);
    visit(glyph, x);
    x += scale * advance;
  }
  return x;
}

void add_glyph(int glyph, float scale, float x, int baseline, Coverage& line) {
  Coverage shape;
  const float shift = x - std::floor(x);
  int left = 0;
  int top = 0;
  stbtt_GetGlyphBitmapBoxSubpixel(&font(), glyph, scale, scale, shift, 0, &left, &top, &shape.width,
                                  &shape.height);
  shape.width -= left;
  shape.height -= top;
  shape.values.resize(static_cast<std::size_t>(shape.width) * shape.height);
  stbtt_MakeGlyphBitmapSubpixel(&font(), shape.values.data(), shape.width, shape.height,
                                shape.width, scale, scale, shift, 0, glyph);
  left += static_cast<int>(std::floor(x));
  top += baseline;
  for (int row = std::max(top, 0); row < std::min(top + shape.height, line.height); ++row) {
    for (int col = std::max(left, 0); col < std::min(left + shape.width, line.width); ++col) {
      std::uint8_t& value = line.values[static_cast<std::size_t>(row) * line.width + col];
      value = std::min(value + shape.values[(row - top) * shape.width + col - left], 255);
    }
  }
}

/// The built-in font lacks a glyph, or the script joins its letters or runs from the right.
bool needs_system_fonts(std::wstring_view text) {
  return std::ranges::any_of(text, [](wchar_t character) {
    const bool is_hebrew_or_arabic = character >= 0x590 && character < 0x900;
    return is_hebrew_or_arabic || stbtt_FindGlyphIndex(&font(), static_cast<int>(character)) == 0;
  });
}

/// Null for text that the built-in font draws. A missing module does not stop the drawing.
const FontsModule* system_fonts_for(std::wstring_view text) {
  if (!needs_system_fonts(text)) return nullptr;
  static const FontsModule* const module = []() -> const FontsModule* {
    try {
      return &load_module<FontsModule>({"fonts", "module for the system's fonts",
                                        "install Pango, as scripts/setup does, and build again",
                                        "Pango"});
    } catch (const Error& error) {
      warn("some labels cannot be drawn: {}", error.what());
      return nullptr;
    }
  }();
  return module;
}

/// The size of the em, in pixels, at which other fonts match the built-in one.
float em_at(float scale) { return scale / stbtt_ScaleForMappingEmToPixels(&font(), 1); }

}  // namespace

std::wstring code_points(std::string_view text) {
  std::wstring result(text.size(), L'\0');
  iconv_t converter = iconv_open("WCHAR_T", "UTF-8");
  require(reinterpret_cast<std::intptr_t>(converter) != -1, ErrorCode::kInternal,
          "the C library cannot decode UTF-8");
  char* in = const_cast<char*>(text.data());
  std::size_t in_left = text.size();
  std::size_t count = 0;
  while (in_left > 0) {
    char* out = reinterpret_cast<char*>(result.data() + count);
    std::size_t out_left = (result.size() - count) * sizeof(wchar_t);
    iconv(converter, &in, &in_left, &out, &out_left);
    count = result.size() - out_left / sizeof(wchar_t);
    if (in_left == 0) break;
    result[count++] = L'\ufffd';
    ++in;
    --in_left;
  }
  iconv_close(converter);
  result.resize(count);
  std::ranges::replace_if(result, [](wchar_t c) { return c < L' ' || c == 0x7f; }, L' ');
  return result;
}

int text_width(std::wstring_view text, int height) {
  const float scale = stbtt_ScaleForPixelHeight(&font(), static_cast<float>(height));
  if (const FontsModule* fonts = system_fonts_for(text)) return fonts->width(text, em_at(scale));
  return static_cast<int>(std::ceil(lay_out(text, scale, [](int, float) {})));
}

Coverage render_text(std::wstring_view text, int height) {
  Coverage line{text_width(text, height), height};
  line.values.resize(static_cast<std::size_t>(line.width) * height);
  const float scale = stbtt_ScaleForPixelHeight(&font(), static_cast<float>(height));
  int ascent = 0;
  stbtt_GetFontVMetrics(&font(), &ascent, nullptr, nullptr);
  const int baseline = static_cast<int>(std::lround(scale * ascent));
  if (const FontsModule* fonts = system_fonts_for(text)) {
    fonts->render(text, em_at(scale), baseline, line);
  } else {
    lay_out(text, scale, [&](int glyph, float x) { add_glyph(glyph, scale, x, baseline, line); });
  }
  return line;
}

}  // namespace besra
