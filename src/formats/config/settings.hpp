#pragma once

// The one table of options that the command line and config files share.

#include <functional>
#include <string>
#include <vector>

#include "besra/options.hpp"
#include "besra/tracker.hpp"
#include "besra/video.hpp"

namespace besra {

/// An option that is `--name VALUE` as a flag, and `name: VALUE` in a config file.
struct Setting {
  enum class Group {
    kModel,
    kHead,
    kPreprocess,
    kSelection,
    kTiling,
    kDevice,
    kVideo,
    kPictures,
    kFolders,
    kOutputs
  };

  /// How one field is read from text, and written as text.
  struct Field {
    std::string form;  ///< For help, such as "WxH". Empty for a switch.
    std::function<void(std::string_view)> read;
    std::function<std::string()> written;  ///< Empty while the field is not set.
    bool is_path = false;
  };

  Group group;
  std::string name;
  Field field;
  std::string help;
};

/// "WxH", or one number for both.
Size parse_size(std::string_view text);
/// Refuses an empty name, as from an unset variable, which would leave an engine unencrypted.
std::filesystem::path parse_key_file(std::string_view text);

/// Every setting, bound to its field of `options` or `detect`.
std::vector<Setting> settings_of(Options& options, DetectOptions& detect);

/// The same for reading video and for tracking, which say nothing of a model, and so have no place
/// in a config file.
std::vector<Setting> settings_of(VideoOptions& video);
std::vector<Setting> settings_of(TrackerOptions& tracker);

/// `preferred`, with the settings that it leaves open taken from `fallback`.
Options merged(Options preferred, Options fallback);

}  // namespace besra
