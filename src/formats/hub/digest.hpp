#pragma once

#include <string>
#include <string_view>

#include "core/file.hpp"

namespace besra::hub {

/// Whether an ETag has the form of the hub's hashes: SHA-256 for a file in Git LFS, and Git's SHA-1
/// of the blob for another. Mirrors may have ETags of their own.
bool is_digest(std::string_view etag);

/// Whether the file's content has the hash `digest`.
bool has_digest(const fs::path& file, std::string_view digest);

/// In hexadecimal.
std::string sha256_of(std::string_view bytes);

}  // namespace besra::hub
