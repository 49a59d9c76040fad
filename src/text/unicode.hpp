#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/tokenizer_spec.hpp"

namespace besra {

/// The code points of `text`, or nothing if it is not UTF-8.
std::optional<std::u32string> decode_utf8(std::string_view text);
std::string encode_utf8(std::u32string_view text);

bool is_letter(char32_t c);
bool is_number(char32_t c);
bool is_space(char32_t c);
/// As BERT has it: Unicode's punctuation, and ASCII's symbols.
bool is_punctuation(char32_t c);
bool is_word_character(char32_t c);

std::u32string normalize(std::u32string text, const std::vector<Normalizer>& steps);

}  // namespace besra
