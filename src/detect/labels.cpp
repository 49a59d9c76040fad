#include "detect/labels.hpp"

#include <algorithm>

#include "core/log.hpp"
#include "core/text.hpp"

namespace besra {
namespace {

/// Blank lines stand for unused class ids where the count says so, and are left out otherwise.
std::vector<std::string> names_in(const LabelFile& file, int classes) {
  std::vector<std::string> names = file.lines;
  if (std::ssize(names) != classes) std::erase(names, "");
  // TFLite's label maps often start with a name for the background, which has no class id.
  if (classes > 0 && std::ssize(names) == classes + 1 &&
      (names[0] == "???" || lowercase(names[0]).find("background") != std::string::npos)) {
    names.erase(names.begin());
  }
  for (std::size_t id = 0; id < names.size(); ++id) {
    if (names[id].empty()) names[id] = std::to_string(id);
  }
  return names;
}

void report(Model& model, std::string message) {
  warn("{}", message);
  model.notes.push_back(std::move(message));
}

void use(Model& model, const LabelFile& file) {
  model.labels = names_in(file, model.head.classes);
  model.notes.push_back(fmt::format("labels: from {}", file.path));
}

std::string listed(const std::vector<LabelFile>& files, int classes) {
  std::vector<std::string> entries;
  entries.reserve(files.size());
  for (const LabelFile& file : files) {
    entries.push_back(fmt::format("{} ({} names)", file.path, names_in(file, classes).size()));
  }
  return fmt::format("{}", fmt::join(entries, ", "));
}

}  // namespace

void settle_labels(Model& model) {
  const std::vector<LabelFile> files = std::exchange(model.label_files, {});
  if (files.empty()) return;
  const int classes = model.head.classes;
  const auto fits = [&](const LabelFile& file) {
    return classes == 0 || std::ssize(names_in(file, classes)) == classes;
  };

  if (files[0].origin == LabelFile::Origin::kGiven) {
    use(model, files[0]);
    if (fits(files[0])) return;
    return report(model, fmt::format("labels: {} has {} names, but the model has {} classes",
                                     files[0].path, model.labels.size(), classes));
  }
  if (!model.labels.empty()) return;

  std::vector<LabelFile> fitting;
  std::ranges::copy_if(files, std::back_inserter(fitting), fits);
  if (fitting.empty()) {
    return report(model, fmt::format("labels: the model has {} classes, which does not fit {}; "
                                     "name the right file with --labels",
                                     classes, listed(files, classes)));
  }
  const auto closest = std::ranges::min(fitting, {}, &LabelFile::origin).origin;
  std::erase_if(fitting, [&](const LabelFile& file) { return file.origin != closest; });
  const bool agree = std::ranges::all_of(fitting, [&](const LabelFile& file) {
    return names_in(file, classes) == names_in(fitting[0], classes);
  });
  if (agree) return use(model, fitting[0]);
  report(model, fmt::format("labels: cannot choose among {}; name one with --labels",
                            listed(fitting, classes)));
}

}  // namespace besra
