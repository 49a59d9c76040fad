#include "commands.hpp"
#include "console.hpp"
#include "core/device.hpp"
#include "core/error.hpp"
#include "core/thread_pool.hpp"
#include "detect_videos.hpp"
#include "file_lanes.hpp"
#include "formats/open.hpp"
#include "image/image_files.hpp"
#include "result_writer.hpp"
#include "runtime/image_runner.hpp"
#include "video/source.hpp"

namespace besra::cli {
namespace {

class DetectCommand {
 public:
  DetectCommand(const Arguments& arguments, OpenedModel opened)
      : arguments_(arguments),
        options_(opened.config.options),
        batch_size_(options_.batch.opt),
        detector_(std::move(opened)),
        tracking_(arguments, detector_.model().head),
        sources_(find_sources()),
        writer_(arguments, all_sources(), detector_.model().labels),
        progress_(sources_.size()) {}

  ExitStatus run() {
    // Wrong thresholds are wrong usage, whatever the images are.
    detector_.detect(std::span<const ImageView>(), arguments_.selection);
    // Each core decodes about this many files while the GPU's engines and the clones start.
    constexpr int kFilesOfCore = 300;
    if (parse_device(options_.device) && std::ssize(sources_) >= kFilesOfCore * available_cores() &&
        arguments_.draw_folder.empty()) {
      run_in_lanes();
    } else {
      run_in_batches();
    }
    if (!videos_.empty() &&
        detect_videos(videos_, arguments_, options_, detector_, writer_) != kSuccess) {
      status_ = kFailure;
    }
    writer_.finish();
    return status_;
  }

 private:
  struct Picture {
    fs::path source;
    Image image;
  };

  void run_in_lanes() {
    FileLanes lanes(detector_, sources_, batch_size_, tracking_.selection());
    for (const fs::path& source : sources_) {
      std::optional<Detections> found;
      try {
        found = lanes.next();
      } catch (const Error& error) {
        if (error.code() == ErrorCode::kDeviceLost) throw;
        report(error.what());
      }
      if (found) write(source, *found);
      progress_.advance();
    }
  }

  void run_in_batches() {
    ReadAhead reader(sources_, batch_size_);
    std::vector<Picture> batch;
    for (const fs::path& source : sources_) {
      try {
        batch.push_back({source, reader.next()});
      } catch (const std::exception& error) {
        skip(error.what());
      }
      if (batch.size() == batch_size_ || &source == &sources_.back()) {
        process(batch);
        batch.clear();
      }
    }
  }

  std::vector<fs::path> find_sources() {
    std::vector<fs::path> sources;
    for (const std::string& input : arguments_.inputs) {
      if (video::may_be_video(input)) {
        videos_.push_back(input);
        continue;
      }
      try {
        std::ranges::move(list_images(input), std::back_inserter(sources));
      } catch (const Error& error) {
        report(error.what());
      }
    }
    return sources;
  }

  std::vector<fs::path> all_sources() const {
    std::vector<fs::path> all = sources_;
    all.insert(all.end(), videos_.begin(), videos_.end());
    return all;
  }

  /// For tracking, the images are the frames of one video.
  void write(const fs::path& source, Detections& found) {
    constexpr double kFrameRate = 30;
    tracking_.update(0, found, static_cast<double>(written_++) / kFrameRate);
    writer_.write({source}, found);
  }

  void report(std::string_view error) {
    print_message("error: ", error);
    status_ = kFailure;
  }

  void skip(std::string_view error) {
    report(error);
    progress_.advance();
  }

  void process(std::span<Picture> pictures) {
    std::vector<ImageView> views;
    for (const Picture& picture : pictures) views.push_back(picture.image);
    std::vector<Detections> results;
    try {
      results = detector_.detect(views, tracking_.selection());
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kDeviceLost) throw;
      if (pictures.size() == 1) {
        return skip(fmt::format("{}: {}", pictures[0].source.string(), error.what()));
      }
      // One image's fault must not cost its neighbours their results.
      for (Picture& picture : pictures) process({&picture, 1});
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      write(pictures[i].source, results[i]);
      if (!arguments_.draw_folder.empty()) {
        writer_.write_picture(pictures[i].source, pictures[i].image, results[i]);
      }
      progress_.advance();
    }
  }

  const Arguments& arguments_;
  ExitStatus status_ = kSuccess;
  Options options_;
  std::size_t batch_size_;
  ImageRunner detector_;
  Tracking tracking_;
  std::vector<std::string> videos_;
  std::vector<fs::path> sources_;  ///< The images.
  std::size_t written_ = 0;
  ResultWriter writer_;
  ProgressBar progress_;
};

}  // namespace

ExitStatus detect(const Arguments& arguments) {
  require(arguments.output_folder.empty() || arguments.format == Format::kYolo,
          ErrorCode::kInvalidArgument,
          "--output-dir goes with --format yolo; the other formats are printed");
  return DetectCommand(arguments, open_model(arguments.model, arguments.options)).run();
}

}  // namespace besra::cli
