#include "console.hpp"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <map>

#include "besra/log.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "core/url.hpp"

namespace besra::cli {
namespace {

std::atomic<bool> bar_is_shown = false;
/// Texts, and what to show for them. Where one starts with another, the longer comes first.
std::map<std::string, std::string, std::greater<>> secrets;

void clear_bar() {
  if (bar_is_shown.exchange(false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace

void print(std::string_view text) {
  clear_bar();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail(ErrorCode::kIo, "cannot write the results: {}", std::generic_category().message(errno));
  }
}

void print_message(std::string_view kind, std::string_view message) {
  clear_bar();
  std::vector<std::string> lines;
  const std::string shown = without_given_secrets(std::string(message));
  for (const std::string_view line : split(shown, '\n')) lines.push_back(printable(line));
  std::fputs(fmt::format("besra: {}{}\n", kind, fmt::join(lines, "\n  ")).c_str(), stderr);
}

void note_secrets(std::span<char* const> words) {
  for (std::string word : words) {
    // NAME=URL, or --flag=URL.
    if (const std::size_t sign = word.find_first_of("=:/"); sign != word.npos && word[sign] == '=')
      word.erase(0, sign + 1);
    std::string name = public_name_of_missing(word);
    if (name != word) secrets.emplace(std::move(word), std::move(name));
  }
}

std::string without_given_secrets(std::string text) {
  for (const auto& [secret, name] : secrets) {
    for (std::size_t at = 0; (at = text.find(secret, at)) != text.npos; at += name.size())
      text.replace(at, secret.size(), name);
  }
  return text;
}

void show_library_messages() {
  set_log_callback([](LogLevel level, std::string_view message) {
    if (level != LogLevel::kDebug)
      print_message(level == LogLevel::kWarning ? "warning: " : "", message);
  });
}

void make_folder(const std::filesystem::path& folder) {
  refuse_url(folder.string());
  with_context(folder.string(), [&] { std::filesystem::create_directories(folder); });
}

ProgressBar::~ProgressBar() { clear_bar(); }

void ProgressBar::advance() {
  constexpr std::size_t kWidth = 30;
  if (++done_ >= total_ || ::isatty(STDERR_FILENO) == 0) return;
  const double rate = 1000.0 * static_cast<double>(done_) / stopwatch_.milliseconds();
  const auto seconds_left = static_cast<long>(static_cast<double>(total_ - done_) / rate);
  const std::string line = fmt::format("\r[{:<{}}] {}/{}  {:.1f} images/s  {}:{:02} left\x1b[K",
                                       std::string(kWidth * done_ / total_, '#'), kWidth, done_,
                                       total_, rate, seconds_left / 60, seconds_left % 60);
  std::fputs(line.c_str(), stderr);
  bar_is_shown = true;
}

}  // namespace besra::cli
