#include "video/plan.hpp"

#include "core/error.hpp"
#include "core/text.hpp"

namespace besra::video {
namespace {

constexpr ErrorCode kWrong = ErrorCode::kInvalidArgument;

/// The streams of one file or URL share its name, and nothing else does.
class Names {
 public:
  /// False if another source has the name of `planned`.
  bool take(const PlannedSource& planned) {
    const Source& source = planned.source;
    auto& [location, streams] = owners_.try_emplace(source.name, source.location).first->second;
    const bool is_further_stream = planned.stream && !streams.contains(std::nullopt);
    return location == source.location && (streams.empty() || is_further_stream) &&
           streams.insert(planned.stream).second;
  }

  /// Numbers the name of `planned` if it must.
  void take_free(PlannedSource& planned) {
    const std::string plain = planned.source.name;
    if (take(planned)) return;
    int& number = last_numbers_.try_emplace(plain, 2).first->second;
    for (planned.source.name = fmt::format("{}#{}", plain, number); !take(planned);)
      planned.source.name = fmt::format("{}#{}", plain, ++number);
  }

 private:
  struct Owner {
    explicit Owner(std::string place) : location(std::move(place)) {}
    std::string location;
    std::set<std::optional<int>> streams;
  };

  std::map<std::string, Owner> owners_;
  std::map<std::string, int> last_numbers_;
};

void name_apart(std::vector<PlannedSource>& sources, const std::vector<std::string>& given) {
  const auto is_named = [&](std::size_t i) { return !given.empty() && !given[i].empty(); };
  Names names;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (!is_named(i)) continue;
    sources[i].source.name = given[i];
    require(names.take(sources[i]), kWrong, "two sources are named '{}'", printable(given[i]));
  }
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (!is_named(i)) names.take_free(sources[i]);
  }
}

/// The sources share one list of input options, so one that is plainly for some of them, as
/// rtsp_transport is for cameras, is not held against the others.
void share_out_input_options(std::vector<PlannedSource>& sources, const InputOptions& options) {
  for (const auto& [name, value] : options) {
    const auto has_option = ffmpeg_module().has_option;
    require(has_option(nullptr, name), kWrong, "FFmpeg has no input option '{}'", printable(name));
    std::vector<PlannedSource*> others;
    for (PlannedSource& planned : sources) {
      if (!has_option(&planned.source, name)) others.push_back(&planned);
    }
    if (others.size() == sources.size()) continue;
    for (PlannedSource* other : others) other->foreign_options.insert(name);
  }
}

}  // namespace

ReadingPlan plan_reading(const std::vector<std::string>& locations, VideoOptions options) {
  require(options.every >= 1, kWrong, "`every` must be at least 1, not {}", options.every);
  require(options.timeout.count() > 0, kWrong, "a video's timeout must be above 0");
  require(options.reconnects.value_or(0) >= 0, kWrong, "`reconnects` cannot be negative");
  const std::vector<std::string> names = std::exchange(options.names, {});
  std::vector<std::optional<int>> streams = std::exchange(options.streams, {});
  if (streams.size() <= 1)
    streams = std::vector(locations.size(), streams.empty() ? std::nullopt : streams[0]);
  require(names.empty() || names.size() == locations.size(), kWrong, "{} sources have {} names",
          locations.size(), names.size());
  require(streams.size() == locations.size(), kWrong, "{} sources have {} entries in `streams`",
          locations.size(), streams.size());
  std::vector<PlannedSource> sources;
  for (std::size_t i = 0; i < locations.size(); ++i) {
    require(streams[i].value_or(0) >= 0, kWrong, "a stream's number cannot be negative");
    sources.push_back({source_at(locations[i]), streams[i]});
  }
  name_apart(sources, names);
  share_out_input_options(sources, options.input_options);
  return {std::move(sources), std::move(options)};
}

DecoderSettings settings_for(const PlannedSource& planned, DecoderSettings common) {
  common.source = planned.source;
  if (planned.stream) common.source.name += fmt::format(", stream {}", *planned.stream);
  common.stream = planned.stream;
  common.foreign_options = planned.foreign_options;
  return common;
}

}  // namespace besra::video
