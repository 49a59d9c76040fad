#include "core/cgroup.hpp"

#include <algorithm>
#include <fstream>
#include <string>

#include "core/limits.hpp"
#include "core/text.hpp"

namespace besra {
namespace {

/// No limit is written as "max" in version 2 and as -1 in version 1.
std::optional<int> quota_of(const fs::path& group) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return std::clamp<std::int64_t>(quota / period, 1, limits::kThreads);
}

}  // namespace

std::optional<int> cgroup_cores(const fs::path& root) {
  std::optional<int> least;
  std::ifstream memberships(root / "proc/self/cgroup");
  std::string hierarchy;
  std::string controllers;
  std::string group;
  while (std::getline(memberships, hierarchy, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, group)) {
    if (!controllers.empty() && std::ranges::count(split(controllers, ','), "cpu") == 0) continue;
    const fs::path mount = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    // A container may see its own group as the mount's top, so missing levels are passed over.
    for (fs::path level = fs::path(group).relative_path();; level = level.parent_path()) {
      if (const auto cores = quota_of(mount / level))
        least = std::min(*cores, least.value_or(*cores));
      if (level.empty()) break;
    }
  }
  return least;
}

}  // namespace besra
