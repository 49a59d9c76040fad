#include "url_stem.hpp"

#include <sodium.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/log.hpp"

namespace besra::cli {
namespace {

using Key = std::array<unsigned char, crypto_shorthash_KEYBYTES>;

/// With a hash that anyone can compute, a tag would confirm a guessed password.
Key users_key() {
  require(sodium_init() >= 0, ErrorCode::kInternal, "libsodium cannot start");
  Key key{};
  randombytes_buf(key.data(), key.size());
  try {
    const fs::path path = cache_folder() / "url-tag.key";
    if (!fs::exists(path)) {
      fs::create_directories(path.parent_path());
      write_file(path, std::as_bytes(std::span(key)));
    }
    const Bytes kept = read_file(path);
    if (kept.size() == key.size()) std::ranges::copy(kept.text(), key.begin());
  } catch (const std::exception& error) {
    // Each run then has tags of its own, which loses nothing.
    log_at(LogLevel::kDebug, "{}", error.what());
  }
  return key;
}

std::string tag_of(const std::string& url) {
  static const Key key = users_key();
  std::array<unsigned char, crypto_shorthash_BYTES> hash{};
  crypto_shorthash(hash.data(), reinterpret_cast<const unsigned char*>(url.data()), url.size(),
                   key.data());
  return fmt::format("{:02x}", fmt::join(std::span(hash).first(4), ""));
}

}  // namespace

std::string stem_of_url(const video::Source& source) {
  constexpr std::size_t kLongest = 100;
  // Cameras differ by their hosts more than by their paths.
  const std::string shown = source.name.substr(source.name.find("://") + 3);
  std::string stem = shown.substr(0, kLongest);
  std::ranges::replace_if(stem, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  stem.erase(stem.find_last_not_of('_') + 1);
  const bool is_whole = shown.size() <= kLongest && source.location.ends_with(shown);
  return is_whole && !stem.empty() ? stem : fmt::format("{}_{}", stem, tag_of(source.location));
}

}  // namespace besra::cli
