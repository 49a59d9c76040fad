#pragma once

#include "backends/delegate/run_whole.hpp"
#include "besra/options.hpp"
#include "detect/model.hpp"

namespace besra {

/// Why Besra's own back ends cannot run the model, or could only crawl. Empty if they can.
std::string find_obstacle(const Model& model, const Options& options);

/// Has another runtime work out the layers that Besra cannot lower, one by one. The model's head
/// can then be told from the graph around them.
void add_stand_ins(Model& model, const Options& options, const OpenNetwork& open);

}  // namespace besra
