#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/file.hpp"
#include "formats/hub/http.hpp"
#include "formats/hub/retry.hpp"

namespace besra {

/// Whether `path` is relative, and made of plain names that cannot leave a folder.
bool stays_inside(std::string_view path);

/// If `file` is in the cache and had no hash to be checked by, the next run that reaches the hub
/// downloads it again. Until then it stays.
void doubt_download(const fs::path& file);

/// One revision of a model on the Hugging Face hub, behind the cache that the hub's own client
/// keeps. Both lay it out and lock it alike, so they share downloads.
class Repository {
 public:
  /// Learns the revision's commit and files from the hub, or else from the cache.
  Repository(std::string id, std::string revision);

  const std::vector<std::string>& files() const { return files_; }
  /// Where `file` is in the cache, after downloading it if need be.
  fs::path fetch(const std::string& file) const;
  /// Points the revision's name at this commit, for runs without the hub. Call it last, so that a
  /// broken download never hides an older, whole copy.
  void remember() const;

 private:
  struct Blob {
    std::string name;    ///< In the cache.
    std::string digest;  ///< Empty if the server states none.
    std::int64_t size = 0;
  };

  /// Returns why the hub gave no list, or nothing.
  std::optional<std::string> list_from_hub();
  bool list_from_cache();
  /// The commit of the last whole copy; empty if there is none.
  std::string cached_commit() const;
  fs::path snapshot() const { return folder_ / "snapshots" / commit_; }
  HttpRequest request(const std::string& path, const char* timeout_variable) const;
  /// The answer to a request for the revision's list of files, which goes to `body`.
  HttpResponse ask_for_list(std::string_view query, hub::Seconds patience, std::string& body) const;
  /// Empty if the list has none.
  std::string listed_digest(const std::string& file) const;
  Blob look_up(const std::string& file, const std::string& path) const;
  void download(const std::string& path, const Blob& blob, const fs::path& to) const;

  std::string id_;
  std::string revision_;
  std::string endpoint_;
  fs::path folder_;
  std::string commit_;
  std::vector<std::string> files_;
  bool is_online_ = false;
};

}  // namespace besra
