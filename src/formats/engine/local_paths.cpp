#include "formats/engine/local_paths.hpp"

#include <cctype>

#include "core/file.hpp"
#include "detect/exported_values.hpp"

namespace besra {
namespace {

constexpr std::string_view kSeparators = "/\\";
/// What stands between the words of prose, JSON and Python's literals.
constexpr std::string_view kDelimiters = " \t\r\n'\"=,;([{";

/// Whether a word is a path, by its root or by the extension of its file. "and/or" and URLs are
/// not.
bool is_path(std::string_view word) {
  const std::size_t first = word.find_first_of(kSeparators);
  if (first == word.npos || word.size() == 1) return false;
  if (word.find("://") != word.npos) return word.starts_with("file:");
  const std::string_view root = word.substr(0, first);
  if (root.empty() || root == "~" || root == "." || root == ".." || root.ends_with(':'))
    return true;
  const std::size_t dot = word.rfind('.');
  return dot != word.npos && dot > word.find_last_of(kSeparators) && dot + 1 < word.size() &&
         std::isalpha(static_cast<unsigned char>(word[dot + 1])) != 0;
}

/// Trainers write where their data lay, as in "trained on /home/me/my sets/data.yaml".
std::string without_folders(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    std::size_t end = std::min(text.find_first_of(kDelimiters), text.size() - 1) + 1;
    if (const std::string_view word = text.substr(0, text.find_first_of(kDelimiters));
        is_path(word)) {
      // A folder's name may have blanks, so the path runs to the end of its quotes or its line.
      const std::string_view path = text.substr(0, text.find_first_of("'\"\r\n"));
      text.remove_prefix(path.find_last_of(kSeparators) + 1);
      end = path.size() - path.find_last_of(kSeparators) - 1;
    }
    result += text.substr(0, end);
    text.remove_prefix(end);
  }
  return result;
}

}  // namespace

void forget_local_paths(Model& model) {
  std::erase_if(model.notes, [](const std::string& note) { return note.find('/') != note.npos; });
  for (LabelFile& file : model.label_files) file.path = fs::path(file.path).filename().string();
  for (auto& [key, value] : model.metadata) {
    // Classes have names such as "/m/01g317", and an export's description is base64.
    const bool is_data = key == exported::kDescription || key == "names" || key == "labels";
    if (!is_data) value = without_folders(value);
  }
}

}  // namespace besra
