#pragma once

// Kernels and tuning results on disk, which any number of processes may share. When they near
// BESRA_CUDA_CACHE_MIB, the least recently used are removed.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace besra::cuda {

/// 32 hexadecimal digits that stand for `content`.
std::string fingerprint(std::string_view content);

/// An entry lies anywhere under cache_folder() / "cuda", and its name is a fingerprint. A damaged
/// one is as none, and a failure to write is only a warning.
std::optional<std::string> read_cached(const std::filesystem::path& path);
void write_cached(const std::filesystem::path& path, const std::string& content);

}  // namespace besra::cuda
