#pragma once

#include "export/options.hpp"
#include "formats/open.hpp"

namespace besra {

/// The content of an ONNX file, which Besra reopens with its pre-processing, head, labels and
/// thresholds.
std::string export_onnx(const OpenedModel& opened, const ExportOptions& with);

}  // namespace besra
