#include "core/url.hpp"

#include <algorithm>
#include <cctype>
#include <optional>

#include "core/error.hpp"
#include "core/text.hpp"

namespace besra {
namespace {

constexpr std::string_view kAfterScheme = "://";
constexpr std::string_view kHidden = "***";

/// A longer word stands before those that it starts with.
constexpr std::string_view kEverydayWords[] = {
    "axis",      "bin",      "camera", "cam",     "cgi",         "channels", "channel", "ch",
    "clip",      "dash",     "feed",   "film",    "flv",         "h264",     "h265",    "high",
    "hls",       "index",    "isapi",  "live",    "low",         "m3u8",     "main",    "manifest",
    "master",    "media",    "mjpeg",  "mjpg",    "mkv",         "mov",      "mp4",     "mpd",
    "onvif",     "playlist", "play",   "preview", "realmonitor", "profile",  "rtsp",    "sdp",
    "streaming", "stream",   "sub",    "ts",      "unicast",     "videos",   "video",   "webm"};

bool is_alphanumeric(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; }

/// Besides everyday words, it has too few characters to hold a secret.
bool is_plain(std::string_view segment) {
  constexpr int kMostOthers = 3;
  const std::string text = lowercase(segment);
  int others = 0;
  for (std::string_view rest = text; !rest.empty() && others <= kMostOthers;) {
    const auto* word = std::ranges::find_if(
        kEverydayWords, [&](std::string_view known) { return rest.starts_with(known); });
    if (word != std::end(kEverydayWords)) {
      rest.remove_prefix(word->size());
      continue;
    }
    if (is_alphanumeric(rest.front())) {
      ++others;
    } else if (std::string_view("-_.").find(rest.front()) == std::string_view::npos) {
      return false;
    }
    rest.remove_prefix(1);
  }
  return others <= kMostOthers;
}

/// HOST or HOST:PORT.
bool is_address(std::string_view text) {
  const std::size_t colon = text.find(':', text.starts_with('[') ? text.find(']') : 0);
  const auto is_of_host = [](char c) {
    return is_alphanumeric(c) || std::string_view("-_.[]:%").find(c) != std::string_view::npos;
  };
  return std::ranges::all_of(text, is_of_host) &&
         (colon == text.npos || text.find_first_not_of("0123456789", colon + 1) == text.npos);
}

std::string_view up_to(std::string_view text, std::string_view ends) {
  return text.substr(0, text.find_first_of(ends));
}

/// What follows the user and the password, or nothing if that cannot be told.
std::optional<std::string_view> from_host_on(std::string_view text) {
  const std::string_view rest = text.substr(up_to(text, "/?#").rfind('@') + 1);
  const std::string_view address = up_to(rest, "/?#");
  if (rest.find('@') == rest.npos) return rest;
  // People leave / ? # and @ unescaped in passwords, and @ in queries.
  if (!is_address(address)) return text.substr(text.rfind('@') + 1);
  // Only these cannot be a user, or a part of a password.
  const std::string_view host = up_to(address, ":");
  const bool is_number =
      std::ranges::count(host, '.') == 3 && host.find_first_not_of("0123456789.") == host.npos;
  const bool is_bare_name =
      rest.size() == text.size() && host == address && host.find('.') != host.npos;
  const bool is_host = is_number || is_bare_name || host.starts_with('[') || host == "localhost";
  return is_host ? std::optional(rest) : std::nullopt;
}

/// As in "rtsp:/host". One letter would be a Windows drive.
bool has_scheme(std::string_view text) {
  const std::string_view scheme = up_to(text, ":");
  return scheme.size() > 1 && std::ranges::all_of(scheme, is_alphanumeric) &&
         text.substr(scheme.size()).starts_with(":/");
}

}  // namespace

bool is_url(std::string_view text) {
  const std::size_t end = text.find(kAfterScheme);
  return end != text.npos && end > 0 && is_alphanumeric(text[end - 1]);
}

std::string public_name(std::string_view url) {
  if (!is_url(url) || url.starts_with("file://")) return std::string(url);
  const std::size_t start = url.find(kAfterScheme) + kAfterScheme.size();
  std::string name(url.substr(0, start));
  const std::optional<std::string_view> rest = from_host_on(url.substr(start));
  if (!rest || !is_address(up_to(*rest, "/?#"))) return name.append(kHidden);
  const std::vector<std::string_view> parts = split(up_to(*rest, "?#"), '/');
  name += parts.front();
  for (const std::string_view segment : std::span(parts).subspan(1)) {
    name += '/';
    if (!is_plain(segment)) return name.append(kHidden);
    name += segment;
  }
  return name;
}

std::string public_name_of_missing(const std::string& name) {
  if (std::error_code missing; fs::exists(name, missing)) return name;
  if (is_url(name)) return public_name(name);
  if (has_scheme(name)) return public_name(std::string(name).insert(name.find(":/") + 1, "/"));
  const std::size_t query = name.find('?');
  const bool has_query = query != name.npos && name.find('=', query) != name.npos;
  const bool has_user = name.find('@') != name.npos &&
                        name.find(':') < std::min(name.find('@'), name.find('/')) &&
                        !name.starts_with("hf:");
  constexpr std::string_view kAnyScheme = "x://";
  if (!has_user && (!has_query || name.starts_with('/'))) return name;
  return public_name(std::string(kAnyScheme) + name).substr(kAnyScheme.size());
}

void refuse_url(const std::string& output) {
  require(!has_scheme(output), ErrorCode::kInvalidArgument, "{}: is a URL, but outputs go to files",
          public_name_of_missing(output));
}

std::string without_secrets(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  std::string result;
  while (!text.empty()) {
    const std::string_view word =
        text.substr(0, std::max<std::size_t>(up_to(text, kSpace).size(), 1));
    // Quotes and punctuation after a URL belong to the sentence.
    const std::size_t end = word.find_last_not_of("'\"),.:;") + 1;
    result += public_name(word.substr(0, end));
    result += word.substr(end);
    text.remove_prefix(word.size());
  }
  return result;
}

}  // namespace besra
