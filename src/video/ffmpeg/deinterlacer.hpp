#pragma once

#include <deque>

#include "video/ffmpeg/libav.hpp"

namespace besra::video {

/// Makes a whole frame of each interlaced frame's first field, with FFmpeg's yadif. That looks at
/// the next frame too, so frames come out one late.
class Deinterlacer {
 public:
  /// Whether `frame` must go through it: because it is interlaced, or to keep its turn.
  bool takes(const AVFrame& frame) const;
  /// Leaves `frame` empty.
  void push(AVFrame& frame, double time);
  /// Makes the frame that is held back ready.
  void flush();
  /// Moves the next frame that is ready into `frame`, and gives its time.
  std::optional<double> pull(AVFrame& frame);

 private:
  void start(const AVFrame& frame);
  void collect();

  Owned<AVFilterGraph> graph_;
  AVFilterContext* entry_ = nullptr;
  AVFilterContext* exit_ = nullptr;
  std::string form_;  ///< Of the frames that the graph was made for.
  std::int64_t count_ = 0;
  std::deque<double> times_;
  std::deque<Owned<AVFrame>> ready_;
};

}  // namespace besra::video
