#include "eval/folding.hpp"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>

#include "core/text.hpp"

namespace besra {

std::string folded(std::string_view text) {
  const std::string whole(text);
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> result(
      utf8proc_NFKC_Casefold(reinterpret_cast<const utf8proc_uint8_t*>(whole.c_str())), std::free);
  // A file's name need not be UTF-8.
  return result ? reinterpret_cast<const char*>(result.get()) : lowercase(text);
}

}  // namespace besra
