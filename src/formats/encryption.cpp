#include "formats/encryption.hpp"
#include <algorithm>

#include <sodium.h>

#include <cstring>

#include "core/error.hpp"
#include "core/text.hpp"

namespace besra {
namespace {

constexpr std::string_view kSignature =
    "\x89"
    "BESENC\n";
constexpr std::uint32_t kVersion = 1;
constexpr std::size_t kShortestSecret = 16;
constexpr std::size_t kTagBytes = crypto_aead_xchacha20poly1305_ietf_ABYTES;
constexpr std::size_t kAlignment = 64;

struct Header {
  std::array<char, 8> signature{};
  std::uint32_t version = kVersion;
  std::uint32_t reserved = 0;
  std::uint64_t plain_size = 0;
  std::array<unsigned char, crypto_aead_xchacha20poly1305_ietf_NPUBBYTES> nonce{};
  /// Tells a wrong key from a damaged file.
  std::array<unsigned char, 16> key_check{};
};
static_assert(sizeof(Header) == 64);

const unsigned char* as_chars(const void* data) { return static_cast<const unsigned char*>(data); }

std::array<unsigned char, 16> key_check(const Header& header, std::span<const unsigned char> key) {
  std::array<unsigned char, 16> check{};
  crypto_generichash(check.data(), check.size(), header.nonce.data(), header.nonce.size(),
                     key.data(), key.size());
  return check;
}

}  // namespace

Key::Key(std::string_view secret) {
  require(sodium_init() >= 0, ErrorCode::kInternal, "libsodium cannot start");
  secret = without_byte_order_mark(secret);
  // Random bytes may happen to start or end with one that is white space in text.
  const bool is_text =
      std::ranges::all_of(trim(secret), [](char c) { return c >= ' ' && c <= '~'; });
  const std::size_t size = is_text ? trim(secret).size() : secret.size();
  secret = trim(secret);
  require(
      size >= kShortestSecret, ErrorCode::kInvalidArgument,
      "a key needs at least {} bytes, and this one has {}. `openssl rand -hex 32` makes a good one",
      kShortestSecret, size);
  crypto_generichash(bytes_.data(), bytes_.size(), as_chars(secret.data()), secret.size(), nullptr,
                     0);
}

Key::~Key() { sodium_memzero(bytes_.data(), bytes_.size()); }

std::vector<std::byte> Key::encrypt(std::span<const std::byte> plain) const {
  Header header{.plain_size = plain.size()};
  std::ranges::copy(kSignature, header.signature.begin());
  randombytes_buf(header.nonce.data(), header.nonce.size());
  header.key_check = key_check(header, bytes_);
  std::vector<std::byte> out(sizeof header + plain.size() + kTagBytes);
  std::memcpy(out.data(), &header, sizeof header);
  crypto_aead_xchacha20poly1305_ietf_encrypt(
      reinterpret_cast<unsigned char*>(out.data()) + sizeof header, nullptr, as_chars(plain.data()),
      plain.size(), as_chars(&header), sizeof header, nullptr, header.nonce.data(), bytes_.data());
  return out;
}

Bytes Key::decrypt(const Bytes& encrypted) const {
  Header header;
  require(encrypted.size() >= sizeof header + kTagBytes, "is cut short: it has only {} bytes",
          encrypted.size());
  std::memcpy(&header, encrypted.span.data(), sizeof header);
  require(
      header.version == kVersion, ErrorCode::kUnsupported,
      "is encrypted in version {} of the format, and this Besra reads version {}: upgrade Besra",
      header.version, kVersion);
  const std::size_t size = encrypted.size() - sizeof header - kTagBytes;
  require(size == header.plain_size,
          "is cut short or damaged: it should hold {} bytes, but holds {}", header.plain_size,
          size);
  require(header.key_check == key_check(header, bytes_), "was encrypted with another key");

  // libsodium puts the end of a block on a page boundary, so a round size aligns its start.
  const std::shared_ptr<void> plain(sodium_malloc(size / kAlignment * kAlignment + kAlignment),
                                    sodium_free);
  require(plain != nullptr, ErrorCode::kOutOfMemory, "out of memory for {} bytes", size);
  const int status = crypto_aead_xchacha20poly1305_ietf_decrypt(
      static_cast<unsigned char*>(plain.get()), nullptr, nullptr,
      as_chars(encrypted.span.data()) + sizeof header, size + kTagBytes, as_chars(&header),
      sizeof header, header.nonce.data(), bytes_.data());
  require(status == 0, "has been altered or damaged since it was encrypted");
  return {{static_cast<const std::byte*>(plain.get()), size}, plain};
}

std::optional<Key> key_of(const Options& options) {
  if (options.key_file.empty())
    return options.key.empty() ? std::nullopt : std::optional(Key(options.key));
  require(options.key.empty(), ErrorCode::kInvalidArgument, "give a key or a key file, not both");
  const Bytes secret = map_file(options.key_file);
  return with_context(options.key_file.string(), [&] { return Key(secret.text()); });
}

bool is_encrypted(const Bytes& bytes) { return bytes.text().starts_with(kSignature); }

}  // namespace besra
