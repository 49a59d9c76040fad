#pragma once

#include "core/file.hpp"

namespace besra {

/// Whether `source` is "hf:OWNER/NAME[@REVISION][/FILE]".
bool is_hub_source(const fs::path& source);

/// Brings a model and its side files into the Hugging Face cache, and returns its main file there.
/// Where the hub cannot or may not be reached, the cache alone serves.
fs::path fetch_from_hub(const fs::path& source);

}  // namespace besra
