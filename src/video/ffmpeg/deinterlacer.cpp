#include "video/ffmpeg/deinterlacer.hpp"

extern "C" {
#include <libavfilter/buffersink.h>
#include <libavfilter/buffersrc.h>
}

namespace besra::video {
namespace {

constexpr std::string_view kWhat = "deinterlace";

bool is_interlaced(const AVFrame& frame) {
#ifdef AV_FRAME_FLAG_INTERLACED
  return (frame.flags & AV_FRAME_FLAG_INTERLACED) != 0;
#else
  return frame.interlaced_frame != 0;
#endif
}

/// The options of a filter graph's entry.
std::string form_of(const AVFrame& frame) {
  std::string form = fmt::format("video_size={}x{}:pix_fmt={}:time_base=1/25", frame.width,
                                 frame.height, frame.format);
#if LIBAVFILTER_VERSION_MAJOR >= 10
  form += fmt::format(":colorspace={}:range={}", static_cast<int>(frame.colorspace),
                      static_cast<int>(frame.color_range));
#endif
  return form;
}

}  // namespace

bool Deinterlacer::takes(const AVFrame& frame) const {
  return graph_ != nullptr || is_interlaced(frame);
}

void Deinterlacer::start(const AVFrame& frame) {
  graph_ = own(avfilter_graph_alloc());
  graph_->nb_threads = 1;
  form_ = form_of(frame);
  const auto add = [this](const char* name, const char* options) {
    const AVFilter* filter = avfilter_get_by_name(name);
    require(filter != nullptr, ErrorCode::kUnsupported, "this FFmpeg has no filter {}", name);
    AVFilterContext* added = nullptr;
    check(avfilter_graph_create_filter(&added, filter, name, options, nullptr, graph_.get()),
          kWhat);
    return added;
  };
  entry_ = add("buffer", form_.c_str());
  AVFilterContext* yadif = add("yadif", "mode=send_frame:deint=interlaced");
  exit_ = add("buffersink", nullptr);
  check(avfilter_link(entry_, 0, yadif, 0), kWhat);
  check(avfilter_link(yadif, 0, exit_, 0), kWhat);
  check(avfilter_graph_config(graph_.get(), nullptr), kWhat);
}

void Deinterlacer::push(AVFrame& frame, double time) {
  if (form_of(frame) != form_) flush();
  if (graph_ == nullptr) start(frame);
  frame.pts = count_++;
  times_.push_back(time);
  check(av_buffersrc_add_frame(entry_, &frame), kWhat);
  collect();
}

void Deinterlacer::flush() {
  if (graph_ == nullptr) return;
  check(av_buffersrc_add_frame(entry_, nullptr), kWhat);
  collect();
  graph_.reset();
}

void Deinterlacer::collect() {
  while (true) {
    Owned<AVFrame> frame = own(av_frame_alloc());
    const int result = av_buffersink_get_frame(exit_, frame.get());
    if (result == AVERROR(EAGAIN) || result == AVERROR_EOF) return;
    check(result, kWhat);
    ready_.push_back(std::move(frame));
  }
}

std::optional<double> Deinterlacer::pull(AVFrame& frame) {
  if (ready_.empty() || times_.empty()) return std::nullopt;
  av_frame_unref(&frame);
  av_frame_move_ref(&frame, ready_.front().get());
  const double time = times_.front();
  ready_.pop_front();
  times_.pop_front();
  return time;
}

}  // namespace besra::video
