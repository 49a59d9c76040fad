#include "formats/hub/repository.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <utility>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "core/url.hpp"
#include "formats/hub/digest.hpp"
#include "formats/hub/environment.hpp"
#include "formats/hub/retry.hpp"
#include "formats/json.hpp"

namespace besra {
namespace {

constexpr const char* kLookUpTimeout = "HF_HUB_ETAG_TIMEOUT";

bool is_hash(std::string_view text) {
  return text.size() >= 32 && text.size() <= 128 &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

/// An open file that grows at its end. Closing it gives up its lock, however the process ends.
class HeldFile {
 public:
  explicit HeldFile(fs::path path) : path_(std::move(path)) {
    with_context(path_.string(), [&] { fs::create_directories(path_.parent_path()); });
    descriptor_ = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    check(descriptor_ >= 0);
  }
  HeldFile(const HeldFile&) = delete;
  HeldFile& operator=(const HeldFile&) = delete;
  ~HeldFile() { ::close(descriptor_); }

  void lock() const {
    if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return;
    log_at(LogLevel::kInfo, "waiting for another download of the same file");
    while (::flock(descriptor_, LOCK_EX) != 0) check(errno == EINTR);
  }

  void append(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
      check(written >= 0 || errno == EINTR);
      bytes.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }

  std::int64_t size() const { return ::lseek(descriptor_, 0, SEEK_END); }
  void clear() const { check(::ftruncate(descriptor_, 0) == 0); }
  void move_to(const fs::path& to) const {
    check(::fsync(descriptor_) == 0 && ::rename(path_.c_str(), to.c_str()) == 0);
  }

 private:
  void check(bool succeeded) const {
    if (succeeded) return;
    const std::string cause = std::generic_category().message(errno);
    fail(ErrorCode::kIo, "{}: cannot write: {}", path_.string(), cause);
  }

  fs::path path_;
  int descriptor_ = -1;
};

bool is_read_only(const fs::path& folder) {
  return ::faccessat(AT_FDCWD, folder.c_str(), W_OK, AT_EACCESS) != 0 && errno != ENOENT;
}

/// Whether trying later may help.
bool is_outage(const HttpResponse& response) {
  return !response.failure.empty() || hub::is_busy(response);
}

std::string explain(const HttpResponse& response) {
  if (!response.failure.empty()) return response.failure;
  if (const auto wait = hub::asked_wait(response); wait && hub::is_busy(response)) {
    return fmt::format("the hub is busy, and asks for a wait of {:.0f} s (HTTP {})", wait->count(),
                       response.status);
  }
  const std::string code = response.header("x-error-code");
  std::string_view meaning = "the hub did not serve it";
  if (code == "RevisionNotFound") {
    meaning = "the model has no such revision";
  } else if (code == "GatedRepo") {
    meaning = "the model is gated: accept its terms on its page, and set HF_TOKEN";
  } else if (response.status == 401 || response.status == 403 || response.status == 404) {
    meaning = "it does not exist, or is private and needs a valid HF_TOKEN";
  }
  return fmt::format("{} (HTTP {})", meaning, response.status);
}

/// The scheme, host and port.
std::string origin_of(const std::string& url) {
  return url.substr(0, url.find('/', url.find("//") + 2));
}

/// Reports a long download at each quarter.
void report_progress(std::int64_t before, std::int64_t now, std::int64_t size) {
  constexpr std::int64_t kLong = 50'000'000;
  if (size < kLong || 4 * before / size == 4 * now / size || !hub::shows_progress()) return;
  log_at(LogLevel::kInfo, "  {} of {} MB", now / 1'000'000, size / 1'000'000);
}

/// Brings `part` up to `whole` bytes, from where it ends now.
void fill(const HeldFile& part, std::int64_t whole, HttpRequest wanted) {
  constexpr int kAttempts = 4;
  if (part.size() > whole) part.clear();
  for (int attempt = 1; part.size() < whole; ++attempt) {
    std::int64_t size = wanted.first_byte = part.size();
    bool started = false;
    const auto keep = [&](int status, std::string_view bytes) {
      if (!std::exchange(started, true) && status != 206) {
        part.clear();
        size = 0;
      }
      if (std::ssize(bytes) > whole - size) {
        part.clear();
        fail(ErrorCode::kIo, "the hub sent more than the {} bytes that it announced", whole);
      }
      part.append(bytes);
      report_progress(size, size + std::ssize(bytes), whole);
      size += std::ssize(bytes);
    };
    const HttpResponse response = hub::with_retries([&] { return http_get(wanted, keep); });
    const bool refuses_range = response.status == 416;
    if (refuses_range) part.clear();
    const bool goes_on = refuses_range || (!response.failure.empty() && !hub::is_busy(response));
    require(size == whole || (goes_on && attempt < kAttempts), ErrorCode::kIo,
            "the download stopped at {} of {} bytes, where the next run will go on: {}", size,
            whole, explain(response));
  }
}

bool is_sound(const fs::path& file, const std::string& digest) {
  return digest.empty() || hub::has_digest(file, digest);
}

/// A snapshot's file that came without a hash has a note at this place, with the name of its blob.
/// Empty for a file of no snapshot.
fs::path note_of(const fs::path& file) {
  for (fs::path folder = file; folder.has_relative_path(); folder = folder.parent_path()) {
    const fs::path model = folder.parent_path();
    if (folder.filename() == "snapshots" && model.filename().native().starts_with("models--"))
      return model / ".unchecked" / file.lexically_relative(folder);
  }
  return {};
}

}  // namespace

void doubt_download(const fs::path& file) {
  std::error_code ignored;  // Most files have no note, and a cache may be read-only.
  fs::resize_file(note_of(file), 0, ignored);
}

bool stays_inside(std::string_view path) {
  return std::ranges::none_of(split(path, '/'),
                              [](std::string_view part) {
                                return part.empty() || part == "." || part == ".." ||
                                       printable(part) != part;
                              }) &&
         !path.empty();
}

Repository::Repository(std::string id, std::string revision)
    : id_(std::move(id)),
      revision_(std::move(revision)),
      endpoint_(hub::endpoint()),
      folder_(hub::cache() / fmt::format("models--{}", fmt::join(split(id_, '/'), "--"))) {
  const auto list = [&]() -> std::optional<std::string> {
    if (hub::offline()) return "HF_HUB_OFFLINE is set";
    // The hub may name a newer commit, which could not be stored.
    if (is_read_only(folder_)) return "the cache is read-only";
    return list_from_hub();
  };
  const std::optional<std::string> obstacle = list();
  is_online_ = !obstacle;
  if (!obstacle) return;
  require(list_from_cache(), ErrorCode::kIo, "is not in {}, and {}", hub::cache().string(),
          *obstacle);
  if (!hub::offline()) warn("using the cached copy of {}, since {}", id_, *obstacle);
}

HttpRequest Repository::request(const std::string& path, const char* timeout_variable) const {
  return {endpoint_ + path, hub::token(), hub::timeout(timeout_variable)};
}

HttpResponse Repository::ask_for_list(std::string_view query, hub::Seconds patience,
                                      std::string& body) const {
  const HttpRequest wanted =
      request(fmt::format("/api/models/{}/revision/{}{}", id_, revision_, query), kLookUpTimeout);
  const auto keep = [&](int /*status*/, std::string_view bytes) {
    require(std::ssize(body.append(bytes)) <= limits::kTextFileBytes, ErrorCode::kLimitExceeded,
            "the hub's list of files is too long");
  };
  return hub::with_retries([&] { return http_get(wanted, keep); }, patience);
}

std::optional<std::string> Repository::list_from_hub() {
  std::string body;
  // A copy at hand is better than minutes of waiting to learn whether there is a newer one.
  constexpr hub::Seconds kWaitWithCopy{5};
  const HttpResponse response =
      ask_for_list("", cached_commit().empty() ? hub::kLongestWait : kWaitWithCopy, body);
  if (is_outage(response)) {
    return fmt::format("{} cannot be reached: {}", public_name(endpoint_), explain(response));
  }
  require(response.header("x-error-code") != "RevisionNotFound", ErrorCode::kIo, "{}",
          explain(response));
  if (!response.succeeded()) return explain(response);
  with_context("the hub's list of files", [&] {
    const Json listing = Json::parse(body);
    commit_ = listing["sha"].text();
    require(is_hash(commit_), "'{}' is not a commit", printable(commit_));
    for (const Json& entry : listing["siblings"].items()) {
      if (std::string name = entry["rfilename"].text(); stays_inside(name)) {
        files_.push_back(std::move(name));
      }
    }
  });
  return std::nullopt;
}

std::string Repository::cached_commit() const {
  const fs::path ref = folder_ / "refs" / revision_;
  const std::string commit = fs::exists(ref) ? std::string(trim(read_text(ref))) : revision_;
  return is_hash(commit) && fs::exists(folder_ / "snapshots" / commit) ? commit : "";
}

bool Repository::list_from_cache() {
  commit_ = cached_commit();
  if (commit_.empty()) return false;
  for (const auto& entry : fs::recursive_directory_iterator(snapshot())) {
    if (entry.is_regular_file()) files_.push_back(entry.path().lexically_relative(snapshot()));
  }
  std::ranges::sort(files_);
  return true;
}

std::string Repository::listed_digest(const std::string& file) const {
  std::string body;
  const HttpResponse response = ask_for_list("?blobs=true", hub::kLongestWait, body);
  require(!is_outage(response), ErrorCode::kIo, "{}", explain(response));
  if (!response.succeeded()) return "";
  return with_context("the hub's list of files", [&]() -> std::string {
    const Json listing = Json::parse(body);
    if (listing["sha"].text() != commit_) return "";
    for (const Json& entry : listing["siblings"].items()) {
      if (entry["rfilename"].text() != file) continue;
      // In Git LFS, the blob is only a pointer to the file.
      const std::string digest =
          lowercase((entry["lfs"] ? entry["lfs"]["sha256"] : entry["blobId"]).text_or(""));
      if (hub::is_digest(digest)) return digest;
    }
    return "";
  });
}

Repository::Blob Repository::look_up(const std::string& file, const std::string& path) const {
  HttpRequest next = request(path, kLookUpTimeout);
  std::string etag;
  const auto ask = [&] {
    HttpResponse answer = hub::with_retries([&] { return http_head(next); });
    // The hub's word on the content comes before that of the storage to which it leads.
    if (etag.empty()) etag = answer.header("x-linked-etag");
    return answer;
  };
  HttpResponse response = ask();
  // A redirect to the hub's storage already says all that is needed. Others are followed.
  for (int hops = 0;
       hops < 10 && response.status / 100 == 3 && response.header("x-linked-size").empty();
       ++hops) {
    const std::string location = response.header("location");
    const bool is_path = location.starts_with('/');
    if (!is_path && !location.starts_with("https://") &&
        !(location.starts_with("http://") && next.url.starts_with("http://"))) {
      break;
    }
    next.url = is_path ? origin_of(next.url) + location : location;
    if (origin_of(next.url) != origin_of(endpoint_)) next.token.clear();
    response = ask();
  }
  const bool redirected = response.status / 100 == 3;
  require(response.succeeded() || redirected, ErrorCode::kIo, "{}", explain(response));

  if (etag.empty()) etag = response.header("etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  const std::string digest =
      hub::is_digest(lowercase(etag)) ? lowercase(etag) : listed_digest(file);
  // Another kind of ETag means something only for its own URL: two files may have the same.
  Blob blob{digest.empty() ? hub::sha256_of(path + ' ' + etag) + "-unchecked" : digest, digest, -1};
  std::string size = response.header("x-linked-size");
  if (size.empty() && !redirected) size = response.header("content-length");
  std::from_chars(size.data(), size.data() + size.size(), blob.size);
  require(blob.size >= 0, ErrorCode::kIo, "the hub did not give the file's size");
  return blob;
}

void Repository::download(const std::string& path, const Blob& blob, const fs::path& to) const {
  constexpr int kDownloads = 3;
  const fs::path partial = to.string() + ".incomplete";
  const HeldFile part(partial);
  for (int count = 1;; ++count) {
    fill(part, blob.size, request(path, "HF_HUB_DOWNLOAD_TIMEOUT"));
    if (is_sound(partial, blob.digest)) return part.move_to(to);
    part.clear();
    if (count == kDownloads) break;
    log_at(LogLevel::kInfo, "the download does not match its hash; starting it again");
  }
  fs::remove(partial);
  fail(ErrorCode::kIo, "is damaged: none of {} downloads matched its hash, {}", kDownloads,
       blob.digest);
}

fs::path Repository::fetch(const std::string& file) const {
  fs::path link = snapshot() / file;
  const fs::path note = note_of(link);
  if (fs::exists(link) && !(is_online_ && fs::exists(note))) return link;
  with_context(file, [&] {
    const std::string path = fmt::format("/{}/resolve/{}/{}", id_, commit_, url_escaped(file));
    const Blob blob = look_up(file, path);
    const fs::path stored = folder_ / "blobs" / blob.name;
    const HeldFile guard(folder_.parent_path() / ".locks" / folder_.filename() /
                         (blob.name + ".lock"));
    guard.lock();
    if (fs::exists(link) && (!fs::exists(note) || read_text(note) == blob.name)) return;
    // The blob may have come from a client that does not check it.
    const bool is_new =
        !fs::exists(stored) || blob.digest.empty() || !is_sound(stored, blob.digest);
    if (is_new) {
      if (hub::shows_progress()) {
        log_at(LogLevel::kInfo, "downloading {}/{} ({} kB)", id_, file, (blob.size + 999) / 1000);
      }
      download(path, blob, stored);
    }
    fs::create_directories(link.parent_path());
    // A link to this blob stays, since another process may be about to open it.
    if (std::error_code ignored; !fs::equivalent(link, stored, ignored)) fs::remove(link);
    if (blob.digest.empty()) {
      fs::create_directories(note.parent_path());
      write_file(note, bytes_of(blob.name));
    } else {
      fs::remove(note);
    }
    if (fs::exists(link)) return;
    if (hub::uses_links()) {
      std::error_code refused;
      fs::create_symlink(stored.lexically_relative(link.parent_path()), link, refused);
      if (!refused) return;
    }
    // Other snapshots may link to a blob that was there before.
    is_new ? fs::rename(stored, link) : write_file(link, map_file(stored).span);
  });
  return link;
}

void Repository::remember() const {
  const fs::path ref = folder_ / "refs" / revision_;
  if (revision_ == commit_ || (fs::exists(ref) && trim(read_text(ref)) == commit_)) return;
  fs::create_directories(ref.parent_path());
  write_file(ref, bytes_of(commit_));
}

}  // namespace besra
