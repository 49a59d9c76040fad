#pragma once

#include <functional>
#include <map>
#include <vector>

#include "core/file.hpp"

// An engine file's outer layer: a header, blocks of data, and the manifest that points to them.
namespace besra::engine {

/// The latest. A file has the lowest version whose readers understand all of it.
constexpr std::uint32_t kFormatVersion = 2;

bool is_engine(const Bytes& bytes);

/// A file whose size and checksum are right.
class Container {
 public:
  explicit Container(Bytes file);

  std::span<const std::byte> manifest() const { return manifest_; }
  std::size_t size() const { return file_.size(); }
  Bytes block(std::uint64_t offset, std::uint64_t size) const;

 private:
  Bytes file_;
  std::span<const std::byte> manifest_;
};

class ContainerWriter {
 public:
  ContainerWriter();
  /// Returns the block's offset. Equal blocks are stored once.
  std::uint64_t add(std::span<const std::byte> block);
  std::vector<std::byte> finish(std::span<const std::byte> manifest, std::uint32_t version = 1) &&;

 private:
  std::uint64_t append(std::span<const std::byte> block);

  std::vector<std::byte> file_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint64_t> offsets_;  ///< By hash.
};

}  // namespace besra::engine
