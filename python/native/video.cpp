// Video, and tracking.
#include "native.hpp"

namespace besra::python {
namespace {

std::vector<std::string> strings_of(const std::vector<nb::bytes>& list) {
  std::vector<std::string> strings;
  strings.reserve(list.size());
  for (const nb::bytes& bytes : list) strings.emplace_back(bytes.c_str(), bytes.size());
  return strings;
}

/// Its end joins threads that may be logging, which takes the GIL.
class HeldReader {
 public:
  HeldReader(const std::vector<nb::bytes>& sources, const std::vector<nb::bytes>& names,
             const std::vector<std::optional<int>>& streams, const NamedOptions& options) {
    const std::vector<std::string> locations = strings_of(sources);
    VideoOptions video = options.only({kVideo, kPictures}).video();
    video.names = strings_of(names);
    video.streams = streams;
    without_gil([&] { reader_.emplace(locations, video); });
  }
  HeldReader(const HeldReader&) = delete;
  HeldReader& operator=(const HeldReader&) = delete;
  ~HeldReader() {
    without_gil([this] { reader_.reset(); });
  }
  VideoReader& get() { return *reader_; }

 private:
  std::optional<VideoReader> reader_;
};

nb::list read_frames(HeldReader& self, int most, int milliseconds) {
  nb::list list;
  for (const VideoFrame& frame : without_gil(
           [&] { return self.get().read(most, std::chrono::milliseconds(milliseconds)); })) {
    list.append(nb::make_tuple(nb::cast(new HeldFrame(frame), nb::rv_policy::take_ownership),
                               frame.source, frame.index, frame.time));
  }
  return list;
}

}  // namespace

void bind_video(nb::module_& module) {
  nb::class_<HeldReader>(module, "VideoReader")
      .def(nb::init<const std::vector<nb::bytes>&, const std::vector<nb::bytes>&,
                    const std::vector<std::optional<int>>&, const NamedOptions&>())
      .def("read", read_frames)
      .def("ended", [](HeldReader& self) { return self.get().ended(); })
      .def("stop", [](HeldReader& self) { self.get().stop(); })
      .def("status", [](HeldReader& self, int source) {
        const VideoStatus s = self.get().status(source);
        return nb::make_tuple(to_text(s.name), s.live, s.ended, s.frame_rate, s.length, s.dropped,
                              s.reconnects, s.stream);
      });
  module.def("count_video_streams", [](const nb::bytes& source, const NamedOptions& options) {
    const std::string location(source.c_str(), source.size());
    return without_gil(
        [&] { return count_video_streams(location, options.only({kVideo}).video()); });
  });

  nb::class_<VideoWriter>(module, "VideoWriter")
      .def(nb::init<const std::filesystem::path&>())
      .def("write",
           [](VideoWriter& self, const HeldFrame& held, double time) {
             without_gil([&] { self.write(Image(held.frame().image), time); });
           })
      .def("finish", [](VideoWriter& self) { without_gil([&] { self.finish(); }); });

  nb::class_<Tracker>(module, "Tracker")
      .def("__init__",
           [](Tracker* self, const NamedOptions& options) {
             new (self) Tracker(options.only({kTracker}).tracker());
           })
      .def("update", [](Tracker& self, Detections found, double time) {
        self.update(found, time);
        return found;
      });
}

}  // namespace besra::python
