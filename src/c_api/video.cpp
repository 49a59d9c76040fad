// Video, and tracking.
#include "c_api/handles.hpp"
#include "core/limits.hpp"

using namespace besra;
using namespace besra::c_api;

struct besra_video_reader {
  VideoReader value;
};

struct besra_video_writer {
  VideoWriter value;
};

struct besra_tracker {
  Tracker value;
};

namespace {

class HeldVideoFrame : public besra_video_frame {
 public:
  explicit HeldVideoFrame(VideoFrame from)
      : besra_video_frame{sizeof(besra_video_frame), &view_, from.source, from.index, from.time},
        owner_(std::move(from.owner)),
        view_{.struct_size = sizeof view_,
              .format = static_cast<int32_t>(from.image.format),
              .width = from.image.width,
              .height = from.image.height,
              .color_space = static_cast<int32_t>(from.image.color_space),
              .on_device = from.image.on_device} {
    for (std::size_t i = 0; i < from.image.planes.size(); ++i) {
      view_.planes[i] = from.image.planes[i].data;
      view_.pitches[i] = from.image.planes[i].pitch;
    }
  }

 private:
  std::shared_ptr<const void> owner_;
  besra_frame view_;
};

}  // namespace

besra_status besra_video_reader_create(const char* const* sources, size_t count,
                                       const besra_options* options, besra_video_reader** reader) {
  return create(reader, [&] {
    std::vector<std::string> locations;
    for (const char* source : array_of(sources, count, "sources"))
      locations.emplace_back(BESRA_GIVEN(source));
    return new besra_video_reader{
        VideoReader(locations, options_of(options, {kVideo, kPictures}).video())};
  });
}

besra_status besra_video_count_streams(const char* source, const besra_options* options,
                                       int32_t* count) {
  return guarded([&] {
    *BESRA_GIVEN(count) =
        count_video_streams(BESRA_GIVEN(source), options_of(options, {kVideo}).video());
  });
}

besra_status besra_video_reader_read(besra_video_reader* reader, int32_t wait_ms,
                                     besra_video_frame** frames, size_t capacity, size_t* count) {
  return guarded([&] {
    *BESRA_GIVEN(count) = 0;
    BESRA_GIVEN(frames);
    const auto most = static_cast<int>(std::min<size_t>(capacity, limits::kBatch));
    const auto wait =
        wait_ms < 0 ? std::nullopt : std::optional(std::chrono::milliseconds(wait_ms));
    std::vector<std::unique_ptr<HeldVideoFrame>> held;
    for (VideoFrame& frame : BESRA_GIVEN(reader)->value.read(most, wait))
      held.push_back(std::make_unique<HeldVideoFrame>(std::move(frame)));
    for (auto& frame : held) frames[(*count)++] = frame.release();
  });
}

besra_status besra_video_reader_get_status(const besra_video_reader* reader, int32_t source,
                                           besra_video_status* status) {
  return guarded([&] {
    const VideoStatus from = BESRA_GIVEN(reader)->value.status(source);
    const size_t size = read_struct(status, "status").struct_size;
    *status = {size,        from.live,    from.ended,     from.frame_rate,
               from.length, from.dropped, from.reconnects};
  });
}

int32_t besra_video_reader_ended(const besra_video_reader* reader) {
  return reader == nullptr || reader->value.ended();
}

besra_status besra_video_reader_stop(besra_video_reader* reader) {
  return guarded([&] { BESRA_GIVEN(reader)->value.stop(); });
}

void besra_video_reader_destroy(besra_video_reader* reader) { delete reader; }

void besra_video_frame_destroy(besra_video_frame* frame) {
  delete static_cast<HeldVideoFrame*>(frame);
}

besra_status besra_video_writer_create(const char* path, besra_video_writer** writer) {
  return create(writer, [&] { return new besra_video_writer{VideoWriter(BESRA_GIVEN(path))}; });
}

besra_status besra_video_writer_write(besra_video_writer* writer, const besra_image* picture,
                                      double time) {
  return guarded([&] { BESRA_GIVEN(writer)->value.write(BESRA_GIVEN(picture)->value, time); });
}

besra_status besra_video_writer_finish(besra_video_writer* writer) {
  return guarded([&] { BESRA_GIVEN(writer)->value.finish(); });
}

void besra_video_writer_destroy(besra_video_writer* writer) { delete writer; }

besra_status besra_tracker_create(const besra_options* options, besra_tracker** tracker) {
  return create(tracker, [&] {
    return new besra_tracker{Tracker(options_of(options, {kTracker}).tracker())};
  });
}

besra_status besra_tracker_update(besra_tracker* tracker, const besra_detections* detections,
                                  double time, besra_detections** tracked) {
  return create(tracked, [&] {
    Detections found = detections_of(detections);
    BESRA_GIVEN(tracker)->value.update(found, time);
    return new HeldDetections(std::move(found));
  });
}

void besra_tracker_destroy(besra_tracker* tracker) { delete tracker; }
