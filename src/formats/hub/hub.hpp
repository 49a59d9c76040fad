#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/file.hpp"

namespace besra {

/// Whether `source` is "hf:OWNER/NAME[@REVISION][/FILE]".
bool is_hub_source(const fs::path& source);

/// Brings a model and its side files into the Hugging Face cache, and returns its main file there.
/// Where the hub cannot or may not be reached, the cache alone serves.
fs::path fetch_from_hub(const fs::path& source);

/// Given a repository's files and the one that the source names, if any: those to bring.
using ChooseFiles = std::function<std::vector<std::string>(const std::vector<std::string>& files,
                                                           const std::string& named)>;
/// The same for some files alone, with their external data. Returns the last of them.
fs::path fetch_some_from_hub(const fs::path& source, const ChooseFiles& choose);

/// Call with the files of a model that failed to open. Those that were downloaded without a hash
/// are downloaded again by the next run.
void doubt_downloads(std::span<const fs::path> files);

}  // namespace besra
