#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace besra {

/// How much of each pixel a shape covers, from 0 to 255, row by row.
struct Coverage {
  int width = 0;
  int height = 0;
  std::vector<std::uint8_t> values;
};

/// Bytes that are not UTF-8 become U+FFFD, and control characters become spaces.
std::wstring code_points(std::string_view text);

/// The width in pixels of one line, `height` pixels high. What the built-in font cannot draw is
/// drawn with the system's fonts.
int text_width(std::wstring_view text, int height);
Coverage render_text(std::wstring_view text, int height);

}  // namespace besra
