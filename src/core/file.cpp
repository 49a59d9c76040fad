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

namespace besra {
namespace {

constexpr const char* kOwnDescriptors = "/proc/self/fd/";

std::string last_error() { return std::generic_category().message(errno); }

struct Closer {
  int descriptor;
  ~Closer() { ::close(descriptor); }
};

struct Unmapper {
  std::size_t size;
  void operator()(void* mapped) const { ::munmap(mapped, size); }
};

}  // namespace

Bytes copy_of(std::span<const std::byte> bytes) {
  const auto copy = std::make_shared<const std::vector<std::byte>>(bytes.begin(), bytes.end());
  return {*copy, copy};
}

Bytes map_file(const fs::path& path) {
  // O_NONBLOCK, so that a named pipe is refused below instead of waited for.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail(ErrorCode::kIo, "{}: cannot open: {}", path.string(), last_error());
  const Closer closer{descriptor};
  struct stat status{};
  require(::fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode), ErrorCode::kIo, "{}: is {}",
          path.string(), S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return {};
  void* data = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) fail(ErrorCode::kIo, "{}: cannot read: {}", path.string(), last_error());
  return {{static_cast<const std::byte*>(data), size}, std::shared_ptr<void>(data, Unmapper{size})};
}

void drop_pages(const Bytes& bytes, std::span<const std::byte> part) {
  if (std::get_deleter<Unmapper>(bytes.owner) == nullptr) return;
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(part.data()) % ::getpagesize();
  ::madvise(const_cast<std::byte*>(part.data() - lead), lead + part.size(), MADV_DONTNEED);
}

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)) {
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

void refuse_to_replace(const std::vector<fs::path>& inputs, const fs::path& output) {
  for (const fs::path& input : inputs) {
    std::error_code missing;
    require(!fs::equivalent(input, output, missing), ErrorCode::kInvalidArgument,
            "{}: is an input too; give the output another name", output.string());
  }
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
