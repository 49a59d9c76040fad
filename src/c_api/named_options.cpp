#include "c_api/named_options.hpp"

#include <algorithm>
#include <limits>

#include "resolve/settings.hpp"

namespace besra {
namespace {

using Kind = NamedOptions::Kind;

Kind kind_of(Setting::Group group) {
  using enum Setting::Group;
  switch (group) {
    case kPreprocess:
      return Kind::kPreprocess;
    case kSelection:
    case kTiling:
      return Kind::kSelection;
    case kPictures:
      return Kind::kPictures;
    case kFolders:
    case kBuild:
    case kCalibration:
      return Kind::kBuild;
    case kOutputs:
      return Kind::kOutputs;
    case kServing:
      return Kind::kServing;
    case kVideo:
      return Kind::kVideo;
    case kTracker:
      return Kind::kTracker;
    default:
      return Kind::kLoad;
  }
}

}  // namespace

Kind NamedOptions::read(std::string_view name, std::string_view value) {
  for (const std::vector<Setting>& table :
       {settings_of(load_), private_settings_of(load_), settings_of(build_), settings_of(serving_),
        settings_of(video_), settings_of(tracker_)}) {
    const auto row = std::ranges::find(table, name, &Setting::name);
    if (row == table.end()) continue;
    row->field.read(value);
    return kind_of(row->group);
  }
  // The command line says these two in other ways.
  if (name == "source-name") {
    video_.names.emplace_back(value);
    return Kind::kVideo;
  }
  require(name == "queue-limit", ErrorCode::kInvalidArgument, "there is no such option");
  queue_limit_ = parse_number(value, 1, std::numeric_limits<int>::max());
  return Kind::kManager;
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
  constexpr const char* kUses[] = {"loading a model",
                                   "loading a model, or one frame",
                                   "a detector, or a call that detects",
                                   "building an engine",
                                   "a manager's model",
                                   "making a manager",
                                   "reading video",
                                   "making a tracker",
                                   "writing a file",
                                   "reading picture files"};
  for (const auto& [kind, name] : examples_) {
    require(std::ranges::count(kinds, kind) > 0, ErrorCode::kInvalidArgument,
            "option '{}' has no use here: it is for {}", name, kUses[static_cast<int>(kind)]);
  }
  return *this;
}

}  // namespace besra
