#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>

#include "besra/engine.hpp"
#include "besra/manager.hpp"
#include "besra/tracker.hpp"
#include "besra/video.hpp"

namespace besra {

/// Every kind of option, set from text under the command line's names. C and Python use these, so
/// that a new option needs no new function or field in either.
class NamedOptions {
 public:
  enum class Kind {
    kLoad,
    kPreprocess,
    kSelection,
    kBuild,
    kServing,
    kManager,
    kVideo,
    kTracker,
    kOutputs,
    kPictures
  };

  void set(std::string_view name, std::string_view value);
  void set_key(std::string_view key);
  void set_input(const std::string& name, std::optional<Rect> crop, const NamedOptions& preprocess);

  /// Throws if an option of any other kind is set, which would otherwise be ignored in silence.
  const NamedOptions& only(std::initializer_list<Kind> kinds) const;

  const Options& load() const { return load_; }
  const DetectOptions& selection() const { return load_.detect; }
  const BuildOptions& build() const { return build_; }
  const ServingOptions& serving() const { return serving_; }
  int queue_limit() const { return queue_limit_; }
  VideoOptions video() const;
  const TrackerOptions& tracker() const { return tracker_; }

 private:
  Kind read(std::string_view name, std::string_view value);

  Options load_;
  BuildOptions build_;
  ServingOptions serving_;
  VideoOptions video_;
  TrackerOptions tracker_;
  int queue_limit_ = ManagerOptions().queue_limit;
  std::map<Kind, std::string> examples_;  ///< One name of each kind that is set.
};

}  // namespace besra
