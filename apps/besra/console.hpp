#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "core/stopwatch.hpp"

// Results go to standard output; progress and errors go to standard error.
namespace besra::cli {

/// Throws if standard output does not take all of it.
void print(std::string_view text);
void print_message(std::string_view kind, std::string_view message);
/// A URL may be given in the wrong place, where it is taken for a file's name and quoted as one. So
/// messages show each of these `words` that may hold a secret by its public name.
void note_secrets(std::span<char* const> words);
std::string without_given_secrets(std::string text);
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
