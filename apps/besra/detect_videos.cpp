#include "console.hpp"
#include "core/device.hpp"
#include "detect_job.hpp"
#include "interrupt.hpp"
#include "tracking.hpp"

namespace besra::cli {
namespace {

constexpr std::chrono::milliseconds kInterruptLatency{100};
constexpr int kGpuBatch = 16;

VideoOptions video_options(const DetectJob& job) {
  const Arguments& arguments = job.arguments;
  const Options& options = job.config.options;
  VideoOptions video = arguments.video;
  video.every = job.every();
  video.levels = options.levels;
  // Drawing and the other runtimes need the pixels on the host.
  const bool takes_gpu_frames = arguments.draw_folder.empty() && options.backend.empty();
  if (video.decoder.empty() && takes_gpu_frames) video.decoder = options.device;
  const std::optional<int> gpu = parse_device(video.decoder);
  require(!gpu || (takes_gpu_frames && gpu == parse_device(options.device)),
          ErrorCode::kInvalidArgument,
          "--decoder {0} needs --device {0}, and goes with neither --draw nor --backend",
          video.decoder);
  return video;
}

/// The places of the videos among the inputs.
std::vector<std::size_t> videos_of(const DetectJob& job) {
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < job.inputs.size(); ++i) {
    if (job.inputs[i].is_video) places.push_back(i);
  }
  return places;
}

VideoReader reader_of(const DetectJob& job) {
  VideoOptions options = video_options(job);
  const bool is_stream_given = !options.streams.empty();
  std::vector<std::string> locations;
  for (const std::size_t place : videos_of(job)) {
    const Input& input = job.inputs[place];
    locations.push_back(input.location);
    options.names.push_back(input.is_named ? input.source : "");
    if (!is_stream_given) options.streams.push_back(input.stream);
  }
  return VideoReader(locations, options);
}

int batch_size_of(const Options& options) {
  return options.batch.max == 0 && parse_device(options.device) ? kGpuBatch : options.batch.opt;
}

class VideoCommand {
 public:
  explicit VideoCommand(const DetectJob& job)
      : draws_(!job.arguments.draw_folder.empty()),
        batch_size_(batch_size_of(job.config.options)),
        inputs_(videos_of(job)),
        detector_(job.detector),
        writer_(job.writer),
        tracking_(job.arguments, job.detector.model().head),
        every_(job.every()),
        reader_(reader_of(job)) {}

  ExitStatus run() {
    while (!reader_.ended()) {
      if (was_interrupted()) stop();
      process(read());
      close_the_ended();
    }
    reader_.stop();
    close_the_ended();
    return status_;
  }

 private:
  std::vector<VideoFrame> read() {
    try {
      return reader_.read(batch_size_, kInterruptLatency);
    } catch (const Error& error) {
      complain(error.what());
      return {};
    }
  }

  void complain(std::string_view error) {
    print_message("error: ", error);
    status_ = kFailure;
  }

  /// A drawn video that fails costs nothing but itself.
  template <class Step>
  void with_drawn(std::optional<VideoWriter>& drawn, const Step& step) {
    try {
      step();
    } catch (const Error& error) {
      complain(error.what());
      drawn.reset();
    }
  }

  /// That is how a live source ends, but it leaves a file undone.
  void stop() {
    for (int source = 0; source < std::ssize(inputs_); ++source) {
      const VideoStatus status = reader_.status(source);
      if (status.ended || status.live) continue;
      complain(status.name + ": was interrupted before its end");
    }
    reader_.stop();
  }

  void process(std::span<const VideoFrame> frames) {
    if (frames.empty()) return;
    std::vector<ImageView> views;
    views.reserve(frames.size());
    for (const VideoFrame& frame : frames) views.push_back(frame.image);
    std::vector<Detections> results;
    try {
      results = detector_.detect(views, tracking_.selection());
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kDeviceLost) throw;
      if (frames.size() > 1) {
        for (const VideoFrame& frame : frames) process({&frame, 1});
      } else if (const int source = frames[0].source; faulty_.insert(source).second) {
        complain(fmt::format("{}: frame {}: {}", reader_.status(source).name, frames[0].index,
                             error.what()));
      }
    }
    for (std::size_t i = 0; i < results.size(); ++i) report(frames[i], results[i]);
  }

  void report(const VideoFrame& frame, Detections& found) {
    const VideoStatus status = reader_.status(frame.source);
    const auto [entry, is_new] = started_.try_emplace(frame.source);
    if (is_new) progress_.extend((status.length + every_ - 1) / every_);
    tracking_.update(frame.source, found, frame.time);
    const auto dropped = status.live ? std::optional(status.dropped) : std::nullopt;
    writer_.write(inputs_[frame.source],
                  {status.name, Moment{frame.index, frame.time, dropped}, {}, status.stream},
                  found);
    std::optional<VideoWriter>& drawn = entry->second;
    if (draws_ && is_new)
      with_drawn(drawn,
                 [&] { drawn.emplace(writer_.name_video(inputs_[frame.source], status.live)); });
    if (drawn) {
      Image picture(frame.image);
      draw(picture, found);
      with_drawn(drawn, [&] { drawn->write(picture, frame.time); });
    }
    progress_.advance();
  }

  void close_the_ended() {
    for (auto entry = started_.begin(); entry != started_.end();) {
      const int source = entry->first;
      std::optional<VideoWriter>& drawn = entry->second;
      const VideoStatus status = reader_.status(source);
      if (!status.ended) {
        ++entry;
        continue;
      }
      tracking_.end(source);
      if (drawn) with_drawn(drawn, [&] { drawn->finish(); });
      if (status.live) {
        print_message("", fmt::format("{}: dropped {} frames, and reconnected {} times",
                                      status.name, status.dropped, status.reconnects));
      }
      entry = started_.erase(entry);
    }
  }

  bool draws_;
  int batch_size_;
  std::vector<std::size_t> inputs_;  ///< By the reader's sources.
  ImageRunner& detector_;
  ResultWriter& writer_;
  Tracking tracking_;
  int every_;
  VideoReader reader_;
  std::map<int, std::optional<VideoWriter>> started_;
  std::set<int> faulty_;  ///< Sources with a frame that failed. Only the first is reported.
  ProgressBar progress_{0};
  ExitStatus status_ = kSuccess;
};

}  // namespace

ExitStatus detect_videos(const DetectJob& job) { return VideoCommand(job).run(); }

}  // namespace besra::cli
