#include "console.hpp"
#include "core/device.hpp"
#include "core/error.hpp"
#include "core/thread_pool.hpp"
#include "detect_job.hpp"
#include "file_lanes.hpp"
#include "image/image_files.hpp"
#include "interrupt.hpp"
#include "tracking.hpp"

namespace besra::cli {
namespace {

class PictureCommand {
 public:
  explicit PictureCommand(const DetectJob& job)
      : job_(job),
        batch_size_(job.config.options.batch.opt),
        tracking_(job.arguments, job.detector.model().head) {
    choose_frames();
    progress_.extend(frames_.size());
  }

  ExitStatus run() {
    // Each core decodes about this many files while the GPU's engines and the clones start.
    constexpr int kFilesOfCore = 300;
    if (parse_device(job_.config.options.device) &&
        std::ssize(paths_) >= kFilesOfCore * available_cores() &&
        job_.arguments.draw_folder.empty()) {
      run_in_lanes();
    } else {
      run_in_batches();
    }
    return status_;
  }

 private:
  /// For --track and --every, the pictures are the frames of a video, and each subfolder is
  /// another.
  struct Frame {
    std::size_t input;
    int sequence;
    std::int64_t index;
  };
  struct Picture {
    Frame frame;
    Image image;
  };

  void choose_frames() {
    const int every = job_.is_given("every") || job_.arguments.track ? job_.every() : 1;
    std::map<fs::path, Frame> next;
    for (std::size_t i = 0; i < job_.inputs.size(); ++i) {
      const Input& input = job_.inputs[i];
      if (input.is_video) continue;
      const fs::path folder = input.subfolder.empty() ? "" : input.origin / input.subfolder;
      Frame& frame =
          next.try_emplace(folder, Frame{i, static_cast<int>(next.size()), 0}).first->second;
      frame.input = i;
      if (frame.index % every == 0) {
        frames_.push_back(frame);
        paths_.emplace_back(input.location);
      }
      ++frame.index;
    }
  }

  void run_in_lanes() {
    FileLanes lanes(job_.detector, paths_, batch_size_, tracking_.selection());
    for (const Frame& frame : frames_) {
      if (was_interrupted()) return;
      std::optional<Detections> found;
      try {
        found = lanes.next();
      } catch (const Error& error) {
        if (error.code() == ErrorCode::kDeviceLost) throw;
        report(error.what());
      }
      if (found) write(frame, *found);
      progress_.advance();
    }
  }

  void run_in_batches() {
    ReadAhead reader(paths_, batch_size_);
    std::vector<Picture> batch;
    for (const Frame& frame : frames_) {
      if (was_interrupted()) return;
      try {
        batch.push_back({frame, reader.next()});
      } catch (const std::exception& error) {
        skip(error.what());
      }
      if (batch.size() == batch_size_ || &frame == &frames_.back()) {
        process(batch);
        batch.clear();
      }
    }
  }

  Origin origin_of(const Frame& frame) const { return {job_.inputs[frame.input].source}; }

  void write(const Frame& frame, Detections& found) {
    constexpr double kFrameRate = 30;
    tracking_.update(frame.sequence, found, static_cast<double>(frame.index) / kFrameRate);
    job_.writer.write(frame.input, origin_of(frame), found);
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
      results = job_.detector.detect(views, tracking_.selection());
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kDeviceLost) throw;
      if (pictures.size() == 1)
        return skip(fmt::format("{}: {}", origin_of(pictures[0].frame).source, error.what()));
      // One image's fault must not cost its neighbours their results.
      for (Picture& picture : pictures) process({&picture, 1});
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      auto& [frame, image] = pictures[i];
      write(frame, results[i]);
      if (!job_.arguments.draw_folder.empty())
        job_.writer.write_picture(frame.input, origin_of(frame), image, results[i]);
      progress_.advance();
    }
  }

  const DetectJob& job_;
  std::size_t batch_size_;
  Tracking tracking_;
  std::vector<Frame> frames_;
  std::vector<fs::path> paths_;  ///< Of those.
  ProgressBar progress_{0};
  ExitStatus status_ = kSuccess;
};

}  // namespace

ExitStatus detect_pictures(const DetectJob& job) { return PictureCommand(job).run(); }

}  // namespace besra::cli
