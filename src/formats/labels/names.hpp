#pragma once

// The forms in which people keep class names.

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace besra::labels {

/// By the file's own ids, with an empty name for an id that it skips.
using Names = std::vector<std::string>;

constexpr std::int64_t kMostNames = 1'000'000;

/// Throws if the id is out of range, or has another name already.
void add_name(Names& names, std::int64_t id, std::string_view name);

/// Names that were copied out of a list in a program keep their quotes and commas.
std::string_view unquoted(std::string_view name);

/// A whole number, which spreadsheets may write as 7.0 or 7.00E+00.
std::optional<std::int64_t> to_id(std::string_view text);

/// From a JSON, YAML or Python document: a list, a map either way round, or a key that holds one.
Names names_in_document(const nlohmann::json& document);
/// From the Object Detection API's label_map.pbtxt.
Names names_in_label_map(std::string_view text);
/// From rows of cells. Nothing if the text has no columns, unless it `is_csv` by its file's name.
std::optional<Names> names_in_table(std::string_view text, bool is_csv);
/// From one name a line, numbered or not.
Names names_in_lines(std::string_view text);

/// Whether the words head a column of ids and one of names.
bool is_header(std::string_view id, std::string_view name);

}  // namespace besra::labels
