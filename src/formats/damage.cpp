#include "formats/damage.hpp"

namespace besra {

bool is_misspelling(std::string_view word, std::string_view wanted) {
  if (word == wanted || wanted.empty()) return false;
  while (!word.empty() && wanted.starts_with(word.front())) {
    word.remove_prefix(1);
    wanted.remove_prefix(1);
  }
  while (!word.empty() && wanted.ends_with(word.back())) {
    word.remove_suffix(1);
    wanted.remove_suffix(1);
  }
  if (word.size() == 2 && wanted.size() == 2) return word[0] == wanted[1] && word[1] == wanted[0];
  return word.size() <= 1 && wanted.size() <= 1;
}

}  // namespace besra
