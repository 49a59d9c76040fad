#include "video/feed.hpp"

#include <algorithm>
#include <cmath>
#include <condition_variable>

#include "core/error.hpp"
#include "core/log.hpp"
#include "image/codecs.hpp"
#include "image/render.hpp"
#include "video/outage.hpp"

namespace besra::video {
namespace {

constexpr std::chrono::milliseconds kFirstPause{250};
constexpr int kMostDoublings = 4;
constexpr double kClockJump = 5;  ///< Seconds between frames that are not waited out.

template <class T>
void copy_samples(const ImageView& view, int shift, Raster& raster) {
  for (int y = 0; y < view.height; ++y) {
    const auto* row = reinterpret_cast<const T*>(view.planes[0].data + y * view.planes[0].pitch);
    std::transform(row, row + raster.row_bytes() / sizeof(T), raster.row<T>(y),
                   [shift](T sample) { return sample >> shift; });
  }
}

/// Deep and transparent frames are shown as the same picture in a file is.
Raster raster_of(const Picture& picture) {
  const ImageView& view = picture.view;
  Raster raster(view.width, view.height, picture.bits > 8 ? DType::kU16 : DType::kU8,
                view.format == PixelFormat::kGray ? Colors::kGray : Colors::kRgb,
                picture.has_alpha ? Alpha::kStraight : Alpha::kNone);
  picture.bits > 8 ? copy_samples<std::uint16_t>(view, 16 - picture.bits, raster)
                   : copy_samples<std::uint8_t>(view, 0, raster);
  raster.set_bits(picture.bits);
  raster.orientation = picture.orientation;
  return raster;
}

}  // namespace

Feed::Feed(DecoderSettings settings) : settings_(std::move(settings)) {}

std::optional<VideoFrame> Feed::next() {
  return with_context(settings_.source.name, [this]() -> std::optional<VideoFrame> {
    while (advance()) {
      if (index_ % settings_.options.every == 0) return current_frame();
    }
    return std::nullopt;
  });
}

bool Feed::advance() {
  while (!settings_.stop.stop_requested()) {
    try {
      if (!decoder_) {
        decoder_ = ffmpeg_module().open_decoder(settings_);
        if (index_ < 0) take_info();
        since_first_.reset();
      }
      const std::optional<double> time = decoder_->advance();
      require(time || index_ >= 0, "holds no frame that can be decoded");
      require(time || !info_.is_live, ErrorCode::kIo, "the stream ended");
      if (!time) return false;
      if (std::exchange(failures_, 0) > 0 && index_ >= 0) {
        ++reconnects_;
        time_of_connection_ = time_ + since_frame_.milliseconds() / 1000;
        log_at(LogLevel::kInfo, "{}: is back", settings_.source.name);
      }
      time_ = time_of_connection_ + (info_.is_live ? live_time(*time) : *time);
      // A frame that comes out after a timeout is stamped before it, so the wait is still to count.
      if (!decoder_->is_draining() || !info_.has_clock) since_frame_ = {};
      // Later connections need not find that out again.
      if (++index_ == 0 && info_.is_live) settings_.options.live = true;
      return true;
    } catch (const Error& error) {
      decoder_.reset();
      if (settings_.stop.stop_requested()) break;
      if (index_ < 0 ? !is_worth_waiting_for(settings_, error) : !info_.is_live) throw;
      if (error.code() == ErrorCode::kDeviceUnavailable) throw;
      wait_to_reconnect(error);
    }
  }
  return false;
}

void Feed::take_info() {
  info_ = decoder_->info();
  if (info_.stream_count > 1 && !settings_.stream && !std::exchange(has_told_of_streams_, true)) {
    warn("{}: has {} video streams, of which only the main one is read; `stream` chooses one",
         settings_.source.name, info_.stream_count);
  }
}

void Feed::wait_to_reconnect(const Error& cause) {
  if (const auto& most = settings_.options.reconnects; most && failures_ >= *most) throw cause;
  if (failures_ == 0) {
    warn("{}: {}; {}", settings_.source.name, cause.what(),
         index_ < 0 ? "waiting for it" : "reconnecting");
  }
  pause(kFirstPause * (1 << std::min<std::int64_t>(failures_++, kMostDoublings)));
}

double Feed::live_time(double stated) {
  if (!since_first_) {
    since_first_.emplace();
    skipped_ = 0;
  }
  const double elapsed = since_first_->milliseconds() / 1000;
  if (!info_.comes_in_bursts) return info_.has_clock ? stated : elapsed;
  // Or all frames of a burst but the last would be dropped.
  const double early = stated - skipped_ - elapsed;
  if (std::abs(early) > kClockJump) {
    skipped_ += early;
  } else {
    pause(std::chrono::duration<double>(early));
  }
  return stated;
}

void Feed::pause(std::chrono::duration<double> time) const {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, settings_.stop, time, [] { return false; });
}

VideoFrame Feed::current_frame() {
  Picture picture = decoder_->picture();
  const std::optional<Levels>& levels = settings_.options.levels;
  require(!levels || picture.bits > 8, ErrorCode::kUnsupported,
          "levels apply only to grey or RGB video of more than 8 bits");
  if (picture.bits > 8 || picture.has_alpha) {
    const auto shown = std::make_shared<Image>(render(raster_of(picture), {levels}));
    picture = {*shown, shown};
  } else if (picture.orientation != 1) {
    const auto turned =
        std::make_shared<Image>(upright({Image(picture.view), picture.orientation}));
    picture = {*turned, turned};
  }
  return {.image = picture.view, .index = index_, .time = time_, .owner = std::move(picture.owner)};
}

}  // namespace besra::video
