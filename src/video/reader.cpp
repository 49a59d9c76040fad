#include <algorithm>
#include <condition_variable>
#include <deque>
#include <thread>

#include "besra/video.hpp"
#include "core/device.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/thread_pool.hpp"
#include "video/feed.hpp"
#include "video/files_in_use.hpp"
#include "video/outage.hpp"
#include "video/plan.hpp"

namespace besra {
namespace {

using namespace video;

constexpr ErrorCode kWrong = ErrorCode::kInvalidArgument;
/// Further files wait their turn. Streams and cameras cannot wait.
constexpr int kFilesAtOnce = 16;
constexpr int kMostDecoderThreads = 16;
constexpr std::size_t kLeastReadAhead = 2;

}  // namespace

class VideoReader::Impl {
 public:
  Impl(const std::vector<std::string>& locations, const VideoOptions& options)
      : settings_{.gpu = parse_device(options.decoder)},
        lanes_(locations.size()),
        unfinished_(locations.size()) {
    const ReadingPlan plan = plan_reading(locations, options);
    settings_.options = plan.options;
    in_use_.emplace(locations);
    std::vector<int> streams;
    for (int i = 0; i < std::ssize(locations); ++i) {
      const Source& source = (lanes_[i].planned = plan.sources[i]).source;
      lanes_[i].status.name = source.name;
      lanes_[i].status.stream = plan.sources[i].stream;
      lanes_[i].status.live = options.live.value_or(is_camera(source));
      const bool can_wait = source.kind == Source::Kind::kFile && !options.live.value_or(false);
      can_wait ? files_.push_back(i) : streams.push_back(i);
    }
    require(std::ssize(streams) <= limits::kStreams, ErrorCode::kLimitExceeded,
            "{} streams are past the limit of {}", streams.size(), limits::kStreams);
    const int file_threads = std::min<int>(files_.size(), kFilesAtOnce);
    const int at_once = std::max<int>(file_threads + streams.size(), 1);
    settings_.threads = std::clamp(available_cores() / at_once, 1, kMostDecoderThreads);
    settings_.stop = stop_.get_token();
    try {
      for (const int source : streams) threads_.emplace_back([this, source] { decode(source); });
      for (int i = 0; i < file_threads; ++i) threads_.emplace_back([this] { decode_files(); });
    } catch (const std::exception&) {
      stop();
      throw;
    }
  }

  ~Impl() { stop(); }

  std::vector<VideoFrame> read(int most, std::optional<std::chrono::milliseconds> wait) {
    require(most >= 1, kWrong, "a read needs room for at least 1 frame, not {}", most);
    std::unique_lock lock(mutex_);
    if (std::exchange(batch_, most) < most) has_room_.notify_all();
    const auto has_news = [this] { return !ready_.empty() || has_ended(); };
    if (wait) {
      has_news_.wait_for(lock, *wait, has_news);
    } else {
      has_news_.wait(lock, has_news);
    }
    std::vector<VideoFrame> frames;
    while (!ready_.empty() && std::ssize(frames) < most && !stop_.stop_requested()) {
      const int source = ready_.front();
      Lane& lane = lanes_[source];
      if (lane.frames.empty() && !frames.empty()) break;
      ready_.pop_front();
      if (lane.frames.empty()) {
        const std::exception_ptr error = std::exchange(lane.error, nullptr);
        settle(source);
        std::rethrow_exception(error);
      }
      frames.push_back(std::move(lane.frames.front()));
      lane.frames.pop_front();
      settle(source);
    }
    has_room_.notify_all();
    return frames;
  }

  bool ended() const {
    const std::lock_guard lock(mutex_);
    return has_ended();
  }

  VideoStatus status(int source) const {
    require(source >= 0 && source < std::ssize(lanes_), kWrong, "there is no source {}", source);
    const std::lock_guard lock(mutex_);
    VideoStatus status = lanes_[source].status;
    status.ended |= stop_.stop_requested();
    return status;
  }

  void stop() {
    const std::lock_guard lock(mutex_);
    stop_.request_stop();
    in_use_.reset();
    has_news_.notify_all();
    has_room_.notify_all();
  }

 private:
  struct Lane {
    PlannedSource planned;
    VideoStatus status;
    std::deque<VideoFrame> frames;
    std::exception_ptr error;
    bool is_decoded = false;
  };

  bool has_ended() const { return unfinished_ == 0 || stop_.stop_requested(); }

  /// For a source that is not in `ready_`: puts it there if it has something to give, or ends it.
  void settle(int source) {
    Lane& lane = lanes_[source];
    if (!lane.frames.empty() || lane.error) {
      ready_.push_back(source);
    } else if (lane.is_decoded) {
      lane.status.ended = true;
      --unfinished_;
    }
    has_news_.notify_all();
  }

  void decode_files() {
    std::unique_lock lock(mutex_);
    while (!files_.empty() && !stop_.stop_requested()) {
      const int source = files_.front();
      files_.pop_front();
      lock.unlock();
      decode(source);
      lock.lock();
    }
  }

  void decode(int source) {
    std::exception_ptr error;
    try {
      Feed feed(settings_for(lanes_[source].planned, settings_));
      while (std::optional<VideoFrame> frame = feed.next()) {
        frame->source = source;
        deliver(std::move(*frame), feed);
      }
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    std::unique_lock lock(mutex_);
    Lane& lane = lanes_[source];
    lane.error = error;
    lane.is_decoded = true;
    if (lane.frames.empty()) settle(source);
    // Or the frames of many short files would pile up.
    has_room_.wait(lock, [&] { return lane.frames.empty() || stop_.stop_requested(); });
  }

  void deliver(VideoFrame frame, const Feed& feed) {
    const int source = frame.source;
    Lane& lane = lanes_[source];
    std::unique_lock lock(mutex_);
    lane.status.live = feed.info().is_live;
    lane.status.frame_rate = feed.info().frame_rate;
    lane.status.length = feed.info().length;
    lane.status.reconnects = feed.reconnects();
    if (lane.status.live && !lane.frames.empty()) {
      lane.frames.front() = std::move(frame);
      ++lane.status.dropped;
      return;
    }
    has_room_.wait(lock, [&] {
      const std::size_t at_once = std::min<std::size_t>(unfinished_, kFilesAtOnce);
      return lane.frames.size() < kLeastReadAhead + batch_ / at_once || stop_.stop_requested();
    });
    lane.frames.push_back(std::move(frame));
    if (lane.frames.size() == 1) settle(source);
  }

  DecoderSettings settings_;
  std::stop_source stop_;
  mutable std::mutex mutex_;
  std::condition_variable has_news_;
  std::condition_variable has_room_;
  std::vector<Lane> lanes_;
  std::deque<int> files_;  ///< Those not yet started.
  std::deque<int> ready_;  ///< The sources that have a frame or an error, in their turn.
  std::size_t unfinished_;
  int batch_ = 1;  ///< What the last read had room for.
  std::optional<FilesInUse> in_use_;
  std::vector<std::jthread> threads_;
};

int count_video_streams(const std::string& source, const VideoOptions& options) {
  const ReadingPlan plan =
      plan_reading({source}, {.timeout = options.timeout, .input_options = options.input_options});
  DecoderSettings settings = settings_for(plan.sources[0], {.options = plan.options});
  // They may be meant for the other sources of the reader that is to come.
  for (const auto& [name, value] : options.input_options) settings.foreign_options.insert(name);
  return with_context(settings.source.name,
                      [&] { return ffmpeg_module().probe(settings).stream_count; });
}

VideoReader::VideoReader(const std::vector<std::string>& sources, const VideoOptions& options)
    : impl_(std::make_unique<Impl>(sources, options)) {}
VideoReader::VideoReader(VideoReader&&) noexcept = default;
VideoReader& VideoReader::operator=(VideoReader&&) noexcept = default;
VideoReader::~VideoReader() = default;

std::vector<VideoFrame> VideoReader::read(int most, std::optional<std::chrono::milliseconds> wait) {
  return impl_->read(most, wait);
}

bool VideoReader::ended() const { return impl_->ended(); }
VideoStatus VideoReader::status(int source) const { return impl_->status(source); }
void VideoReader::stop() { impl_->stop(); }

}  // namespace besra
