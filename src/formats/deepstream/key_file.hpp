#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/file.hpp"

namespace besra::deepstream {

/// One [group] of an INI file, or one map of a YAML file. Reading a key removes it, so what is left
/// was not understood.
struct Group {
  struct Entry {
    std::string value;
    int line = 0;
  };

  std::map<std::string, Entry, std::less<>> entries;

  std::optional<std::string> text(std::string_view key);
  /// Numbers with semicolons between them; none if the key is absent.
  std::vector<float> numbers(std::string_view key, float least, float most);
  std::optional<float> number(std::string_view key, float least, float most);
  std::optional<int> integer(std::string_view key, int least, int most);
  /// 1 or true, 0 or false. An absent key is false.
  bool flag(std::string_view key);
};

/// Groups by name. Names and keys are in lower case, and the last of a repeated key counts.
using KeyFile = std::map<std::string, Group, std::less<>>;

/// In either form.
KeyFile parse_key_file(const Bytes& bytes);

}  // namespace besra::deepstream
