#include "formats/engine/container.hpp"

#include <bit>
#include <cstring>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/tensor.hpp"
#include "core/thread_pool.hpp"

namespace besra::engine {
namespace {

constexpr std::string_view kSignature =
    "\x89"
    "BESRA\r\n";
constexpr std::int64_t kAlignment = 64;

struct Header {
  std::array<char, 8> signature{};
  std::uint32_t version = 0;
  std::uint32_t reserved = 0;
  std::uint64_t checksum = 0;  ///< Of all that follows it.
  std::uint64_t file_size = 0;
  std::uint64_t manifest_offset = 0;  ///< The manifest runs to the end of the file.
};
static_assert(sizeof(Header) == 40 && std::endian::native == std::endian::little);

/// In pieces, so that several cores can share what is a large part of the time to load.
std::uint64_t checksum_of(std::span<const std::byte> file) {
  constexpr std::int64_t kPiece = 1 << 20;
  constexpr std::int64_t kPiecesForAThread = 8;
  const auto covered = file.subspan(offsetof(Header, file_size));
  std::vector<std::uint64_t> hashes(ceil_div(std::ssize(covered), kPiece));
  const auto threads =
      std::min<std::int64_t>(ceil_div(std::ssize(hashes), kPiecesForAThread), available_cores());
  ThreadPool(static_cast<int>(threads), {})
      .parallel_for(std::ssize(hashes), [&](std::int64_t piece, int) {
        const auto rest = covered.subspan(piece * kPiece);
        hashes[piece] = XXH3_64bits(rest.data(), std::min(std::ssize(rest), kPiece));
      });
  return XXH3_64bits(hashes.data(), std::span(hashes).size_bytes());
}

}  // namespace

bool is_engine(const Bytes& bytes) {
  // Its start is enough, so that a file that is cut short there is still told what it is.
  return bytes.text().starts_with(kSignature.substr(0, 5));
}

Container::Container(Bytes file) : file_(std::move(file)) {
  Header header;
  require(file_.size() >= sizeof header, "the engine file is cut short: it has only {} bytes",
          file_.size());
  require(file_.text().starts_with(kSignature),
          "the engine file is damaged, as by a transfer in text mode: copy or build it again");
  std::memcpy(&header, file_.span.data(), sizeof header);
  require(header.version <= kFormatVersion, ErrorCode::kUnsupported,
          "the engine file is in format {}, from a later Besra; this one reads up to format {}. "
          "Upgrade Besra, or build the engine again",
          header.version, kFormatVersion);
  require(header.file_size == file_.size(),
          "the engine file is {}: it has {} bytes, and should have {}. Copy or build it again",
          header.file_size > file_.size() ? "cut short" : "damaged", file_.size(),
          header.file_size);
  require(header.version > 0 && header.reserved == 0 && header.manifest_offset < file_.size() &&
              header.manifest_offset % kAlignment == 0 &&
              header.checksum == checksum_of(file_.span),
          "the engine file is damaged: its checksum does not match. Copy or build it again");
  manifest_ = file_.span.subspan(header.manifest_offset);
}

Bytes Container::block(std::uint64_t offset, std::uint64_t size) const {
  require(offset % kAlignment == 0 && offset <= file_.size() && size <= file_.size() - offset,
          "{} bytes at offset {} are not a block of the file", size, offset);
  return {file_.span.subspan(offset, size), file_.owner};
}

ContainerWriter::ContainerWriter() : file_(sizeof(Header)) {}

std::uint64_t ContainerWriter::add(std::span<const std::byte> block) {
  const XXH128_hash_t hash = XXH3_128bits(block.data(), block.size());
  const auto [entry, is_new] = offsets_.try_emplace({hash.high64, hash.low64});
  if (is_new) entry->second = append(block);
  return entry->second;
}

std::uint64_t ContainerWriter::append(std::span<const std::byte> block) {
  const std::uint64_t offset = round_up(std::ssize(file_), kAlignment);
  file_.resize(offset);
  file_.insert(file_.end(), block.begin(), block.end());
  return offset;
}

std::vector<std::byte> ContainerWriter::finish(std::span<const std::byte> manifest,
                                               std::uint32_t version) && {
  Header header{.version = version, .manifest_offset = append(manifest)};
  std::ranges::copy(kSignature, header.signature.begin());
  header.file_size = file_.size();
  std::memcpy(file_.data(), &header, sizeof header);
  header.checksum = checksum_of(file_);
  std::memcpy(file_.data(), &header, sizeof header);
  return std::move(file_);
}

}  // namespace besra::engine
