#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/file.hpp"
#include "text/tokenizer.hpp"

namespace besra {

/// Those of a folder's `files` that read_tokenizer() reads.
std::vector<std::string> tokenizer_files(const std::vector<std::string>& files);

/// The tokenizer that Transformers saved in `folder`, or nothing if there is no vocabulary.
std::optional<Tokenizer> read_tokenizer(const fs::path& folder);

}  // namespace besra
