#include "video/ffmpeg/mp4_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <system_error>

#include "besra/version.hpp"
#include "video/own_mark.hpp"

extern "C" {
#include <libavcodec/bsf.h>
#include <libavutil/intreadwrite.h>
#include <libavutil/opt.h>
}

namespace besra::video {
namespace {

constexpr std::chrono::milliseconds kTick{500};
constexpr int kMostFramesInFragment = 64;
constexpr int kBufferBytes = 1 << 16;
constexpr int kMovieTicksPerSecond = 1000;

#if LIBAVFORMAT_VERSION_MAJOR >= 61
using WrittenByte = const std::uint8_t;
#else
using WrittenByte = std::uint8_t;
#endif

std::string big_endian(std::uint64_t value, int size) {
  std::string bytes(sizeof value, '\0');
  AV_WB64(bytes.data(), value);
  return bytes.substr(sizeof value - size);
}

/// Where the content of the first box of that type starts, after its size and its type.
std::size_t content_of(std::string_view boxes, std::string_view type) {
  const std::size_t found = boxes.find(type);
  require(found != boxes.npos, ErrorCode::kInternal, "FFmpeg wrote no {} box", type);
  return found + type.size();
}

/// x264 states a frame rate before it has seen two frames, and the readers of a short file believe
/// it.
void restate_frame_rate(AVStream& stream, std::int64_t frame_ticks) {
  const AVBitStreamFilter* kind = av_bsf_get_by_name("h264_metadata");
  if (kind == nullptr || stream.codecpar->codec_id != AV_CODEC_ID_H264) return;
  AVBSFContext* made = nullptr;
  check(av_bsf_alloc(kind, &made), "start an MP4 file");
  const auto release = [](AVBSFContext* filter) { av_bsf_free(&filter); };
  const std::unique_ptr<AVBSFContext, decltype(release)> filter(made);
  check(avcodec_parameters_copy(filter->par_in, stream.codecpar), "start an MP4 file");
  // H.264 counts fields. Two frames at nearly one time say nothing of the rate.
  constexpr int kFastest = 240;
  const int second = stream.time_base.den;
  const auto ticks = static_cast<int>(std::max<std::int64_t>(frame_ticks, second / kFastest));
  av_opt_set_q(filter->priv_data, "tick_rate", {2 * second, ticks}, 0);
  check(av_bsf_init(filter.get()), "start an MP4 file");
  check(avcodec_parameters_copy(stream.codecpar, filter->par_out), "start an MP4 file");
}

}  // namespace

Mp4File::Mp4File(fs::path path) : path_(fs::absolute(path)), beginning_(std::move(path)) {}

Mp4File::~Mp4File() {
  const Complaints unheard;
  try {
    finish();
  } catch (const std::exception& error) {
    // Whoever wants to know calls finish().
    static_cast<void>(error);
  }
  format_.reset();
}

void Mp4File::start(const AVCodecContext& codec) {
  const auto keep = [](void* unwritten, WrittenByte* bytes, int size) noexcept {
    try {
      static_cast<std::string*>(unwritten)->append(reinterpret_cast<const char*>(bytes), size);
      return size;
    } catch (const std::bad_alloc&) {
      return AVERROR(ENOMEM);
    }
  };
  auto* buffer = static_cast<std::uint8_t*>(av_malloc(kBufferBytes));
  if (buffer == nullptr) throw std::bad_alloc();
  output_ = own(avio_alloc_context(buffer, kBufferBytes, 1, &unwritten_, nullptr, keep, nullptr));
  AVFormatContext* format = nullptr;
  check(avformat_alloc_output_context2(&format, nullptr, "mp4", nullptr), "start an MP4 file");
  format_.reset(format);
  format->pb = output_.get();
  // Without a trailer, the muxer keeps no index of the fragments.
  check(av_opt_set(format->priv_data, "movflags",
                   "frag_custom+empty_moov+default_base_moof+skip_trailer", 0),
        "start an MP4 file");
  av_opt_set_int(format->priv_data, "movie_timescale", kMovieTicksPerSecond, 0);
  av_dict_set(&format->metadata, "comment", fmt::format("Besra {}", version()).c_str(), 0);
  AVStream* stream = avformat_new_stream(format, nullptr);
  if (stream == nullptr) throw std::bad_alloc();
  stream->time_base = codec.time_base;
  check(avcodec_parameters_from_context(stream->codecpar, &codec), "start an MP4 file");
  duration_ = av_rescale_q(1, av_inv_q(codec.framerate), codec.time_base);
  timer_ = std::jthread([this](const std::stop_token& stop) { write_on_time(stop); });
}

void Mp4File::mux_header() {
  restate_frame_rate(*format_->streams[0], duration_);
  check(avformat_write_header(format_.get(), nullptr), "start an MP4 file");
  avio_flush(output_.get());
  unwritten_.insert(first_box_size(unwritten_), kOwnMark);
  add_length_box();
}

/// Players that do not go through all fragments take the length from 'mehd', which FFmpeg lacks.
void Mp4File::add_length_box() {
  constexpr std::uint32_t kSize = 20, kVersionOne = 1 << 24;
  for (const std::string_view outer : {"moov", "mvex"}) {
    char* size = &unwritten_[content_of(unwritten_, outer) - 8];
    AV_WB32(size, AV_RB32(size) + kSize);
  }
  const std::size_t start = content_of(unwritten_, "mvex");
  unwritten_.insert(start,
                    big_endian(kSize, 4) + "mehd" + big_endian(kVersionOne, 4) + big_endian(0, 8));
  length_offset_ = static_cast<std::int64_t>(start) + kSize - 8;
}

void Mp4File::add(Owned<AVPacket> packet) {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  try {
    if (held_ || guess_offset_) duration_ = packet->pts - stamp_;
    if (held_) mux(*held_, duration_);
    if (guess_offset_) {
      write_at(*std::exchange(guess_offset_, std::nullopt), big_endian(duration_, 4));
      // Or the muxer would move this frame to where it takes the last one to end.
      check(av_opt_set(format_->priv_data, "movflags", "+frag_discont", 0), "write");
    }
    stamp_ = packet->pts;
    held_ = std::move(packet);
    held_is_old_ = false;
    if (muxed_frames_ >= kMostFramesInFragment) write_fragment();
  } catch (const std::exception&) {
    failure_ = std::current_exception();
    throw;
  }
}

void Mp4File::mux(AVPacket& packet, std::int64_t duration) {
  if (length_offset_ == 0) mux_header();
  packet.dts = packet.pts;
  packet.duration = duration;
  end_ = packet.pts + duration_;
  check(av_write_frame(format_.get(), &packet), "write");
  ++muxed_frames_;
}

void Mp4File::write_fragment() {
  if (std::exchange(muxed_frames_, 0) == 0) return;
  check(av_write_frame(format_.get(), nullptr), "write");
  avio_flush(output_.get());
  check(output_->error, "write");
  if (held_ == nullptr) {
    // The content of 'tfhd' is its flags, the track, and the duration of the first frame.
    const std::size_t place = content_of(unwritten_, "tfhd") + 8;
    unwritten_.replace(place, 4, big_endian(duration_, 4));
    guess_offset_ = size_ + static_cast<std::int64_t>(place);
  }
  if (beginning_) {
    beginning_->write(bytes_of(unwritten_));
    beginning_->commit();
    beginning_.reset();
    with_context("cannot write",
                 [&] { file_.emplace(::open(path_.c_str(), O_WRONLY | O_CLOEXEC)); });
  } else {
    write_at(size_, unwritten_);
  }
  size_ += std::ssize(unwritten_);
  unwritten_.clear();
  const AVRational tick = format_->streams[0]->time_base;
  write_at(length_offset_, big_endian(av_rescale_q(end_, tick, {1, kMovieTicksPerSecond}), 8));
}

/// In a fragment of its own, where its duration can be put right later.
void Mp4File::write_held() {
  write_fragment();
  if (held_ == nullptr) return;
  // The muxer would not let the next frame start before a guess that it knew of.
  mux(*std::exchange(held_, nullptr), 1);
  write_fragment();
}

void Mp4File::write_at(std::int64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(file_->get(), bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) {
      const std::string reason = std::generic_category().message(errno);
      // The whole fragments still make a video.
      [[maybe_unused]] const int ignored = ::ftruncate(file_->get(), size_);
      fail(ErrorCode::kIo, "cannot write: {}", reason);
    }
    bytes.remove_prefix(written);
    offset += written;
  }
}

void Mp4File::write_on_time(const std::stop_token& stop) {
  const Complaints complaints;
  std::condition_variable_any never;
  std::unique_lock lock(mutex_);
  while (!never.wait_for(lock, stop, kTick, [&] { return stop.stop_requested() || failure_; })) {
    try {
      std::exchange(held_is_old_, true) ? write_held() : write_fragment();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
  }
}

void Mp4File::finish() {
  if (!timer_.joinable()) return;
  timer_ = {};
  if (failure_) std::rethrow_exception(failure_);
  write_held();
  if (file_ && ::fsync(file_->get()) != 0)
    fail(ErrorCode::kIo, "cannot write: {}", std::generic_category().message(errno));
}

}  // namespace besra::video
