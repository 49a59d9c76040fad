#pragma once

#include "besra/error.hpp"

#include "core/stopwatch.hpp"
#include "video/module.hpp"

namespace besra::video {

/// The frames of one source, numbered and timed across all its connections.
class Feed {
 public:
  explicit Feed(DecoderSettings settings);

  /// The next frame that is wanted, or nothing at the end or after a stop. Errors name the source.
  std::optional<VideoFrame> next();
  const StreamInfo& info() const { return info_; }
  std::int64_t reconnects() const { return reconnects_; }

 private:
  /// Comes to the next frame, if need be on a new connection.
  bool advance();
  void take_info();
  /// Throws when the tries are used up.
  void wait_to_reconnect(const Error& cause);
  /// A live frame's seconds since its connection's first. It waits for one that came early.
  double live_time(double stated);
  /// A stop cuts it short.
  void pause(std::chrono::duration<double> time) const;
  VideoFrame current_frame();

  DecoderSettings settings_;
  std::unique_ptr<Decoder> decoder_;
  StreamInfo info_;
  std::int64_t index_ = -1;
  double time_ = 0;
  double time_of_connection_ = 0;
  Stopwatch since_frame_;
  std::optional<Stopwatch> since_first_;  ///< Of this connection.
  double skipped_ = 0;                    ///< The sum of its clock's jumps.
  std::int64_t failures_ = 0;             ///< In a row.
  std::int64_t reconnects_ = 0;
  bool has_told_of_streams_ = false;
};

}  // namespace besra::video
