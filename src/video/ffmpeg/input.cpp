#include "video/ffmpeg/input.hpp"

#include "core/limits.hpp"
#include "core/log.hpp"
#include "video/ffmpeg/films.hpp"

namespace besra::video {
namespace {

using Kind = Source::Kind;

/// Whether a stream of no stated size is a file all the same. It then comes much faster than it
/// plays, to its proper end, or for longer than a camera's backlog lasts.
bool is_download(Demuxer& demuxer, const AVStream& stream) {
  constexpr double kLeastSpeed = 2, kLongestBacklog = 60, kLongestStep = 5, kTrial = 0.5;
  double seconds = 0, seconds_before_trial = 0;
  std::int64_t last = AV_NOPTS_VALUE;
  for (Stopwatch trial; seconds < kLongestBacklog && !demuxer.is_far_ahead();) {
    const AVPacket* packet = demuxer.read_ahead();
    if (packet == nullptr && !demuxer.has_ended_whole()) return false;
    if (packet == nullptr) break;
    if (packet->stream_index == stream.index && packet->dts != AV_NOPTS_VALUE) {
      const double before = static_cast<double>(std::exchange(last, packet->dts));
      const double step = (static_cast<double>(last) - before) * av_q2d(stream.time_base);
      if (step > 0 && step < kLongestStep) seconds += step;
    }
    if (const double tried = trial.milliseconds() / 1000; tried > kTrial) {
      if (seconds - std::exchange(seconds_before_trial, seconds) < kLeastSpeed * tried)
        return false;
      trial = {};
    }
  }
  return seconds > kLeastSpeed * demuxer.seconds_open();
}

}  // namespace

Input::Input(const DecoderSettings& settings, Layer layer)
    : settings_(settings),
      demuxer_(settings, [this](const LogLine& line) { check_.hear(line); }),
      format_(demuxer_.format()) {
  info_.is_live = settings.options.live.value_or(is_live());
  choose_stream(layer);
  const AVCodecParameters& coded = *stream_->codecpar;
  require(std::int64_t{coded.width} * coded.height <= limits::kImagePixels,
          ErrorCode::kLimitExceeded, "{}x{} pixels are past the limit of {}", coded.width,
          coded.height, limits::kImagePixels);

  const AVRational rate = av_guess_frame_rate(&format_, stream_, nullptr);
  info_.frame_rate = rate.den > 0 ? av_q2d(rate) : 0;
  info_.length = stream_->nb_frames;
  const std::string_view format = format_.iformat->name;
  const bool is_pictures = format.ends_with("_pipe") || format == "image2";
  require(!is_pictures || settings.source.kind != Kind::kUrl || info_.is_live,
          ErrorCode::kUnsupported,
          "is a picture, and only videos are read from a URL: download it");
  info_.comes_in_bursts =
      settings.source.kind == Kind::kFile || format_.duration > 0 || is_playlist(format_);
  info_.has_clock = !is_pictures && (format_.iformat->flags & AVFMT_NOTIMESTAMPS) == 0;
  if (info_.is_live && !settings.options.live && info_.has_clock && !is_playlist(format_) &&
      demuxer_.ends_by(WebTraits::Ending::kLastChunk)) {
    info_.is_live = !is_download(demuxer_, *stream_);
  }
  if (info_.length <= 0 && format_.duration > 0)
    info_.length = std::llround(info_.frame_rate * format_.duration / AV_TIME_BASE);
}

void Input::choose_stream(Layer layer) {
  std::vector<AVStream*> films = films_of(demuxer_, !info_.is_live);
  // FFmpeg would play a text file as a film of a terminal.
  if (films.empty() || is_one_of(format_.iformat->name, {"tty", "bin", "xbin", "adf", "idf"})) {
    constexpr const char* kMessage = "is neither a video nor a picture that Besra reads";
    // A broadcast may be between two programmes.
    require(format_.nb_streams > 0, kMessage);
    throw SourceError(SourceError::Cause::kAbsent, ErrorCode::kInvalidData, kMessage);
  }
  const int best = av_find_best_stream(&format_, AVMEDIA_TYPE_VIDEO, -1, -1, nullptr, 0);
  const auto main = std::ranges::find(films, best, &AVStream::index);
  stream_ = main != films.end() ? *main : films.front();
  if (is_playlist(format_)) films = {stream_};
  info_.stream_count = static_cast<int>(films.size());
  if (settings_.stream) {
    require(*settings_.stream < info_.stream_count, ErrorCode::kInvalidArgument,
            "has no video stream {}: it has {}, counted from 0", *settings_.stream, films.size());
    stream_ = films[*settings_.stream];
  }
  if (layer == Layer::kAlpha) stream_ = alpha_of(format_, *stream_);
  require(stream_ != nullptr, "changed while it was opened");
  for (AVStream* other : std::span(format_.streams, format_.nb_streams)) {
    // A stream whose size is unknown has sent nothing yet, and what seemed a poster may move.
    const bool is_poster = other->nb_frames == 0 && other->codecpar->width > 0 &&
                           std::ranges::count(films, other) == 0;
    const bool is_to_come =
        !is_playlist(format_) && may_be_film(*other) && (other->codecpar->width == 0 || is_poster);
    if (is_poster) posters_to_come_.insert(other->index);
    // These formats do not notice a cut in a packet that they skip.
    const bool may_show_cut = other->codecpar->codec_type == AVMEDIA_TYPE_AUDIO &&
                              is_one_of(format_.iformat->name, {"avi", "flv", "mpeg"});
    if (other != stream_ && !is_to_come && !may_show_cut) other->discard = AVDISCARD_ALL;
  }
}

bool Input::is_live() const {
  const Kind kind = settings_.source.kind;
  if (kind != Kind::kUrl) return kind == Kind::kCamera;
  if (format_.duration > 0) return false;
  // The size of a playlist says nothing of its stream.
  if (format_.pb == nullptr || is_playlist(format_)) return true;
  return avio_size(format_.pb) <= 0 && !demuxer_.ends_by(WebTraits::Ending::kStatedSize);
}

bool Input::has_alpha_stream() const { return alpha_of(format_, *stream_) != nullptr; }

AVRational Input::pixel_shape(AVFrame& frame) const {
  return av_guess_sample_aspect_ratio(&format_, stream_, &frame);
}

/// A playlist's reader goes on to the next segment when one breaks off.
void Input::heed_network() {
  const std::optional<SourceError> failure = demuxer_.take_network_failure();
  if (!failure || failure->cause() != SourceError::Cause::kDown) return;
  const bool resumes =
      settings_.options.input_options.contains("reconnect") && avio_size(format_.pb) > 0;
  if (!resumes) check_.note(failure->what());
}

void Input::heed_other(const AVPacket& packet) {
  check_.see_other(packet);
  AVStream& other = *format_.streams[packet.stream_index];
  if (other.discard == AVDISCARD_ALL || !may_be_film(other)) return;
  if (posters_to_come_.erase(other.index) > 0) return;
  other.discard = AVDISCARD_ALL;
  if (is_playlist(format_) || std::exchange(has_late_stream_, true)) return;
  if (info_.is_live)
    warn("{}: a further video stream has begun, and is not read", settings_.source.name);
}

bool Input::read_any(AVPacket& packet) {
  try {
    return demuxer_.read(packet);
  } catch (const Error& error) {
    // DASH's reader may end so, on the fragment past the last. The check of the end tells.
    const auto* known = dynamic_cast<const SourceError*>(&error);
    const bool is_absent = known != nullptr ? known->cause() == SourceError::Cause::kAbsent ||
                                                  known->cause() == SourceError::Cause::kDenied
                                            : error.code() == ErrorCode::kInvalidData;
    if (!is_absent || !check_.lacks_fragment() || info_.is_live) throw;
    return false;
  }
}

bool Input::read(AVPacket& packet) {
  while (read_any(packet)) {
    if (packet.stream_index != stream_->index) {
      heed_other(packet);
      continue;
    }
    heed_network();
    check_.see(packet, *stream_);
    return true;
  }
  if (info_.is_live) return false;
  heed_network();
  const Complaints unheard(true, nullptr);
  check_.check_end(format_, *stream_);
  require(!has_late_stream_, ErrorCode::kUnsupported,
          "has a further video stream that begins midway, which was not read; the input options "
          "probesize and analyzeduration say how far to look for streams");
  return false;
}

StreamInfo probe(const DecoderSettings& settings) {
  const Complaints complaints;
  return Input(settings).info();
}

}  // namespace besra::video
