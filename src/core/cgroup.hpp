#pragma once

#include <optional>

#include "core/file.hpp"

namespace besra {

/// The whole cores, at least one, that the CPU quotas of this process's control groups and their
/// ancestors allow, under version 1 or 2. `root` is where /proc and /sys are found.
std::optional<int> cgroup_cores(const fs::path& root = "/");

}  // namespace besra
