#pragma once

#include "detect/detection_graph.hpp"
#include "export/options.hpp"

namespace besra {

/// Throws where what `with` adds to the graph would give other results than the model, and names
/// the flags that would mend that.
void refuse_other_results(const Model& model, const DetectionGraph& source,
                          const ExportOptions& with);

}  // namespace besra
