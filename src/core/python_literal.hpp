#pragma once

#include <string>
#include <string_view>

namespace besra {

/// A Python literal in YAML's flow style. The two differ only in strings, tuples and spacing, so
/// JSON and flow-style YAML without backslashes in single quotes keep their meaning.
std::string python_as_yaml(std::string_view literal);

}  // namespace besra
