#pragma once

#include "video/module.hpp"

namespace besra::video {

/// A source with its share of a reader's options.
struct PlannedSource {
  Source source{};
  std::optional<int> stream{};
  std::set<std::string> foreign_options{};
};

struct ReadingPlan {
  std::vector<PlannedSource> sources;
  VideoOptions options;  ///< Without what has an entry for each source.
};

/// Checks the options, and names the sources so that no two are alike.
ReadingPlan plan_reading(const std::vector<std::string>& locations, VideoOptions options);

/// `common` for one source. Its messages name the stream too.
DecoderSettings settings_for(const PlannedSource& planned, DecoderSettings common);

}  // namespace besra::video
