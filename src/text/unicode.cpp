#include "text/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace besra {
namespace {

utf8proc_int32_t code(char32_t c) { return static_cast<utf8proc_int32_t>(c); }

bool in_categories(char32_t c, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code(c));
  return category >= first && category <= last;
}

bool in_category(char32_t c, utf8proc_category_t only) { return in_categories(c, only, only); }

bool is_control(char32_t c) {
  if (c == '\t' || c == '\n' || c == '\r') return false;
  return c == 0xFFFD || in_categories(c, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

/// The blocks that Hugging Face's BERT normaliser counts as Chinese.
bool is_ideograph(char32_t c) {
  constexpr std::pair<char32_t, char32_t> kBlocks[] = {
      {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
      {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
  return std::ranges::any_of(
      kBlocks, [c](const auto& block) { return c >= block.first && c <= block.second; });
}

/// In three steps, because utf8proc's own way to order marks is quadratic in their number.
std::u32string normal_form(std::u32string_view text, bool compatible, bool composed) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (compatible ? UTF8PROC_COMPAT : 0) |
                                     (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
  std::vector<utf8proc_int32_t> points;
  for (const char32_t c : text) {
    std::array<utf8proc_int32_t, 32> parts{};  // The longest decomposition has 18.
    const auto count =
        utf8proc_decompose_char(code(c), parts.data(), parts.size(), options, nullptr);
    points.insert(points.end(), parts.begin(), parts.begin() + count);
  }
  const auto rank = [](utf8proc_int32_t c) { return utf8proc_get_property(c)->combining_class; };
  for (auto marks = points.begin(); marks != points.end();) {
    const auto end = std::ranges::find(marks, points.end(), 0, rank);
    if (!std::ranges::is_sorted(marks, end, {}, rank))
      std::ranges::stable_sort(marks, end, {}, rank);
    marks = end == points.end() ? end : end + 1;
  }
  if (composed) points.resize(utf8proc_normalize_utf32(points.data(), std::ssize(points), options));
  return {points.begin(), points.end()};
}

/// For the steps that take one character at a time.
void append_normalized(Normalizer step, char32_t c, std::u32string& text) {
  using enum Normalizer;
  if (step == kLowercase) {
    text += static_cast<char32_t>(utf8proc_tolower(code(c)));
    if (c == U'\u0130') text += U'\u0307';  // The one letter whose lower case is two characters.
  } else if (step == kCollapseSpace && is_space(c)) {
    if (!text.ends_with(U' ')) text += U' ';
  } else if (step == kDropControls) {
    if (!is_control(c)) text += is_space(c) ? U' ' : c;
  } else if (step == kSpaceIdeographs && is_ideograph(c)) {
    text += {U' ', c, U' '};
  } else if (step != kDropNonspacingMarks || !in_category(c, UTF8PROC_CATEGORY_MN)) {
    text += c;
  }
}

}  // namespace

std::optional<std::u32string> decode_utf8(std::string_view text) {
  std::u32string points;
  while (!text.empty()) {
    utf8proc_int32_t c = 0;
    const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
    const utf8proc_ssize_t length = utf8proc_iterate(bytes, std::ssize(text), &c);
    if (length <= 0) return std::nullopt;
    points += static_cast<char32_t>(c);
    text.remove_prefix(length);
  }
  return points;
}

std::string encode_utf8(std::u32string_view text) {
  std::string encoded;
  for (const char32_t c : text) {
    std::array<utf8proc_uint8_t, 4> bytes{};
    const utf8proc_ssize_t length = utf8proc_encode_char(code(c), bytes.data());
    encoded.append(reinterpret_cast<const char*>(bytes.data()), length);
  }
  return encoded;
}

bool is_letter(char32_t c) { return in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }

bool is_number(char32_t c) { return in_categories(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }

bool is_space(char32_t c) {
  return (c >= '\t' && c <= '\r') || c == 0x85 ||
         in_categories(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_punctuation(char32_t c) {
  if (c > ' ' && c <= '~') return !is_letter(c) && !is_number(c);
  return in_categories(c, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

bool is_word_character(char32_t c) {
  return in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         in_category(c, UTF8PROC_CATEGORY_PC) || c == U'\u200C' || c == U'\u200D';
}

std::u32string normalize(std::u32string text, const std::vector<Normalizer>& steps) {
  using enum Normalizer;
  for (const Normalizer step : steps) {
    if (step == kNfc || step == kNfd || step == kNfkc || step == kNfkd) {
      text = normal_form(text, step == kNfkc || step == kNfkd, step == kNfc || step == kNfkc);
      continue;
    }
    std::u32string next;
    for (const char32_t c : text) append_normalized(step, c, next);
    text = std::move(next);
  }
  return text;
}

}  // namespace besra
