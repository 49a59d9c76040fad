#pragma once

// JSON and YAML as the tools of this field write them, in one kind of tree.

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace besra {

/// Python writes NaN and Infinity too, which become null.
nlohmann::json parse_python_json(std::string_view text);

/// Scalars stay text, so that a class may be called 007 or No. Only a whole number under a quoted
/// key becomes a number, which tells {'7': 0} from {7: '0'}.
nlohmann::json parse_yaml(std::string_view text);

}  // namespace besra
