#include "video/ffmpeg/complaints.hpp"

#include "core/text.hpp"
#include "core/url.hpp"
#include "video/ffmpeg/libav.hpp"

namespace besra::video {
namespace {

/// Added to the level of each line of Besra's codecs. It marks them, and keeps them quiet under a
/// log callback that the program sets later.
constexpr int kCodecLevelOffset = 0xBE5;

thread_local const Complaints* innermost = nullptr;
thread_local std::string last_complaint;

/// Codecs log these as errors, in streams whose pictures are whole.
constexpr std::string_view kHarmless[] = {
    // Of what travels beside the pictures.
    "SEI", "buffering period", "recovery_frame_cnt", "VUI", "EXIF", "APP fields", "decode_app",
    "ICC", "RPU", "illegal aspect ratio", "aspect ratio has forbidden",
    // Of a stream that was cut at an open GOP.
    "mmco: unref short failure", "number of reference frames", "co located POCs unavailable",
    "illegal short term buffer state",
    // Of encoders' habits that FFmpeg knows and copes with.
    "broken encoder", "low_delay flag", "ignoring ext header", "ignoring overflow",
    "interlaced frame in progressive", "vop not coded", "first frame is no keyframe",
    "Marker bit missing", "looks like this file was encoded", "0 quant value"};

/// `format` with "..." for each string that it takes.
std::string without_strings(std::string_view format) {
  std::string result;
  for (std::size_t start = format.find('%'); start != format.npos; start = format.find('%')) {
    const std::size_t end = format.find_first_not_of("-+ #0123456789.*", start + 1);
    if (end == format.npos) break;
    const std::string_view conversion = format.substr(start, end + 1 - start);
    result += format.substr(0, start);
    if (conversion.back() != 's') {
      result += conversion;
    } else {
      for (auto stars = std::ranges::count(conversion, '*'); stars > 0; --stars) result += "%d:";
      result += "%.0s...";
    }
    format.remove_prefix(end + 1);
  }
  return result.append(format);
}

std::string text_of(const std::string& format, va_list arguments) {
  std::array<char, 256> line{};
  va_list copy;
  va_copy(copy, arguments);
  std::vsnprintf(line.data(), line.size(), format.c_str(), copy);
  va_end(copy);
  return without_secrets(trim(line.data()));
}

}  // namespace

Complaints::Complaints() : Complaints(innermost != nullptr && innermost->has_secrets_, nullptr) {}

Complaints::Complaints(bool has_secrets, Listener listener)
    : outer_(std::exchange(innermost, this)),
      has_secrets_(has_secrets),
      listener_(std::move(listener)) {
  last_complaint.clear();
}

Complaints::~Complaints() { innermost = outer_; }
void Complaints::start_listening() { av_log_set_callback(on_log); }
std::string Complaints::take() { return std::exchange(last_complaint, {}); }

void Complaints::on_log(void* object, int level, const char* format, va_list arguments) {
  const AVClass* kind = object != nullptr ? *static_cast<const AVClass**>(object) : nullptr;
  const auto* codec = kind == avcodec_get_class() ? static_cast<AVCodecContext*>(object) : nullptr;
  const bool is_own_codec = codec != nullptr && codec->log_level_offset == kCodecLevelOffset;
  if (!is_own_codec && innermost == nullptr)
    return av_log_default_callback(object, level, format, arguments);
  if (is_own_codec && level >= kCodecLevelOffset) level -= kCodecLevelOffset;
  const bool hides = !is_own_codec && innermost->has_secrets_;
  const auto text = [&] { return text_of(hides ? without_strings(format) : format, arguments); };
  const auto* demuxer =
      kind == avformat_get_class() ? static_cast<const AVFormatContext*>(object) : nullptr;
  const LogLine line{level <= AV_LOG_ERROR, demuxer, format, std::ref(text)};
  if (is_own_codec) return CodecLog::of(*codec).add(line);
  if (line.is_error && trim(format) != "%s") last_complaint = text();
  if (innermost->listener_) innermost->listener_(line);
}

void CodecLog::attach(AVCodecContext& codec) {
  codec.opaque = this;
  codec.log_level_offset = kCodecLevelOffset;
  has_fallen_to_cpu_ = false;
}

CodecLog& CodecLog::of(const AVCodecContext& codec) {
  return *static_cast<CodecLog*>(codec.opaque);
}

void CodecLog::add(const LogLine& line) {
  // With several threads, a frame may be given out before its flags are set.
  const bool conceals = line.format.starts_with("concealing");
  if (!line.is_error && !conceals) return;
  std::string text = line.text();
  const auto is_in_text = [&](std::string_view words) { return text.find(words) != text.npos; };
  if (std::ranges::any_of(kHarmless, is_in_text)) return;
  const std::lock_guard lock(mutex_);
  if (damage_.empty()) damage_ = std::move(text);
}

std::string CodecLog::take_damage() {
  const std::lock_guard lock(mutex_);
  return std::exchange(damage_, {});
}

std::string in_brackets(std::string_view detail) {
  return detail.empty() ? "" : fmt::format(" ({})", detail);
}

}  // namespace besra::video
