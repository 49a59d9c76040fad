#pragma once

#include <functional>
#include <optional>
#include <set>

#include "core/own_files.hpp"

namespace besra {

/// The one rule for what an output may replace: never a file that the run reads, and without
/// `overwrite` only one that Besra wrote, or an older one of the output's own kind.
class OutputGuard {
 public:
  /// Tells a file of the output's kind by its content.
  using IsOfKind = std::function<bool(const Bytes&)>;

  /// Unset, it stays as it is: at first, off.
  void set_overwrite(std::optional<bool> overwrite) { overwrite_ = overwrite.value_or(overwrite_); }
  bool overwrites() const { return overwrite_; }
  /// Adds to the files that the run reads.
  void protect(std::span<const fs::path> inputs);
  /// Under any name, such as a link's.
  bool is_input(const fs::path& path) const;
  /// Throws unless `output` may be written. An empty path is no output.
  void check(const fs::path& output, const IsOfKind& is_of_kind = {});

  /// Call after writing a file whose content does not show its kind.
  void mark(const fs::path& written) { own_files_.add(written); }
  bool is_marked(const fs::path& path) { return own_files_.contains(path); }

 private:
  bool overwrite_ = false;
  std::set<std::pair<std::uint64_t, std::uint64_t>> inputs_;  ///< Devices and inodes.
  OwnFiles own_files_;
};

}  // namespace besra
