#include "formats/hub/environment.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/url.hpp"

namespace besra::hub {
namespace {

/// The first of the variables that is set and not empty.
std::string first_of(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != 0) return value;
  }
  return "";
}

bool is_on(std::initializer_list<const char*> names) {
  const std::string value = lowercase(first_of(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

fs::path user_home() {
  const std::string home = first_of({"HOME"});
  require(!home.empty(), ErrorCode::kIo, "there is no cache folder: set HF_HOME or HOME");
  return home;
}

fs::path path_in(std::initializer_list<const char*> names) {
  const std::string value = first_of(names);
  return value.starts_with("~/") ? user_home() / value.substr(2) : fs::path(value);
}

fs::path home() {
  if (fs::path own = path_in({"HF_HOME"}); !own.empty()) return own;
  const fs::path base = path_in({"XDG_CACHE_HOME"});
  return (base.empty() ? user_home() / ".cache" : base) / "huggingface";
}

std::string stored_token() {
  fs::path file = path_in({"HF_TOKEN_PATH"});
  if (file.empty() && first_of({"HF_HOME", "XDG_CACHE_HOME", "HOME"}).empty()) return "";
  if (file.empty()) file = home() / "token";
  std::error_code ignored;
  return fs::exists(file, ignored) ? read_text(file) : "";
}

}  // namespace

fs::path cache() {
  const fs::path own = path_in({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  return own.empty() ? home() / "hub" : own;
}

std::string endpoint() {
  std::string url = first_of({"HF_ENDPOINT"});
  while (url.ends_with('/')) url.pop_back();
  if (url.empty()) return "https://huggingface.co";
  // As libcurl would take it.
  return is_url(url) ? url : "http://" + url;
}

std::string token() {
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string text = first_of({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (trim(text).empty()) text = stored_token();
  const std::string_view token = trim(text);
  require(std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; }),
          ErrorCode::kInvalidArgument, "the Hugging Face token has spaces or line breaks in it");
  return std::string(token);
}

bool offline() { return is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}); }

bool shows_progress() { return !is_on({"HF_HUB_DISABLE_PROGRESS_BARS"}); }

bool uses_links() { return !is_on({"HF_HUB_DISABLE_SYMLINKS"}); }

int timeout(const char* variable) {
  constexpr long kDay = 86400;
  const long seconds = std::strtol(first_of({variable}).c_str(), nullptr, 10);
  return seconds > 0 ? static_cast<int>(std::min(seconds, kDay)) : 10;
}

}  // namespace besra::hub
