#pragma once

#include "detect/model.hpp"

namespace besra {

/// The class count of a head that gives ids without showing how many there are.
constexpr int kUncountedClasses = 10000;

/// What a model shows of its classes.
struct Classes {
  int count = 0;                ///< 0 if it is not known.
  bool has_background = false;  ///< Class 0 is no object.
};

Classes classes_of(const Model& model);

/// Whether a head of this family and class count shows how many classes it has.
bool counts_its_classes(std::string_view family, int classes);

/// Whether the name says that it stands for no object.
bool names_the_background(std::string_view name);

/// `names` go by a file's own ids, with an empty one for an id that it skips. Gives each class the
/// id of its name, or -1 if it has none. Gives nothing where that would take a guess.
std::optional<std::vector<int>> fit_names(const std::vector<std::string>& names, Classes classes);

/// Call once the head's class count and the model's own labels are known. The labels become those
/// that the user gave, else stay the model's own, else come from the one file beside the model that
/// fits. Required names that do not fit the classes are an error. Others are left out, with a
/// warning.
void settle_labels(Model& model);

}  // namespace besra
