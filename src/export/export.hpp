#pragma once

#include "export/options.hpp"
#include "formats/open.hpp"

namespace besra {

/// The content of an ONNX file, which Besra reopens with its pre-processing, head and labels, and
/// with `defaults` in place of the model's own.
std::string export_onnx(const OpenedModel& opened, const DetectOptions& defaults,
                        const ExportOptions& with);

}  // namespace besra
