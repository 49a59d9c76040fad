#pragma once

#include "core/file.hpp"

namespace besra {

/// What a file holds, by its content alone.
enum class FileKind {
  kOnnx,  ///< Also any binary file that is nothing else, since ONNX has no signature.
  kEngine,
  kSafetensors,
  kJson,
  kDarknetCfg,
  kDarknetWeights,
  kWts,
  kCaffeText,
  kCaffeWeights,
  kTensorFlowGraph,
  kTensorFlowText,
  kTfLite,
  kKaldi,
  kPaddle,
  kDeepStreamConfig,
  kBesraConfig,
  kOtherText,
};

/// Throws for what people pass by mistake (a checkpoint, a failed download, a picture) and for the
/// formats that Besra does not read, saying what the file is and what to do. `name` only helps
/// to word the error for a file whose content shows nothing.
FileKind identify(const Bytes& bytes, const fs::path& name = {});

/// Throws if the file is empty, or is what a failed download or clone leaves in a file's place.
void refuse_placeholder(const Bytes& bytes);

}  // namespace besra
