#pragma once

#include <concepts>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "besra/api.hpp"

namespace besra {

/// Where a model is. Copies are cheap.
class BESRA_API ModelSource {
 public:
  /// A model, engine or config file, or "hf:OWNER/NAME".
  template <std::convertible_to<std::filesystem::path> Path>
  ModelSource(const Path& path) : path_(path) {}

  /// The content of such a file, and of the second file of a two-file model. Both are copied.
  /// Other files that the model needs, such as ONNX's external data, are looked for in `folder`.
  static ModelSource from_memory(std::span<const std::byte> model,
                                 std::span<const std::byte> weights = {},
                                 const std::filesystem::path& folder = {});

 private:
  friend class ModelFiles;
  struct Memory;

  std::filesystem::path path_;
  std::shared_ptr<const Memory> memory_;
};

}  // namespace besra
