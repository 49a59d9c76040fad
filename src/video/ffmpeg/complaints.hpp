#pragma once

// What FFmpeg logs. Much of what goes wrong, it tells in no other way.

#include <cstdarg>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>

struct AVCodecContext;
struct AVFormatContext;

namespace besra::video {

/// One call of FFmpeg's log.
struct LogLine {
  bool is_error = false;
  const AVFormatContext* demuxer = nullptr;  ///< If the line is from one.
  std::string_view format;
  /// The message, without a URL's secrets.
  std::function<std::string()> text;
};

/// While one lives, what FFmpeg logs on this thread is not printed, and its last error is kept.
class Complaints {
 public:
  using Listener = std::function<void(const LogLine&)>;

  Complaints();
  /// FFmpeg quotes parts of URLs, and servers' answers that do. So for a source that `has_secrets`,
  /// messages lose all that they quote.
  Complaints(bool has_secrets, Listener listener);
  Complaints(const Complaints&) = delete;
  Complaints& operator=(const Complaints&) = delete;
  ~Complaints();

  static void start_listening();
  /// The last error since this was called before; empty if there was none.
  static std::string take();

 private:
  static void on_log(void* object, int level, const char* format, va_list arguments);

  const Complaints* outer_;
  bool has_secrets_;
  Listener listener_;
};

/// What a codec logs, on any of its threads. None of it is printed.
class CodecLog {
 public:
  /// Before `codec` is opened. This must outlive it.
  void attach(AVCodecContext& codec);
  static CodecLog& of(const AVCodecContext& codec);

  void add(const LogLine& line);
  /// The first sign of damaged pictures since this was called before; empty if there was none.
  std::string take_damage();

  void note_fall_to_cpu() { has_fallen_to_cpu_ = true; }
  /// For a codec with NVDEC, which has no threads.
  bool has_fallen_to_cpu() const { return has_fallen_to_cpu_; }

 private:
  std::mutex mutex_;
  std::string damage_;
  bool has_fallen_to_cpu_ = false;
};

/// " (detail)", or nothing.
std::string in_brackets(std::string_view detail);

}  // namespace besra::video
