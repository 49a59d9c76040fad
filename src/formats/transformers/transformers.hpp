#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/file.hpp"
#include "detect/model.hpp"

// Models in the layout of Hugging Face's transformers.
namespace besra {

constexpr const char* kConfigName = "config.json";
constexpr const char* kPreprocessorName = "preprocessor_config.json";
constexpr const char* kProcessorName = "processor_config.json";
constexpr const char* kSafetensorsName = "model.safetensors";
constexpr const char* kShardIndexName = "model.safetensors.index.json";

/// The one of a repository's `files` to run: the safetensors of an architecture that Besra builds
/// itself, or else an ONNX file. `locate` gives the path at which a file can be read.
std::string choose_model_file(const std::vector<std::string>& files,
                              const std::function<fs::path(const std::string&)>& locate);
/// The same for a folder on this machine.
fs::path choose_model_file(const fs::path& folder);

/// Builds the model that the config.json beside a safetensors file describes. `bytes` are that
/// file's content, and `open` gives that of the other shards, if it is one.
Model read_transformers(const fs::path& weights, const Bytes& bytes,
                        const std::function<Bytes(const fs::path&)>& open);

/// Gives an exported model the labels, head and pre-processing that its repository's files state.
/// It does nothing unless an image processor is saved beside it or above its onnx folder.
void apply_transformers_files(Model& model, const fs::path& onnx_file);

/// What lies in `folder` and in its `onnx` folder, relative to it and sorted.
std::vector<std::string> files_within(const fs::path& folder);

}  // namespace besra
