#include "formats/transformers/weights.hpp"

#include <algorithm>
#include <optional>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"

namespace besra::transformers {
namespace {

using NameParts = std::vector<std::string_view>;

bool part_matches(std::string_view pattern, std::string_view part) {
  if (pattern != "#") return pattern == part;
  return !part.empty() && part.find_first_not_of("0123456789") == std::string_view::npos;
}

/// `name` with the first match of `pattern` replaced, or nothing if there is none.
std::optional<std::string> replace_parts(std::string_view name, std::string_view pattern,
                                         std::string_view replacement) {
  const bool at_start = pattern.starts_with('^');
  pattern.remove_prefix(at_start ? 1 : 0);
  if (name.find(pattern.substr(0, pattern.find('#'))) == std::string_view::npos) return {};
  const NameParts parts = split(name, '.');
  const NameParts wanted = split(pattern, '.');
  const auto match = std::search(
      parts.begin(), parts.end(), wanted.begin(), wanted.end(),
      [](std::string_view part, std::string_view want) { return part_matches(want, part); });
  if (match == parts.end() || (at_start && match != parts.begin())) return {};
  NameParts result(parts.begin(), match);
  auto number = wanted.begin();
  for (std::string_view part : split(replacement, '.')) {
    if (part == "#") {
      number = std::find(number, wanted.end(), "#");
      part = match[number++ - wanted.begin()];
    }
    if (!part.empty()) result.push_back(part);
  }
  result.insert(result.end(), match + std::ssize(wanted), parts.end());
  return fmt::to_string(fmt::join(result, "."));
}

}  // namespace

Weights::Weights(std::map<std::string, Tensor> tensors, std::string file) : file_(std::move(file)) {
  for (auto& [name, tensor] : tensors) entries_[name] = {std::move(tensor), name};
}

Shape Weights::shape_of(const std::string& name) const {
  require(has(name), "calls for {}, which {} lacks", name, file_);
  return entries_.at(name).tensor.shape();
}

Tensor Weights::get(const std::string& name, const Shape& shape) {
  const Shape stored = shape_of(name);
  Entry& entry = entries_.at(name);
  require(stored == shape, "makes {} {}, but {} has it as {}", entry.stored_name, shape, file_,
          stored);
  entry.read = true;
  return entry.tensor.to(DType::kF32);
}

void Weights::rename(std::string_view pattern, std::string_view replacement) {
  std::map<std::string, Entry> renamed;
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const std::optional<std::string> name = replace_parts(entry->first, pattern, replacement);
    if (name) renamed.emplace(*name, std::move(entry->second));
    entry = name ? entries_.erase(entry) : std::next(entry);
  }
  entries_.merge(renamed);
}

void Weights::split(std::string_view pattern, const std::vector<std::string_view>& replacements) {
  std::map<std::string, Entry> parts;
  for (auto& [name, entry] : entries_) {
    if (!replace_parts(name, pattern, "")) continue;
    Shape shape = entry.tensor.shape();
    require(!shape.empty() && shape[0] % std::ssize(replacements) == 0,
            "needs {} equal parts of {}, but {} has it as {}", replacements.size(),
            printable(entry.stored_name), file_, shape);
    shape[0] /= std::ssize(replacements);
    const Tensor whole = entry.tensor.to(DType::kF32);
    std::span<const float> rest = whole.values<float>();
    for (const std::string_view replacement : replacements) {
      Tensor part(DType::kF32, shape);
      std::ranges::copy(rest.first(part.size()), part.values<float>().begin());
      rest = rest.subspan(part.size());
      parts[*replace_parts(name, pattern, replacement)] = {std::move(part), entry.stored_name};
    }
    entry.ignored = true;
  }
  entries_.merge(parts);
}

void Weights::ignore(std::string_view pattern) {
  for (auto& [name, entry] : entries_)
    entry.ignored |= replace_parts(name, pattern, "").has_value();
}

void Weights::check_all_read() const {
  const auto module_of = [](std::string_view name) { return name.substr(0, name.find('.')); };
  std::set<std::string_view> modules;
  for (const auto& [name, entry] : entries_) {
    if (entry.read) modules.insert(module_of(name));
  }
  for (const auto& [name, entry] : entries_) {
    if (entry.read || entry.ignored || name.ends_with("num_batches_tracked")) continue;
    require(!modules.contains(module_of(name)), "has no place for {}, which {} holds",
            printable(entry.stored_name), file_);
  }
}

}  // namespace besra::transformers
