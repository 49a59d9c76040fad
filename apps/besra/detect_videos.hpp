#pragma once

#include "result_writer.hpp"
#include "runtime/image_runner.hpp"
#include "tracking.hpp"

namespace besra::cli {

/// The part of `detect` for videos, streams and cameras, which run side by side and share batches.
/// `options` are those that `detector` was opened with.
ExitStatus detect_videos(const std::vector<std::string>& sources, const Arguments& arguments,
                         const Options& options, ImageRunner& detector, ResultWriter& writer);

}  // namespace besra::cli
