#include "commands.hpp"
#include "console.hpp"
#include "core/error.hpp"
#include "detect_job.hpp"
#include "interrupt.hpp"
#include "resolve/explain.hpp"

namespace besra::cli {
namespace {

bool lies_in(const fs::path& path, const fs::path& folder) {
  std::error_code missing;
  if (!fs::exists(folder, missing)) return false;
  for (fs::path at = fs::absolute(path).lexically_normal(); at.has_relative_path();
       at = at.parent_path()) {
    if (fs::equivalent(at, folder, missing)) return true;
  }
  return false;
}

/// So that a second run does not draw on the first one's pictures.
bool is_output(const fs::path& path, const Arguments& arguments, OutputGuard& guard) {
  if (arguments.draw_folder.empty() && arguments.output_folder.empty()) return false;
  std::error_code missing;
  if (!fs::is_directory(path, missing))
    return lies_in(path, arguments.draw_folder) && is_drawn(path, guard);
  return fs::equivalent(path, arguments.draw_folder, missing) ||
         fs::equivalent(path, arguments.output_folder, missing);
}

void refuse_idle_flags(const Arguments& arguments, std::span<const Input> inputs) {
  // An input that is missing may have been meant as a video.
  const auto may_be_video = [](const Input& input) {
    std::error_code missing;
    return input.is_video || !fs::exists(input.location, missing);
  };
  if (inputs.empty() || std::ranges::any_of(inputs, may_be_video)) return;
  for (const std::string& flag : arguments.video_flags) {
    require(flag == "every", ErrorCode::kInvalidArgument, "--{} is for videos, and no input is one",
            flag);
  }
}

}  // namespace

ExitStatus detect(const Arguments& arguments) {
  require(arguments.output_folder.empty() || arguments.format == Format::kYolo,
          ErrorCode::kInvalidArgument,
          "--output-dir goes with --format yolo; the other formats are printed");
  OpenedModel opened = open_model(arguments.model, arguments.options);
  const Config config = opened.config;
  OutputGuard guard = guard_outputs(opened);
  ExitStatus status = kSuccess;
  const std::vector<Input> found = find_inputs(
      arguments.inputs, {config.options.recursive.value_or(false),
                         [&](const fs::path& path) { return is_output(path, arguments, guard); },
                         [&](std::string_view error) {
                           print_message("error: ", error);
                           status = kFailure;
                         }});
  const std::vector<Input> inputs = with_every_stream(found, arguments.video);
  refuse_idle_flags(arguments, inputs);
  const bool has_videos = std::ranges::any_of(inputs, &Input::is_video);
  if (has_videos || arguments.track) opened.config.every = 1;  // It is applied here.

  ImageRunner detector(std::move(opened));
  detector.detect(std::span<const Frame>(), {});  // Missing prompts are no fault of one input.
  if (const std::string assumed = assumptions(detector.model()); !assumed.empty())
    print_message("note: ", fmt::format("assumed {}; `besra inspect` says why", assumed));
  ResultWriter writer(arguments, inputs, detector.model().labels, std::move(guard));
  const DetectJob job{arguments, config, inputs, detector, writer};
  catch_interrupts();
  if (detect_pictures(job) != kSuccess) status = kFailure;
  const bool left_pictures = was_interrupted();
  if (has_videos && !left_pictures && detect_videos(job) != kSuccess) status = kFailure;
  writer.finish();
  if (left_pictures) end_by_interrupt();
  return status;
}

}  // namespace besra::cli
