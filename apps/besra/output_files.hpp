#pragma once

#include "core/output_guard.hpp"
#include "inputs.hpp"

namespace besra::cli {

/// Where the label files of --output-dir and the drawn copies of --draw go. Each function that
/// gives a path has made its folder, and has checked that it may be written.
class OutputFiles {
 public:
  /// `names` are from output_names(). Throws if any output would replace what it must not.
  OutputFiles(fs::path label_folder, fs::path draw_folder, std::span<const Input> inputs,
              std::span<const std::string> names, OutputGuard guard);

  fs::path label_file(const std::string& name);
  fs::path drawn_file(std::size_t input, std::optional<int> page = {});
  /// A recording cannot be made again, so it gets a number instead of replacing an earlier one.
  fs::path recording_file(std::size_t input);
  void mark(const fs::path& written) { guard_.mark(written); }

 private:
  void name_drawn_files(std::span<const Input> inputs, std::span<const std::string> names);
  void check_label_files(std::span<const Input> inputs, std::span<const std::string> names);
  void check_drawn_files();
  fs::path made_ready(const fs::path& path, const OutputGuard::IsOfKind& is_of_kind = {});

  fs::path label_folder_;
  fs::path draw_folder_;
  OutputGuard guard_;
  std::vector<fs::path> drawn_;  ///< For each input.
};

/// Whether Besra drew this picture or video, which has not been changed since.
bool is_drawn(const fs::path& path, OutputGuard& guard);

}  // namespace besra::cli
