#include "video/ffmpeg/demuxer.hpp"

#include <cstring>
#include <thread>

#include "core/text.hpp"

namespace besra::video {
namespace {

using Clock = std::chrono::steady_clock;
using Kind = Source::Kind;
using enum SourceError::Cause;

/// Nothing for the errors of a connection, or of what came over it.
std::optional<SourceError::Cause> cause_of(int result) {
  switch (result) {
    case AVERROR_HTTP_UNAUTHORIZED:
    case AVERROR_HTTP_FORBIDDEN:
    case AVERROR(EACCES):
      return kDenied;
    case AVERROR_HTTP_BAD_REQUEST:
    case AVERROR_HTTP_NOT_FOUND:
    case AVERROR_HTTP_OTHER_4XX:
    case AVERROR_OPTION_NOT_FOUND:
    case AVERROR_UNKNOWN:  // An RTMP server's refusal.
    case AVERROR(EPERM):
    case AVERROR(EINVAL):
    case AVERROR(ERANGE):
    case AVERROR(ENOTTY):
    case AVERROR(EPROTONOSUPPORT):
      return kAbsent;
    default:
      return std::nullopt;
  }
}

/// Whether an MP4 has its index after its frames, which have gone by for good.
bool has_passed_its_frames(const AVFormatContext& format) {
  const AVIOContext* file = format.pb;
  if (file == nullptr || file->seekable != 0 || format.iformat != av_find_input_format("mp4"))
    return false;
  return std::ranges::any_of(std::span(format.streams, format.nb_streams), [&](AVStream* stream) {
    const AVIndexEntry* first = avformat_index_get_entry(stream, 0);
    return first != nullptr && stream->codecpar->codec_type == AVMEDIA_TYPE_VIDEO &&
           (stream->disposition & AV_DISPOSITION_ATTACHED_PIC) == 0 &&
           first->pos < file->pos - (file->buf_end - file->buffer);
  });
}

/// FFmpeg 9 calls the proper end of a body of no stated size an error. The relay reports true
/// breaks.
void let_end_plainly(AVIOContext& file) {
  // It is the same for every protocol.
  static const auto read = file.read_packet;
  if (file.read_packet != read) return;
  file.read_packet = [](void* source, std::uint8_t* bytes, int size) {
    const int result = read(source, bytes, size);
    return result == AVERROR(EIO) ? AVERROR_EOF : result;
  };
}

/// Takes all of `file` into FFmpeg's cache. Skipping ahead would ask the server to seek.
int spool(AVIOContext*& file) {
  std::array<unsigned char, 1 << 14> block{};
  int result = 0;
  while (result >= 0) result = avio_read(file, block.data(), block.size());
  if (result == AVERROR_EOF) result = static_cast<int>(avio_seek(file, 0, SEEK_SET));
  if (result < 0) avio_closep(&file);
  return result;
}

}  // namespace

Demuxer::Demuxer(const DecoderSettings& settings, Complaints::Listener listener)
    : settings_(settings), listener_(std::move(listener)) {
  Source source = settings.source;
  // Nothing could end a wait for a pipe.
  require(source.kind != Kind::kFile || !fs::is_other(source.location), ErrorCode::kUnsupported,
          "is not a regular file");
  constexpr int kMostRedirects = 8;
  for (int redirects = 0; !open(source); ++redirects) {
    if (redirects == kMostRedirects)
      throw SourceError(kAbsent, ErrorCode::kIo, "redirects for ever");
    if (redirect_) source.location = route_->redirected(*std::exchange(redirect_, std::nullopt));
  }
}

void Demuxer::find_streams() {
  since_open_ = {};
  renew_deadline();
  const Complaints complaints(has_secrets(), [this](const LogLine& line) {
    // That is no damage, and the source is opened anew.
    if (!may_seek_ || !route_->ignores_ranges()) listener_(line);
  });
  // Looking further would only delay a camera's first frame.
  if (format_->duration <= 0 && settings_.source.kind != Kind::kFile) format_->fps_probe_size = 0;
  check_source(avformat_find_stream_info(format_.get(), nullptr), "read it");
}

Demuxer::~Demuxer() {
  const Complaints unheard;
  format_.reset();
}

bool Demuxer::open(const Source& source) {
  const Complaints complaints(has_secrets(), [this](const LogLine& line) {
    look_for_redirect();
    // A playlist's first segments are opened here.
    if (!line.is_error) listener_(line);
  });
  format_.reset();
  InputOptions options = settings_.options.input_options;
  if (!may_seek_) options["seekable"] = "0";
  if (is_spooled_ && options.contains("protocol_whitelist"))
    options["protocol_whitelist"] += ",cache";
  route_.emplace(source, std::move(options));
  const auto has_sought_in_vain = [this] {
    return route_->ignores_ranges() && std::exchange(may_seek_, false);
  };
  auto* camera = source.kind == Kind::kCamera ? av_find_input_format("v4l2") : nullptr;
  require(camera != nullptr || source.kind != Kind::kCamera, ErrorCode::kUnsupported,
          "this FFmpeg has no V4L2");
  AVFormatContext* format = own(avformat_alloc_context()).release();
  format->opaque = this;
  format->interrupt_callback = {[](void* self) -> int {
                                  static_cast<Demuxer*>(self)->look_for_redirect();
                                  return static_cast<Demuxer*>(self)->must_give_up();
                                },
                                this};
  default_open_ = std::exchange(format->io_open, [](AVFormatContext* self, auto... arguments) {
    return static_cast<Demuxer*>(self->opaque)->open_file(self, arguments...);
  });
  // A camera's blocking read knows no timeout.
  if (camera != nullptr) format->flags |= AVFMT_FLAG_NONBLOCK;

  AVDictionary* entries = nullptr;
  for (const auto& [name, value] : route_->options())
    av_dict_set(&entries, name.c_str(), value.c_str(), 0);
  renew_deadline();
  if (route_->network().own().is_rtsp()) opening_ = format;
  const std::string url = (is_spooled_ ? "cache:" : "") + route_->url();
  const int result = avformat_open_input(&format, url.c_str(), camera, &entries);
  opening_ = nullptr;
  format_.reset(format);
  const Owned<AVDictionary> unused(entries);
  if ((redirect_ && result < 0) || has_sought_in_vain()) return false;
  if (result == AVERROR_INVALIDDATA && source.kind == Kind::kFile && !playlist_error_ &&
      !route_->network().has_impostor()) {
    const std::string detail = Complaints::take();
    fail(ErrorCode::kInvalidData, "is neither a video nor a picture that Besra reads{}",
         detail.empty() ? "" : ", or is damaged (" + detail + ")");
  }
  check_source(result, "open it");
  refuse_unused(unused.get());
  if (route_->network().own().is_web() && has_passed_its_frames(*format_) &&
      !std::exchange(is_spooled_, true)) {
    return false;
  }
  find_streams();
  return !has_sought_in_vain();
}

int Demuxer::open_file(AVFormatContext* format, AVIOContext** file, const char* url, int flags,
                       AVDictionary** options) noexcept {
  // A file hands no such option on to its segments, which may be a relay's.
  const bool is_file = settings_.source.kind == Kind::kFile;
  if (is_file && options != nullptr && std::strstr(url, "http://") != nullptr)
    av_dict_set(options, "http_proxy", "none", 0);
  const int result = default_open_(format, file, url, flags, options);
  if (result >= 0 && route_->is_relayed(url) && avio_size(*file) < 0) let_end_plainly(**file);
  if (result >= 0 && is_spooled_) return spool(*file);
  if (result < 0 || std::strstr(url, "http://") != nullptr) return result;
  try {
    const bool had_playlist = route_->has_playlist();
    route_->relay_playlist(*file);
    if (route_->has_playlist() != had_playlist) renew_deadline();
    return result;
  } catch (const std::exception&) {
    playlist_error_ = std::current_exception();
    avio_closep(file);
    return AVERROR(EIO);
  }
}

void Demuxer::refuse_unused(const AVDictionary* unused) const {
  for (const auto& [name, value] : settings_.options.input_options) {
    require(av_dict_get(unused, name.c_str(), nullptr, AV_DICT_MATCH_CASE) == nullptr ||
                settings_.foreign_options.contains(name),
            ErrorCode::kInvalidArgument, "the input option '{}' is of no use for this source",
            printable(name));
  }
}

/// FFmpeg would follow an RTSP redirect by itself, and take the password along. It changes its URL
/// first, and logs that before it connects. After a failure, it frees the context without a word.
void Demuxer::look_for_redirect() {
  if (opening_ == nullptr || opening_->url == nullptr || opening_->url == route_->url()) return;
  redirect_ = std::exchange(opening_, nullptr)->url;
}

void Demuxer::renew_deadline() {
  constexpr std::chrono::milliseconds kLongest = std::chrono::hours(24 * 365);
  // A slow disk is no fault, but a playlist's reader may wait or go round for ever.
  const bool is_local = settings_.source.kind == Kind::kFile && !route_->has_playlist();
  deadline_ = Clock::now() + (is_local ? kLongest : std::min(settings_.options.timeout, kLongest));
}

bool Demuxer::is_late() const {
  return settings_.stop.stop_requested() || Clock::now() > deadline_;
}

bool Demuxer::must_give_up() const {
  return is_late() || redirect_ || playlist_error_ || route_->network().has_impostor();
}

void Demuxer::check_source(int result, std::string_view what) {
  if (playlist_error_) std::rethrow_exception(playlist_error_);
  if (result < 0 || route_->network().has_impostor()) {
    if (const std::optional<SourceError> failure = take_network_failure())
      throw SourceError(*failure);
  }
  if (is_late()) {
    const std::string message = fmt::format(
        "gave no frame for {:g} s", static_cast<double>(settings_.options.timeout.count()) / 1000);
    if (route_->is_unanswered()) throw SourceError(kDown, ErrorCode::kTimedOut, message);
    throw Error(ErrorCode::kTimedOut, message);
  }
  try {
    check(result, what);
  } catch (const Error& error) {
    if (const auto cause = cause_of(result)) throw SourceError(*cause, error.code(), error.what());
    throw;
  }
}

bool Demuxer::read(AVPacket& packet) {
  if (ahead_.empty()) {
    if (failure_ahead_) std::rethrow_exception(failure_ahead_);
    return !has_ended_ && read_next(packet);
  }
  av_packet_unref(&packet);
  av_packet_move_ref(&packet, ahead_.front().get());
  ahead_.pop_front();
  return true;
}

const AVPacket* Demuxer::read_ahead() {
  if (has_ended_ || failure_ahead_) return nullptr;
  Owned<AVPacket> packet = own(av_packet_alloc());
  renew_deadline();
  try {
    has_ended_ = !read_next(*packet);
  } catch (const Error&) {
    failure_ahead_ = std::current_exception();
  }
  if (has_ended_ || failure_ahead_) return nullptr;
  bytes_ahead_ += packet->size;
  return ahead_.emplace_back(std::move(packet)).get();
}

bool Demuxer::is_far_ahead() const {
  constexpr std::int64_t kMostBytes = 64 << 20;
  constexpr std::size_t kMostPackets = 5000;
  return bytes_ahead_ > kMostBytes || ahead_.size() > kMostPackets;
}

bool Demuxer::read_next(AVPacket& packet) {
  const Complaints complaints(has_secrets(), std::ref(listener_));
  while (true) {
    av_packet_unref(&packet);
    const int result = av_read_frame(format_.get(), &packet);
    if (result == AVERROR(EAGAIN) && !must_give_up()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    } else if (result == AVERROR_EOF && !must_give_up()) {
      if (format_->pb != nullptr && format_->pb->error != AVERROR_EOF)
        check_source(format_->pb->error, "read on");
      return false;
    } else {
      check_source(result, "read on");
      return true;
    }
  }
}

}  // namespace besra::video
