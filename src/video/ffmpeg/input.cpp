#include "video/ffmpeg/input.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <thread>

#include "core/limits.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace besra::video {
namespace {

using Clock = std::chrono::steady_clock;
using Kind = Source::Kind;

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

std::map<std::string, std::string> options_for(const DecoderSettings& settings) {
  std::map<std::string, std::string> options = settings.options.input_options;
  if (settings.source.kind == Kind::kFile) {
    // A playlist in a file must not reach the network.
    options.try_emplace("protocol_whitelist", "file,crypto");
  } else if (lowercase(settings.source.location).starts_with("rtsp")) {
    // UDP smears the picture whenever a packet is lost.
    options.try_emplace("rtsp_flags", "prefer_tcp");
  }
  // For any scheme, since http may redirect to https.
  if (settings.source.kind == Kind::kUrl) options.try_emplace("tls_verify", "1");
  return options;
}

}  // namespace

Input::Input(const DecoderSettings& settings) : settings_(settings) {
  open();
  renew_deadline();
  // Looking further would only delay a camera's first frame.
  if (format_->duration <= 0 && settings.source.kind != Kind::kFile) format_->fps_probe_size = 0;
  check_in_time(avformat_find_stream_info(format_.get(), nullptr), "read it");
  const int index = av_find_best_stream(format_.get(), AVMEDIA_TYPE_VIDEO, -1, -1, nullptr, 0);
  // FFmpeg would play a text file as a film of a terminal.
  const bool is_text = is_one_of(format_->iformat->name, {"tty", "bin", "xbin", "adf", "idf"});
  require(index >= 0 && !is_text &&
              (format_->streams[index]->disposition & AV_DISPOSITION_ATTACHED_PIC) == 0,
          "is neither a video nor a JPEG, PNG, WebP, BMP or TIFF image");
  stream_ = format_->streams[index];
  for (AVStream* other : std::span(format_->streams, format_->nb_streams)) {
    if (other != stream_) other->discard = AVDISCARD_ALL;
  }
  const AVCodecParameters& coded = *stream_->codecpar;
  require(std::int64_t{coded.width} * coded.height <= limits::kImagePixels,
          ErrorCode::kLimitExceeded, "{}x{} pixels are past the limit of {}", coded.width,
          coded.height, limits::kImagePixels);

  const AVRational rate = av_guess_frame_rate(format_.get(), stream_, nullptr);
  info_ = {settings.options.live.value_or(is_live()), rate.den > 0 ? av_q2d(rate) : 0,
           stream_->nb_frames};
  const std::string_view format = format_->iformat->name;
  const bool is_pictures = format.ends_with("_pipe") || format == "image2";
  require(!is_pictures || settings.source.kind != Kind::kUrl || info_.is_live,
          ErrorCode::kUnsupported,
          "is a picture, and only videos are read from a URL: download it");
  info_.comes_in_bursts = settings.source.kind == Kind::kFile || format_->duration > 0 ||
                          is_one_of(format, {"hls", "dash"});
  info_.has_clock = !is_pictures && (format_->iformat->flags & AVFMT_NOTIMESTAMPS) == 0;
  if (info_.length <= 0 && format_->duration > 0)
    info_.length = std::llround(info_.frame_rate * format_->duration / AV_TIME_BASE);
  Complaints::take();
}

void Input::open() {
  const Source& source = settings_.source;
  // Nothing could end a wait for a pipe.
  require(source.kind != Kind::kFile || !fs::is_other(source.location), ErrorCode::kUnsupported,
          "is not a regular file");
  auto* camera = source.kind == Kind::kCamera ? av_find_input_format("v4l2") : nullptr;
  require(camera != nullptr || source.kind != Kind::kCamera, ErrorCode::kUnsupported,
          "this FFmpeg has no V4L2");
  AVFormatContext* format = own(avformat_alloc_context()).release();
  format->interrupt_callback = {
      [](void* input) -> int { return static_cast<Input*>(input)->must_give_up(); }, this};
  // A camera's blocking read knows no timeout.
  if (camera != nullptr) format->flags |= AVFMT_FLAG_NONBLOCK;

  AVDictionary* entries = nullptr;
  for (const auto& [name, value] : options_for(settings_))
    av_dict_set(&entries, name.c_str(), value.c_str(), 0);
  renew_deadline();
  const std::string url = (source.kind == Kind::kFile ? "file:" : "") + source.location;
  const int result = avformat_open_input(&format, url.c_str(), camera, &entries);
  format_.reset(format);
  const Owned<AVDictionary> unused(entries);
  if (result == AVERROR_INVALIDDATA && source.kind == Kind::kFile) {
    const std::string detail = Complaints::take();
    fail(ErrorCode::kInvalidData, "is neither a video nor a JPEG, PNG, WebP, BMP or TIFF image{}",
         detail.empty() ? "" : ", or is damaged (" + detail + ")");
  }
  check_in_time(result, "open it");
  for (const auto& [name, value] : settings_.options.input_options) {
    if (av_dict_get(unused.get(), name.c_str(), nullptr, 0) != nullptr)
      warn("{}: FFmpeg has no use for the option '{}' here", source.name, name);
  }
}

bool Input::is_live() const {
  const Kind kind = settings_.source.kind;
  if (kind != Kind::kUrl) return kind == Kind::kCamera;
  if (format_->duration > 0) return false;
  // The size of a playlist says nothing of its stream.
  return format_->pb == nullptr || avio_size(format_->pb) <= 0 ||
         is_one_of(format_->iformat->name, {"hls", "dash"});
}

int Input::orientation() const {
#if LIBAVFORMAT_VERSION_INT >= AV_VERSION_INT(60, 15, 100)
  const AVPacketSideData* found =
      av_packet_side_data_get(stream_->codecpar->coded_side_data,
                              stream_->codecpar->nb_coded_side_data, AV_PKT_DATA_DISPLAYMATRIX);
  const std::uint8_t* data = found != nullptr ? found->data : nullptr;
#else
  const std::uint8_t* data = av_stream_get_side_data(stream_, AV_PKT_DATA_DISPLAYMATRIX, nullptr);
#endif
  if (data == nullptr) return 1;
  // The stored pixel (p, q) is shown at (a p + c q, b p + d q).
  std::array<std::int32_t, 9> matrix{};
  std::memcpy(matrix.data(), data, sizeof matrix);
  const auto [a, b, c, d] = std::array<std::int64_t, 4>{matrix[0], matrix[1], matrix[3], matrix[4]};
  if (std::abs(b) > std::abs(a)) return c > 0 ? (b > 0 ? 5 : 8) : (b > 0 ? 6 : 7);
  return a >= 0 ? (d >= 0 ? 1 : 4) : (d >= 0 ? 2 : 3);
}

void Input::renew_deadline() {
  constexpr std::chrono::milliseconds kLongest = std::chrono::hours(24 * 365);
  const bool is_file = settings_.source.kind == Kind::kFile;
  deadline_ = Clock::now() + (is_file ? kLongest : std::min(settings_.options.timeout, kLongest));
}

bool Input::must_give_up() const {
  return settings_.stop.stop_requested() || Clock::now() > deadline_;
}

void Input::check_in_time(int result, std::string_view what) const {
  require(!must_give_up(), ErrorCode::kTimedOut, "gave no frame for {:g} s",
          static_cast<double>(settings_.options.timeout.count()) / 1000);
  check(result, what);
}

bool Input::read(AVPacket& packet) {
  while (true) {
    av_packet_unref(&packet);
    Complaints::take();
    const int result = av_read_frame(format_.get(), &packet);
    if (result == AVERROR(EAGAIN) && !must_give_up()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    } else if (result == AVERROR_EOF && !must_give_up()) {
      if (info_.is_live) return false;
      // Most formats report a missing end only in the log.
      const std::string detail = Complaints::take();
      require(detail.empty() && !last_was_cut_, "is cut short{}",
              detail.empty() ? "" : " (" + detail + ")");
      if (format_->pb != nullptr && format_->pb->error != AVERROR_EOF)
        check(format_->pb->error, "read on");
      return false;
    } else {
      check_in_time(result, "read on");
      last_was_cut_ = (packet.flags & AV_PKT_FLAG_CORRUPT) != 0;
      if (packet.stream_index == stream_->index) return true;
    }
  }
}

}  // namespace besra::video
