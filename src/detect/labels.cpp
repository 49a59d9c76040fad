#include "detect/labels.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "detect/ssd_values.hpp"

namespace besra {
namespace {

using Names = std::vector<std::string>;

std::ptrdiff_t count_of(const Names& names) {
  return std::ssize(names) - std::ranges::count(names, "");
}

/// `ids` as they are, or closed up, if that makes one for each of `count` classes.
std::optional<std::vector<int>> one_each(std::vector<int> ids, int count) {
  if (std::ssize(ids) != count) std::erase(ids, -1);
  return std::ssize(ids) == count ? std::optional(std::move(ids)) : std::nullopt;
}

std::optional<Names> names_for(const Names& names, Classes classes) {
  const auto ids = fit_names(names, classes);
  if (!ids) return std::nullopt;
  Names fitted;
  for (const int id : *ids) fitted.push_back(id >= 0 ? names[id] : std::to_string(fitted.size()));
  return fitted;
}

/// Why fit_names() gives nothing, as the rest of a sentence about the names' source.
std::string misfit(const Names& names, Classes classes) {
  if (classes.count == 0 && classes.has_background) {
    return "does not start with a name for class 0, which is this model's background: make "
           "'background' its first line";
  }
  if (classes.count == 0) {
    return "has no name for class 0, and the model does not show where its ids start: list a name "
           "for each class, from 0";
  }
  return fmt::format("has {} names, but the model has {} classes{}", count_of(names), classes.count,
                     classes.has_background ? ", of which the first is the background" : "");
}

void report(Model& model, std::string message) {
  warn("{}", message);
  model.notes.push_back(std::move(message));
}

void use(Model& model, const LabelFile& file, Names names) {
  model.labels = std::move(names);
  const bool is_given =
      file.origin == LabelFile::Origin::kGiven || file.origin == LabelFile::Origin::kRequired;
  model.evidence["labels"] = {is_given ? Evidence::kGiven : Evidence::kStated, "from " + file.path};
}

void check_own_labels(Model& model, Classes classes) {
  if (model.labels.empty() || model.settled || classes.count == 0) return;
  const Names own = std::exchange(model.labels, {});
  model.labels = names_for(own, classes).value_or(Names{});
  if (!model.labels.empty()) return;
  model.evidence.erase("labels");
  report(model, "labels not used: the model's own list " + misfit(own, classes));
}

void choose_among(Model& model, const std::vector<LabelFile>& files, Classes classes) {
  // Without a count, only a name for the background shows that a file is meant for such a model.
  if (classes.count == 0 && !classes.has_background) {
    return report(model, fmt::format("labels not used: the model does not show how many classes it "
                                     "has; if {} has their names, give it with --labels",
                                     files[0].path));
  }
  std::vector<const LabelFile*> fitting;
  std::vector<std::string> misfits;
  for (const LabelFile& file : files) {
    if (fit_names(file.lines, classes)) {
      fitting.push_back(&file);
    } else {
      misfits.push_back(file.path + ' ' + misfit(file.lines, classes));
    }
  }
  if (fitting.empty()) {
    return report(model, fmt::format("labels not used: {}; name the right file with --labels",
                                     fmt::join(misfits, "; ")));
  }
  const auto closest = std::ranges::min(fitting, {}, &LabelFile::origin)->origin;
  std::erase_if(fitting, [&](const LabelFile* file) { return file->origin != closest; });
  std::set<Names> choices;
  std::vector<std::string> paths;
  for (const LabelFile* file : fitting) {
    choices.insert(names_for(file->lines, classes).value_or(Names{}));
    paths.push_back(file->path);
  }
  if (choices.size() == 1) return use(model, *fitting[0], *choices.begin());
  report(model, fmt::format("labels: cannot choose among {}; name one with --labels",
                            fmt::join(paths, ", ")));
}

}  // namespace

Classes classes_of(const Model& model) {
  const Head& head = model.head;
  const auto marks_a_background = [](const Layer& layer) {
    return std::ranges::count(layer.outputs, ssd::kScoresWithBackground) > 0;
  };
  return {counts_its_classes(head.family, head.classes) ? head.classes : 0,
          head.family == "torchvision" || head.family == "ultraface" ||
              std::ranges::any_of(model.network.layers, marks_a_background)};
}

bool counts_its_classes(std::string_view family, int classes) {
  return classes > 0 && (classes != kUncountedClasses || family == "classifier");
}

bool names_the_background(std::string_view name) {
  static const std::set<std::string> words = {
      "???",  "background", "bg",      "dummy",     "ignore",     "n/a",
      "none", "noobject",   "nothing", "unlabeled", "unlabelled", "noneoftheabove"};
  std::string word = lowercase(name);
  std::erase_if(
      word, [](char c) { return std::string_view(" _-<>()[]").find(c) != std::string_view::npos; });
  return words.contains(word);
}

std::optional<std::vector<int>> fit_names(const Names& names, Classes classes) {
  if (count_of(names) == 0) return std::nullopt;
  std::vector<int> ids(names.size());
  for (int id = 0; id < std::ssize(ids); ++id) ids[id] = names[id].empty() ? -1 : id;
  const auto is_background = [&](int id) { return id >= 0 && names_the_background(names[id]); };
  const auto first = std::ranges::find_if(ids, [](int id) { return id >= 0; });

  if (classes.count == 0) {
    const bool is_anchored = classes.has_background ? ids[0] < 0 || is_background(0) : ids[0] == 0;
    return is_anchored ? std::optional(ids) : std::nullopt;
  }
  if (std::ssize(ids) == classes.count) {
    // Ids from 1 to one less than the count may as well be a list from 1 that lacks its last name.
    // With gaps, they are a data set's own, as COCO's are.
    const bool is_anchored =
        ids[0] == 0 || classes.has_background || std::count(first, ids.end(), -1) > 0;
    return is_anchored ? std::optional(ids) : std::nullopt;
  }

  const int background = is_background(*first) ? *first : -1;
  const bool adds_background = classes.has_background;
  // Some lists close up the gaps of a data set's ids, as most models do.
  if (!adds_background || background >= 0) {
    if (count_of(names) == classes.count) return one_each(ids, classes.count);
  }
  // The rest of the ways leave out what stands for no object, or count from 1.
  auto start = ids.begin() + (ids[0] < 0 ? 1 : 0);
  const auto objects = [&](auto from, auto to) {
    auto fitted = one_each({from, to}, classes.count - (adds_background ? 1 : 0));
    if (fitted && adds_background) fitted->insert(fitted->begin(), background);
    return fitted;
  };
  if (start == ids.end() || !is_background(*start)) {
    if (auto fitted = objects(start, ids.end())) return fitted;
  }
  // Labelme lists two.
  for (int skipped = 0; skipped < 2 && start != ids.end() && is_background(*start); ++skipped) {
    if (auto fitted = objects(++start, ids.end())) return fitted;
  }
  if (background < 0 && is_background(ids.back())) return objects(start, ids.end() - 1);
  return std::nullopt;
}

void settle_labels(Model& model) {
  const std::vector<LabelFile> files = std::exchange(model.label_files, {});
  const Classes classes = classes_of(model);
  const bool is_required = !files.empty() && files[0].origin == LabelFile::Origin::kRequired;
  const bool is_given =
      is_required || (!files.empty() && files[0].origin == LabelFile::Origin::kGiven);
  if (is_given) {
    if (auto names = names_for(files[0].lines, classes))
      return use(model, files[0], *std::move(names));
    const std::string cause = fmt::format("{}: {}", files[0].path, misfit(files[0].lines, classes));
    require(!is_required, "{}", cause);
    model.evidence.erase("labels");
    report(model, "labels not used: " + cause);
  }
  check_own_labels(model, classes);
  if (model.labels.empty() && !files.empty() && !is_given) choose_among(model, files, classes);
}

}  // namespace besra
