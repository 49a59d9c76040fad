#pragma once

// The tables of options. Flags, their help, config keys, the options by name of C and Python,
// merging and what an engine stores all come from these rows.

#include <string>
#include <vector>

#include "besra/engine.hpp"
#include "besra/manager.hpp"
#include "besra/tracker.hpp"
#include "besra/video.hpp"
#include "resolve/option_values.hpp"

namespace besra {

/// An option that is `--name VALUE` as a flag, and `name: VALUE` in a config file.
struct Setting {
  /// Commands and functions take whole groups.
  enum class Group {
    kModel,
    kHead,
    kPreprocess,
    kSelection,
    kTiling,
    kDevice,
    kPictures,
    kFolders,
    kOutputs,
    kBuild,
    kCalibration,
    kServing,
    kVideo,
    kTracker
  };

  Group group;
  std::string name;
  OptionValue field;
  std::string help;
  /// An engine keeps it as it was given. Those of the head, pre-processing, selection and tiling
  /// need no mark: resolve() puts them into the model.
  bool is_stored = false;
};

/// Every setting that a config file can hold, bound to its member of `options`.
std::vector<Setting> settings_of(Options& options);
/// Those that only the caller may set, since a config file may come with a download.
std::vector<Setting> private_settings_of(Options& options);

/// These say nothing of a model, and so have no place in a config file. They can only be read.
std::vector<Setting> settings_of(BuildOptions& build);
std::vector<Setting> settings_of(ServingOptions& serving);
std::vector<Setting> settings_of(VideoOptions& video);
std::vector<Setting> settings_of(TrackerOptions& tracker);

struct SettingText {
  Setting::Group group;
  std::string name;
  std::string value;  ///< Empty if it is not set.
  bool is_stored = false;
};

/// One for each row of settings_of(options).
std::vector<SettingText> written_settings(Options options);

}  // namespace besra
