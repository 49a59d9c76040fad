#include "output_names.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/error.hpp"

namespace besra::cli {
namespace {

constexpr std::size_t kFrameDigits = 6;
constexpr std::string_view kBeforePage = ".page";
/// Leaves room for a frame's number and an extension in the 255 bytes of a file's name.
constexpr std::size_t kLongestName = 230;

/// `name` without its end, if that is `mark` and at least `least` digits.
std::optional<std::string_view> without_number(std::string_view name, std::string_view mark,
                                               std::size_t least) {
  const std::size_t end = name.find_last_not_of("0123456789") + 1;
  if (name.size() - end < least || !name.substr(0, end).ends_with(mark)) return std::nullopt;
  return name.substr(0, end - mark.size());
}

std::string name_of(const Input& input, const std::string& file) {
  return (input.subfolder / file).string();
}

std::string with_extension(const Input& input) {
  const bool has_one = !input.origin.empty();
  return has_one ? input.stem + fs::path(input.location).extension().string() : input.stem;
}

/// The last `count` folders of a path, each with an underscore after it.
std::string last_folders(const fs::path& path, std::size_t count) {
  std::vector<std::string> folders;
  for (const fs::path& folder : path.lexically_normal().relative_path()) {
    if (!folder.empty()) folders.push_back(folder.string() + '_');
  }
  return fmt::to_string(fmt::join(std::span(folders).last(std::min(count, folders.size())), ""));
}

/// Names for inputs that share a stem, from as few of their folders as tell those apart.
std::vector<std::string> told_apart(const std::vector<const Input*>& group) {
  const auto count_prefixes = [&](std::size_t depth) {
    std::set<std::string> prefixes;
    for (const Input* input : group) prefixes.insert(last_folders(input->origin, depth));
    return prefixes.size();
  };
  const std::size_t origins = count_prefixes(SIZE_MAX);
  std::size_t depth = 0;
  while (count_prefixes(depth) < origins) ++depth;

  std::map<std::string, std::set<std::string>> files_by_prefix;
  for (const Input* input : group)
    files_by_prefix[last_folders(input->origin, depth)].insert(with_extension(*input));
  std::vector<std::string> names;
  for (const Input* input : group) {
    const std::string prefix = last_folders(input->origin, depth);
    const std::string file =
        prefix + (files_by_prefix[prefix].size() > 1 ? with_extension(*input) : input->stem);
    names.push_back(name_of(*input, file.size() <= kLongestName ? file : input->stem));
  }
  return names;
}

/// For the pictures, or else the videos: no output of the one kind is named as one of the other.
void name_kind(std::span<const Input> inputs, bool videos, std::vector<std::string>& names) {
  std::map<std::string, std::vector<const Input*>> groups;
  for (const Input& input : inputs) {
    if (input.is_video == videos) groups[name_of(input, input.stem)].push_back(&input);
  }
  // An input that is alone with its stem keeps that, whatever the others become.
  std::set<std::string> taken;
  for (const auto& [name, group] : groups) {
    if (group.size() == 1) taken.insert(names[group[0] - inputs.data()] = name);
  }
  std::map<std::string, int> repeats;
  for (const auto& [stem, group] : groups) {
    if (group.size() == 1) continue;
    const std::vector<std::string> wanted = told_apart(group);
    for (std::size_t i = 0; i < group.size(); ++i) {
      std::string& name = names[group[i] - inputs.data()] = wanted[i];
      while (!taken.insert(name).second)
        name = fmt::format("{}-{}", wanted[i], ++repeats[wanted[i]] + 1);
    }
  }
}

}  // namespace

std::vector<std::string> output_names(std::span<const Input> inputs) {
  std::vector<std::string> names(inputs.size());
  name_kind(inputs, false, names);
  name_kind(inputs, true, names);
  // Stills that were taken from a video are often named as Besra names its frames.
  std::set<std::string> stills;
  std::set<std::string> videos;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].is_video) {
      videos.insert(names[i]);
    } else if (const auto video = video_of(names[i])) {
      stills.emplace(*video);
    }
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].is_video || !stills.contains(names[i])) continue;
    do {
      names[i] += "-video";
    } while (stills.contains(names[i]) || !videos.insert(names[i]).second);
  }
  return names;
}

std::string frame_name(std::string_view video, std::int64_t frame) {
  return fmt::format("{}_{:0{}}", video, frame, kFrameDigits);
}

std::string page_name(std::string_view picture, int page) {
  return fmt::format("{}{}{}", picture, kBeforePage, page);
}

std::optional<std::string_view> video_of(std::string_view name) {
  return without_number(name, "_", kFrameDigits);
}

std::optional<std::string_view> picture_of(std::string_view name) {
  return without_number(name, kBeforePage, 1);
}

}  // namespace besra::cli
