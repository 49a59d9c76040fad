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

/// Maps a regular file. Errors name it.
Bytes map_file(const fs::path& path);

/// Says that `part` of `bytes` has been copied. If they map a file, its pages stop counting as this
/// process's memory until they are read again.
void drop_pages(const Bytes& bytes, std::span<const std::byte> part);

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

/// Throws if `output` is one of the `inputs`, under any name.
void refuse_to_replace(const std::vector<fs::path>& inputs, const fs::path& output);

void write_file(const fs::path& path, std::span<const std::byte> bytes);

/// $BESRA_CACHE_DIR, else $XDG_CACHE_HOME/besra, else ~/.cache/besra. It may not exist yet.
fs::path cache_folder();

}  // namespace besra
