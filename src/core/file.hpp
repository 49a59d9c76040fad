#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace besra {

namespace fs = std::filesystem;

/// Read-only bytes that keep their storage alive. Copies share it.
struct Bytes {
  std::span<const std::byte> span;
  std::shared_ptr<const void> owner;

  std::size_t size() const { return span.size(); }
  std::string_view text() const {
    return {reinterpret_cast<const char*>(span.data()), span.size()};
  }
};

inline std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

/// On the heap and with no byte to spare, so that AddressSanitizer sees a read past the end.
Bytes copy_of(std::span<const std::byte> bytes);

/// A copy of a regular file, which no later change to the file reaches. Errors name it.
Bytes read_file(const fs::path& path);

/// The same for bytes that are soon let go. A large file is mapped instead, so that one past a
/// limit is refused without being read.
Bytes map_file(const fs::path& path);

/// Notes each file that this thread reads while it lives, so that no output replaces one.
class ReadLog {
 public:
  ReadLog();
  ReadLog(const ReadLog&) = delete;
  ReadLog& operator=(const ReadLog&) = delete;
  ~ReadLog();

  static void note(const fs::path& path);
  const std::vector<fs::path>& files() const { return files_; }

 private:
  ReadLog* outer_;
  std::vector<fs::path> files_;
};

/// A file that appears whole on commit(), or not at all.
class AtomicFile {
 public:
  explicit AtomicFile(fs::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  /// Moves the place of the next write.
  void seek(std::int64_t offset);
  void commit();

 private:
  void check(bool succeeded) const;

  fs::path path_;
  fs::path temporary_;
  int descriptor_ = -1;
};

void write_file(const fs::path& path, std::span<const std::byte> bytes);

/// $BESRA_CACHE_DIR, else $XDG_CACHE_HOME/besra, else ~/.cache/besra. It may not exist yet.
fs::path cache_folder();

}  // namespace besra
