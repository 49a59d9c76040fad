#pragma once

#include "detect/labels.hpp"
#include "eval/data_set.hpp"

namespace besra {

/// For each class of the model, the index of its category, or -1 if the data set has none. Throws
/// if that would take a guess.
std::vector<int> match_categories(const std::vector<std::string>& class_names, Classes classes,
                                  const DataSet& data);

/// For each category, whether an object has it.
std::vector<bool> used_categories(const DataSet& data);

/// A name as it is compared: lower-case, without spaces and punctuation.
std::string comparable(std::string_view name);

}  // namespace besra
