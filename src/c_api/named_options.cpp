#include "c_api/named_options.hpp"

#include <algorithm>
#include <limits>

#include "formats/config/ranges.hpp"

namespace besra {
namespace {

using Kind = NamedOptions::Kind;

Kind kind_of(Setting::Group group) {
  if (group == Setting::Group::kPreprocess) return Kind::kPreprocess;
  if (group == Setting::Group::kPictures) return Kind::kPictures;
  if (group == Setting::Group::kFolders) return Kind::kBuild;
  if (group == Setting::Group::kOutputs) return Kind::kOutputs;
  const bool is_of_call = group == Setting::Group::kSelection || group == Setting::Group::kTiling;
  return is_of_call ? Kind::kSelection : Kind::kLoad;
}

template <class T>
T at_least(T least, std::string_view text) {
  return parse_number(text, least, std::numeric_limits<T>::max());
}

CalibrationMethod method_of(std::string_view text) {
  const std::string word = lowercase(text);
  if (word == "minmax") return CalibrationMethod::kMinMax;
  if (word == "entropy") return CalibrationMethod::kEntropy;
  require(word == "percentile", "expected one of percentile, minmax, entropy, not '{}'",
          printable(text));
  return CalibrationMethod::kPercentile;
}

}  // namespace

Kind NamedOptions::read(std::string_view name, std::string_view value) {
  const auto read_from = [&](const std::vector<Setting>& settings) {
    const auto found = std::ranges::find(settings, name, &Setting::name);
    if (found == settings.end()) return std::optional<Setting::Group>();
    found->field.read(value);
    return std::optional(found->group);
  };
  if (const auto group = read_from(settings_of(load_, build_.defaults))) return kind_of(*group);
  if (read_from(settings_of(video_))) return Kind::kVideo;
  if (read_from(settings_of(tracker_))) return Kind::kTracker;
  const struct {
    std::string_view name;
    Kind kind;
    std::function<void()> read;
  } others[] = {
      {"plugin", Kind::kLoad, [&] { load_.plugins.emplace_back(value); }},
      {"key-file", Kind::kLoad, [&] { load_.key_file = parse_key_file(value); }},
      {"workspace-limit", Kind::kLoad,
       [&] { load_.workspace_limit = at_least<std::size_t>(0, value); }},
      {"allow-batches", Kind::kBuild,
       [&] { build_.allowed.batches = parse_ranges(value, parse_batch); }},
      {"allow-sizes", Kind::kBuild,
       [&] { build_.allowed.sizes = parse_ranges(value, parse_size); }},
      {"calibration", Kind::kBuild, [&] { build_.calibration.images.emplace_back(value); }},
      {"calibration-table", Kind::kBuild, [&] { build_.calibration.table = value; }},
      {"calibration-method", Kind::kBuild, [&] { build_.calibration.method = method_of(value); }},
      {"instances", Kind::kServing, [&] { serving_.instances = at_least(1, value); }},
      {"batch-delay-us", Kind::kServing,
       [&] { serving_.batch_delay = std::chrono::microseconds(at_least(0, value)); }},
      {"source-name", Kind::kVideo, [&] { video_.names.emplace_back(value); }},
      {"queue-limit", Kind::kManager, [&] { queue_limit_ = at_least(1, value); }},
  };
  for (const auto& other : others) {
    if (other.name != name) continue;
    other.read();
    return other.kind;
  }
  fail(ErrorCode::kInvalidArgument, "there is no such option");
}

void NamedOptions::set(std::string_view name, std::string_view value) {
  try {
    examples_.try_emplace(read(name, value), name);
  } catch (const Error& error) {
    fail(ErrorCode::kInvalidArgument, "option '{}': {}", printable(name), error.what());
  }
}

VideoOptions NamedOptions::video() const {
  VideoOptions options = video_;
  options.levels = load_.levels;
  return options;
}

void NamedOptions::set_key(std::string_view key) {
  // An empty key means none, so an engine would be written unencrypted.
  require(!key.empty(), ErrorCode::kInvalidArgument, "the key is empty");
  load_.key = key;
  examples_.try_emplace(Kind::kLoad, "key");
}

void NamedOptions::set_input(const std::string& name, std::optional<Rect> crop,
                             const NamedOptions& preprocess) {
  build_.inputs[name] = {crop, preprocess.only({Kind::kPreprocess}).load().preprocess};
  examples_.try_emplace(Kind::kBuild, "inputs");
}

const NamedOptions& NamedOptions::only(std::initializer_list<Kind> kinds) const {
  constexpr const char* kUses[] = {"loading a model",     "loading a model, or one frame",
                                   "a call that detects", "building an engine",
                                   "a manager's model",   "making a manager",
                                   "reading video",       "making a tracker",
                                   "writing a file",      "reading picture files"};
  for (const auto& [kind, name] : examples_) {
    require(std::ranges::count(kinds, kind) > 0, ErrorCode::kInvalidArgument,
            "option '{}' has no use here: it is for {}", name, kUses[static_cast<int>(kind)]);
  }
  return *this;
}

}  // namespace besra
