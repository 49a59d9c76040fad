#pragma once

// COCO files that can be read, but would give a wrong figure. Each check throws.

#include <nlohmann/json_fwd.hpp>
#include <set>

#include "eval/data_set.hpp"

namespace besra {

/// A list of results, or annotations of which most have a score.
void refuse_predictions(const nlohmann::json& file, const LabelContext& context);

/// People cut a set down by shortening its list of images, and COCO's tools allow that. But ids of
/// another kind than the listed ones, or as many as there are images without objects, are wrong
/// ids.
void check_unlisted(const std::set<Id>& unlisted, const DataSet& data);

/// Boxes that all lie in the first pixel.
void refuse_fractions(const DataSet& data);

}  // namespace besra
