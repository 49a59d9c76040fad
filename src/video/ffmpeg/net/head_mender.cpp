#include "video/ffmpeg/net/head_mender.hpp"

#include <mutex>
#include <set>

#include "core/text.hpp"
#include "video/ffmpeg/libav.hpp"

namespace besra::video {
namespace {

std::mutex sloppy_mutex;
std::set<std::string> sloppy_servers;

/// Like FFmpeg, this takes a line without a status for a success.
long status_in(std::string_view line) {
  const std::string rest(line.substr(std::min(line.find_first_of(" \t"), line.size())));
  const long status = std::strtol(rest.c_str(), nullptr, 10);
  return status > 200 && status < 600 ? status : 200;
}

/// The value as libcurl takes it; empty if the header is best left out.
std::string_view mended_value(std::string_view name, std::string_view value) {
  if (name == "transfer-encoding") return lowercase(value).starts_with("chunked") ? "chunked" : "";
  if (name == "content-encoding")
    return is_one_of(lowercase(value), {"deflate", "gzip"}) ? value : "";
  if (name == "content-length")
    return value.find_first_not_of("0123456789") == value.npos ? value : "";
  const bool is_of_use = is_one_of(name, {"accept-ranges", "content-range", "content-type",
                                          "location", "server", "set-cookie", "www-authenticate"});
  return is_of_use ? value.substr(0, value.find('\0')) : "";
}

std::string mended(std::string_view head) {
  const long status = status_in(head.substr(0, head.find('\n')));
  std::string result = fmt::format("HTTP/1.1 {} -\r\nConnection: close\r\n", status);
  // A challenge's body is of no use, and may never end.
  const bool is_challenge = status == 401;
  if (is_challenge) result += "Content-Length: 0\r\n";
  for (const std::string_view line : split_lines(head)) {
    const std::size_t colon = line.find(':');
    if (colon == line.npos) continue;
    const std::string name = lowercase(line.substr(0, colon));
    if (is_challenge && is_one_of(name, {"content-length", "transfer-encoding"})) continue;
    const std::string_view value = mended_value(name, trim(line.substr(colon + 1)));
    if (!value.empty()) result += fmt::format("{}: {}\r\n", name, value);
  }
  return result + "\r\n";
}

}  // namespace

std::string HeadMender::add(std::string_view bytes) {
  if (is_done_) return std::string(bytes);
  head_ += bytes;
  for (std::size_t end = 0; (end = head_.find('\n', line_start_)) != head_.npos;) {
    const std::size_t start = std::exchange(line_start_, end + 1);
    is_done_ = start > 0 && (end == start || (end == start + 1 && head_[start] == '\r'));
    if (is_done_) return mended(std::string_view(head_).substr(0, start)) + head_.substr(end + 1);
  }
  constexpr std::size_t kLongest = 1 << 20;
  if (head_.size() > kLongest)
    throw SourceError(SourceError::Cause::kAbsent, ErrorCode::kIo, "the server speaks no HTTP");
  return "";
}

void HeadMender::need_for(const Address& server) {
  const std::lock_guard lock(sloppy_mutex);
  sloppy_servers.insert(server.origin());
}

bool HeadMender::is_needed_for(const Address& server) {
  const std::lock_guard lock(sloppy_mutex);
  return sloppy_servers.contains(server.origin());
}

}  // namespace besra::video
