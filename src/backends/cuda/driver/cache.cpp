#include "backends/cuda/driver/cache.hpp"

#include <xxhash.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <vector>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/log.hpp"
#include "core/numbers.hpp"

namespace besra::cuda {
namespace {

constexpr std::size_t kFingerprintSize = 32;
/// Sizes are counted in these, since a small file takes a whole one.
constexpr std::uintmax_t kDiskBlockBytes = 4096;
/// Uses are noted no more finely, so that most starts write nothing.
constexpr std::chrono::minutes kUseResolution{10};

std::uintmax_t disk_blocks(std::uintmax_t bytes) {
  return (bytes + kDiskBlockBytes - 1) / kDiskBlockBytes;
}

std::uintmax_t most_disk_blocks() {
  const char* setting = std::getenv("BESRA_CUDA_CACHE_MIB");
  const std::string_view text = setting != nullptr && *setting != '\0' ? setting : "1024";
  const int mebibytes = to_number<int>(text).value_or(0);
  require(mebibytes >= 1, ErrorCode::kInvalidArgument,
          "BESRA_CUDA_CACHE_MIB must be a whole number from 1 on, not '{}'", text);
  return disk_blocks(static_cast<std::uintmax_t>(mebibytes) << 20);
}

struct CacheEntry {
  fs::file_time_type last_use;
  std::uintmax_t blocks;
  fs::path path;
};

/// Other processes may add and remove entries meanwhile.
void list_entries(const fs::path& folder, std::vector<CacheEntry>& entries) {
  std::error_code error;
  for (fs::directory_iterator item(folder, error); item != fs::directory_iterator();
       item.increment(error)) {
    const fs::file_status status = item->symlink_status(error);
    if (fs::is_directory(status)) list_entries(item->path(), entries);
    const std::string name = item->path().filename();
    if (!fs::is_regular_file(status) || name.size() != kFingerprintSize ||
        name.find_first_not_of("0123456789abcdef") != std::string::npos) {
      continue;
    }
    const fs::file_time_type last_use = item->last_write_time(error);
    const std::uintmax_t bytes = item->file_size(error);
    if (!error) entries.push_back({last_use, disk_blocks(bytes), item->path()});
  }
}

void trim_cache(const fs::path& root, std::uintmax_t kept_blocks) {
  std::vector<CacheEntry> entries;
  list_entries(root, entries);
  std::ranges::sort(entries, std::greater(), &CacheEntry::last_use);
  std::uintmax_t blocks = 0;
  for (const CacheEntry& entry : entries) {
    blocks += entry.blocks;
    if (blocks <= kept_blocks) continue;
    std::error_code ignored;
    fs::remove(entry.path, ignored);
    fs::remove(entry.path.parent_path(), ignored);  // If that has left it empty.
  }
}

/// Writers append a byte to one file for each block that they add, which needs no lock. The cache
/// is looked through only when that comes to an eighth of the limit, and is left with that room.
void count_written(std::uintmax_t blocks, std::uintmax_t most_blocks) {
  const fs::path root = cache_folder() / "cuda";
  const fs::path tally = root / "written";
  const std::uintmax_t room = most_blocks / 8;
  std::error_code is_missing;
  const std::uintmax_t before = fs::file_size(tally, is_missing);
  if (!is_missing && before + blocks <= room) {
    std::ofstream(tally, std::ios::app) << std::string(blocks, '.');
  } else if (std::ofstream(tally).is_open()) {
    trim_cache(root, most_blocks - room);
  }
}

}  // namespace

std::string fingerprint(std::string_view content) {
  const XXH128_hash_t hash = XXH3_128bits(content.data(), content.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

// An entry starts with its own fingerprint, since the driver trusts whatever code it is given.
std::optional<std::string> read_cached(const fs::path& path) {
  std::error_code error;
  const fs::file_time_type last_use = fs::last_write_time(path, error);
  if (error) return std::nullopt;
  const fs::file_time_type now = fs::file_time_type::clock::now();
  if (now - last_use > kUseResolution) fs::last_write_time(path, now, error);
  try {
    const Bytes bytes = map_file(path);
    const std::string_view content = bytes.text().substr(std::min(kFingerprintSize, bytes.size()));
    if (bytes.text().starts_with(fingerprint(content))) return std::string(content);
    log_at(LogLevel::kInfo, "{}: damaged, so it is made again", path.string());
  } catch (const Error& failure) {
    log_message(LogLevel::kInfo, failure.what());
  }
  return std::nullopt;
}

void write_cached(const fs::path& path, const std::string& content) {
  const std::uintmax_t most_blocks = most_disk_blocks();
  try {
    fs::create_directories(path.parent_path());
    write_file(path, bytes_of(fingerprint(content) + content));
  } catch (const std::exception& error) {
    static std::once_flag warned;
    std::call_once(warned, [&] {
      warn("GPU kernels cannot be cached, so each start will be slow (set BESRA_CACHE_DIR): {}",
           error.what());
    });
    return;
  }
  count_written(disk_blocks(kFingerprintSize + content.size()), most_blocks);
}

}  // namespace besra::cuda
