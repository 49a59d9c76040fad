#pragma once

#include "result_writer.hpp"
#include "runtime/image_runner.hpp"

namespace besra::cli {

/// What the pictures and the videos of one `detect` share.
struct DetectJob {
  const Arguments& arguments;
  const Config& config;  ///< With the flags on top.
  std::span<const Input> inputs;
  ImageRunner& detector;
  ResultWriter& writer;

  bool is_given(std::string_view video_flag) const {
    return std::ranges::count(arguments.video_flags, video_flag) > 0;
  }
  int every() const { return is_given("every") ? arguments.video.every : config.every; }
};

/// Each does the inputs of its kind. One that fails leaves the others to go on.
ExitStatus detect_pictures(const DetectJob& job);
ExitStatus detect_videos(const DetectJob& job);

}  // namespace besra::cli
