#pragma once

// How ONNX Runtime or OpenVINO comes to run a model, with Besra's pre- and post-processing around.

#include "detect/detection_graph.hpp"
#include "formats/open.hpp"
#include "network/run_whole.hpp"

namespace besra {

/// Settles Options::backend. If it is another runtime, that becomes `opened.other_runtime`, and the
/// options describe what is left for Besra. Throws if nothing would run one of the operators.
void choose_runtime(OpenedModel& opened);

/// As make_detection_graph(), but with the network as one node that `other` runs, if there is one.
DetectionGraph make_detection_graph(const Model& model, Size input_size, const OpenNetwork& other);

}  // namespace besra
