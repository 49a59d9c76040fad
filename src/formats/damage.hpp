#pragma once

// What the readers of models in text share, to tell damage and to call it that.

#include "core/error.hpp"

namespace besra {

/// Whether one character that is changed, lost, added or swapped makes `wanted` into `word`.
bool is_misspelling(std::string_view word, std::string_view wanted);

/// Runs `action`, and puts `verdict` before what it throws of invalid data.
template <class Action>
decltype(auto) as_damage(std::string_view verdict, Action&& action) {
  try {
    return action();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidData) throw;
    rethrow_at(verdict);
  }
}

}  // namespace besra
