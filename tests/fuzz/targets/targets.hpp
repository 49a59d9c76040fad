#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Each parser of untrusted bytes, behind one signature. docs/fuzzing.md says how they are run.
namespace besra::fuzz {

/// An input is one file, or several with kSeparator between them.
class Files {
 public:
  static constexpr std::string_view kSeparator = "\n=== next file ===\n";

  explicit Files(std::string_view input);
  /// Empty past the last one.
  std::string_view operator[](std::size_t index) const {
    return index < files_.size() ? files_[index] : std::string_view();
  }

 private:
  std::vector<std::string_view> files_;
};

struct Target {
  std::string_view name;  ///< Also that of its folder of seeds.
  void (*read)(const Files&);
};

std::span<const Target> targets();

/// Gives the message of a proper refusal, or nothing if the input was taken. All else is thrown.
std::optional<std::string> refusal_of(const Target& target, std::string_view input);

}  // namespace besra::fuzz
