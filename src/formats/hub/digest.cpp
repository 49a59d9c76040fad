#include "formats/hub/digest.hpp"

#include <sha1.h>
#include <sha2.h>

#include <fstream>

#include "core/error.hpp"

namespace besra::hub {
namespace {

constexpr std::size_t kSha1Digits = SHA1_DIGEST_STRING_LENGTH - 1;
constexpr std::size_t kSha256Digits = SHA256_DIGEST_STRING_LENGTH - 1;

const std::uint8_t* start_of(std::string_view bytes) {
  return reinterpret_cast<const std::uint8_t*>(bytes.data());
}

/// In pieces, since a model may be larger than the memory.
template <class Context>
std::string hash_of(const fs::path& path, std::string_view prefix, void (*start)(Context*),
                    void (*add)(Context*, const std::uint8_t*, std::size_t),
                    char* (*end)(Context*, char*)) {
  Context context{};
  start(&context);
  add(&context, start_of(prefix), prefix.size());
  std::ifstream file(path, std::ios::binary);
  std::string piece(std::size_t{1} << 20, '\0');
  while (file.read(piece.data(), std::ssize(piece)).gcount() > 0)
    add(&context, start_of(piece), file.gcount());
  require(file.eof(), ErrorCode::kIo, "{}: cannot read it", path.string());
  return end(&context, piece.data());
}

}  // namespace

bool is_digest(std::string_view etag) {
  return (etag.size() == kSha1Digits || etag.size() == kSha256Digits) &&
         etag.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool has_digest(const fs::path& file, std::string_view digest) {
  if (digest.size() == kSha256Digits)
    return hash_of(file, "", SHA256Init, SHA256Update, SHA256End) == digest;
  const std::string header = fmt::format("blob {}", fs::file_size(file)) + '\0';
  // Artifact stores give the SHA-1 of the content alone.
  return hash_of(file, header, SHA1Init, SHA1Update, SHA1End) == digest ||
         hash_of(file, "", SHA1Init, SHA1Update, SHA1End) == digest;
}

std::string sha256_of(std::string_view bytes) {
  char digits[SHA256_DIGEST_STRING_LENGTH];
  return SHA256Data(start_of(bytes), bytes.size(), digits);
}

}  // namespace besra::hub
