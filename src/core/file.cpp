#include "core/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <random>
#include <system_error>
#include <vector>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/pages.hpp"
#include "core/thread_pool.hpp"
#include "core/url.hpp"

namespace besra {
namespace {

constexpr const char* kOwnDescriptors = "/proc/self/fd/";

std::string last_error() { return std::generic_category().message(errno); }

thread_local ReadLog* innermost_log = nullptr;

/// A regular file, open for reading.
class OpenFile {
 public:
  // O_NONBLOCK, so that a named pipe is refused instead of waited for.
  explicit OpenFile(const fs::path& path)
      : name_(path.string()), closer_{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)} {
    if (closer_.descriptor < 0) {
      const std::string cause = is_url(name_) ? "it is a URL, not a file" : last_error();
      fail(ErrorCode::kIo, "{}: cannot open: {}", public_name_of_missing(name_), cause);
    }
    status_ = status();
    require(S_ISREG(status_.st_mode), ErrorCode::kIo, "{}: is {}", name_,
            S_ISDIR(status_.st_mode) ? "a folder" : "not a regular file");
    ReadLog::note(path);
  }

  std::size_t size() const { return status_.st_size; }

  Bytes read() const {
    if (size() == 0) return {};
    const std::shared_ptr<std::byte> copy = with_context(name_, [&] { return allocate(); });
    // Clearing and filling the pages is most of the time to load an engine, so cores share it.
    constexpr std::size_t kLeastShare = 4 * kHugePage;
    const std::size_t threads =
        size() < 2 * kLeastShare ? 1
                                 : std::min<std::size_t>(size() / kLeastShare, available_cores());
    const std::size_t share = (size() / threads / kHugePage + 1) * kHugePage;
    const auto read_share = [&](std::int64_t index) {
      read_into(copy.get(), index * share, std::min((index + 1) * share, size()));
    };
    threads == 1 ? read_share(0) : run_side_by_side(static_cast<std::int64_t>(threads), read_share);
    const struct stat now = status();
    check_unchanged(now.st_size == status_.st_size &&
                    now.st_mtim.tv_sec == status_.st_mtim.tv_sec &&
                    now.st_mtim.tv_nsec == status_.st_mtim.tv_nsec);
    return {{copy.get(), size()}, copy};
  }

  Bytes map() const {
    void* data = ::mmap(nullptr, size(), PROT_READ, MAP_PRIVATE, closer_.descriptor, 0);
    check(data != MAP_FAILED);
    return {{static_cast<const std::byte*>(data), size()},
            std::shared_ptr<void>(data, [size = size()](void* start) { ::munmap(start, size); })};
  }

 private:
  struct Closer {
    int descriptor;
    ~Closer() {
      if (descriptor >= 0) ::close(descriptor);
    }
  };

  struct stat status() const {
    struct stat result{};
    check(::fstat(closer_.descriptor, &result) == 0);
    return result;
  }

  std::shared_ptr<std::byte> allocate() const {
    if (size() >= kHugePage) return allocate_pages(size());
    constexpr std::align_val_t kCacheLine{64};
    return {static_cast<std::byte*>(::operator new(size(), kCacheLine)),
            [](std::byte* start) { ::operator delete(start, kCacheLine); }};
  }

  void read_into(std::byte* copy, std::size_t first, std::size_t last) const {
    while (first < last) {
      const ssize_t count =
          ::pread(closer_.descriptor, copy + first, last - first, static_cast<off_t>(first));
      if (count < 0 && errno == EINTR) continue;
      check(count >= 0);
      check_unchanged(count > 0);
      first += count;
    }
  }

  void check(bool succeeded) const {
    if (!succeeded) fail(ErrorCode::kIo, "{}: cannot read: {}", name_, last_error());
  }

  void check_unchanged(bool is_unchanged) const {
    require(is_unchanged, ErrorCode::kIo, "{}: changed while it was being read", name_);
  }

  std::string name_;
  Closer closer_;
  struct stat status_{};
};

}  // namespace

Bytes copy_of(std::span<const std::byte> bytes) {
  const auto copy = std::make_shared<const std::vector<std::byte>>(bytes.begin(), bytes.end());
  return {*copy, copy};
}

Bytes read_file(const fs::path& path) { return OpenFile(path).read(); }

Bytes map_file(const fs::path& path) {
  const OpenFile file(path);
  return file.size() > limits::kTextFileBytes ? file.map() : file.read();
}

ReadLog::ReadLog() : outer_(std::exchange(innermost_log, this)) {}
ReadLog::~ReadLog() { innermost_log = outer_; }

void ReadLog::note(const fs::path& path) {
  for (ReadLog* log = innermost_log; log != nullptr; log = log->outer_) log->files_.push_back(path);
}

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)) {
  refuse_url(path_.string());
  struct stat old{};
  const bool replaces = ::stat(path_.c_str(), &old) == 0;
  require(!replaces || S_ISREG(old.st_mode), ErrorCode::kIo, "{}: cannot write: it is {}",
          path_.string(), S_ISDIR(old.st_mode) ? "a folder" : "not a regular file");
  if (replaces && fs::is_symlink(path_)) path_ = fs::canonical(path_);
  const fs::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  std::random_device random;
  temporary_ = folder / fmt::format(".besra-{:08x}{:08x}.part", random(), random());
  // A file without a name leaves nothing behind if the process is killed. Not every file system has
  // them, and giving one a name takes /proc.
  if (::access(kOwnDescriptors, X_OK) == 0)
    descriptor_ = ::open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  if (descriptor_ < 0)
    descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  check(descriptor_ >= 0);
  // It fails on file systems without permissions, where there are none to keep.
  if (replaces) ::fchmod(descriptor_, old.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ < 0) return;
  ::close(descriptor_);
  ::unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    check(written >= 0);
    bytes = bytes.subspan(written);
  }
}

void AtomicFile::seek(std::int64_t offset) { check(::lseek(descriptor_, offset, SEEK_SET) >= 0); }

void AtomicFile::commit() {
  check(::fsync(descriptor_) == 0);
  const std::string unnamed = kOwnDescriptors + std::to_string(descriptor_);
  check(::access(temporary_.c_str(), F_OK) == 0 ||
        ::linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0);
  check(::rename(temporary_.c_str(), path_.c_str()) == 0);
  ::close(std::exchange(descriptor_, -1));
}

void AtomicFile::check(bool succeeded) const {
  if (!succeeded) fail(ErrorCode::kIo, "{}: cannot write: {}", path_.string(), last_error());
}

void write_file(const fs::path& path, std::span<const std::byte> bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

fs::path cache_folder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return fs::path(value != nullptr ? value : "");
  };
  if (fs::path own = variable("BESRA_CACHE_DIR"); !own.empty()) return own;
  if (const fs::path base = variable("XDG_CACHE_HOME"); !base.empty()) return base / "besra";
  return variable("HOME") / ".cache" / "besra";
}

}  // namespace besra
