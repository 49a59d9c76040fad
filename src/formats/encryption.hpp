#pragma once

#include <array>
#include <optional>

#include "besra/options.hpp"
#include "core/file.hpp"

// Authenticated encryption of whole files. docs/engine-format.md gives the layout.
namespace besra {

class Key {
 public:
  /// From a user's secret, whatever its length. White space and a byte order mark around it are no
  /// part of it, so that an editor cannot change the key.
  explicit Key(std::string_view secret);
  Key(const Key&) = default;
  Key& operator=(const Key&) = default;
  ~Key();

  std::vector<std::byte> encrypt(std::span<const std::byte> plain) const;
  /// Into memory that is left out of core dumps, and wiped when it is released.
  Bytes decrypt(const Bytes& encrypted) const;

 private:
  std::array<unsigned char, 32> bytes_{};
};

/// The key that the options give, in memory or as a file.
std::optional<Key> key_of(const Options& options);

bool is_encrypted(const Bytes& bytes);

}  // namespace besra
