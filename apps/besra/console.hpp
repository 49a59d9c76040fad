#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>

#include "core/stopwatch.hpp"

// Results go to standard output; progress and errors go to standard error.
namespace besra::cli {

/// Throws if standard output does not take all of it.
void print(std::string_view text);
void print_message(std::string_view kind, std::string_view message);
/// Shows the library's warnings, and its news of slow steps such as downloads.
void show_library_messages();
/// Makes a folder for results, and those above it.
void make_folder(const std::filesystem::path& folder);

/// A bar on the terminal's last line, which makes way for whatever is printed. Where standard error
/// is not a terminal it shows nothing.
class ProgressBar {
 public:
  explicit ProgressBar(std::size_t total) : total_(total) {}
  ~ProgressBar();
  void extend(std::size_t more) { total_ += more; }
  void advance();

 private:
  std::size_t total_;
  std::size_t done_ = 0;
  Stopwatch stopwatch_;
};

}  // namespace besra::cli
