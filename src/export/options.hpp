#pragma once

namespace besra {

/// What an export has besides the network. The last two imply the first.
struct ExportOptions {
  bool decoding = false;
  bool nms = false;
  bool preprocess = false;
};

}  // namespace besra
