#pragma once

#include <optional>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "detect/model.hpp"

namespace besra::cli {

/// A model as `inspect` and `bench` see it: they go on where its head cannot be told.
struct Survey {
  Model model;               ///< Resolved, unless there is a head problem.
  std::string head_problem;  ///< Empty if the model is a detector.
  Model detector;            ///< The same, but specialised for some prompts if it takes any.
  /// Of `detector`, for one image of size `source`, if the inputs' shapes can be known.
  std::optional<std::vector<Shape>> input_shapes;
};

Survey survey(Model imported, const Options& options, Size source);

}  // namespace besra::cli
