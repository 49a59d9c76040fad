// Detector and Session.
#include <bit>

#include "core/error.hpp"
#include "eval/evaluate.hpp"
#include "native.hpp"

namespace besra::python {
namespace {

/// Destroys its runner without the GIL, since that may wait for a thread that is logging.
template <class Runner>
class Held {
 public:
  explicit Held(Runner runner) : runner_(std::move(runner)) {}
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() {
    without_gil([this] { runner_.reset(); });
  }
  Runner& get() { return *runner_; }

 private:
  std::optional<Runner> runner_;
};

nb::tuple to_tuple(const Timing& t) { return nb::make_tuple(t.mean, t.median, t.p90, t.p99); }

template <class Runner>
nb::class_<Held<Runner>> bind_runner(nb::module_& module, const char* name) {
  using Self = Held<Runner>;
  return nb::class_<Self>(module, name)
      .def("__init__",
           [](Self* self, const ModelSource& model, const NamedOptions& options) {
             // A session reads no picture files.
             const Options& load = (std::is_same_v<Runner, Detector>
                                        ? options.only({kLoad, kPreprocess, kPictures, kSelection})
                                        : options.only({kLoad, kPreprocess}))
                                       .load();
             new (self) Self(without_gil([&] { return Runner(model, load); }));
           })
      .def("clone",
           [](Self& self) { return new Self(without_gil([&] { return self.get().clone(); })); })
      .def("statistics",
           [](Self& self) {
             const Statistics s = without_gil([&] { return self.get().statistics(); });
             return nb::make_tuple(s.calls, to_tuple(s.preprocess), to_tuple(s.network),
                                   to_tuple(s.postprocess), to_tuple(s.total));
           })
      .def("reset_statistics",
           [](Self& self) { without_gil([&] { self.get().reset_statistics(); }); })
      .def("release_buffers",
           [](Self& self) { without_gil([&] { self.get().release_buffers(); }); });
}

void enqueue(Held<Detector>& detector, const nb::list& frames, const nb::dict& arrays,
             std::uintptr_t stream, const NamedOptions& options) {
  std::vector<ImageView> images;
  for (const Frame& frame : frames_of(frames)) {
    const auto& [size, resize, interpolation, pad_value, color, mean, std] = frame.preprocess;
    require(!(frame.crop || size || resize || interpolation || pad_value || color || mean || std),
            ErrorCode::kUnsupported,
            "an enqueued frame cannot have its own crop or pre-processing");
    images.push_back(frame.image);
  }
  const DeviceDetections results = device_detections_of(arrays, std::ssize(images));
  without_gil([&] {
    detector.get().enqueue(images, results, std::bit_cast<void*>(stream),
                           options.only({kSelection}).selection());
  });
}

std::string evaluate_as_json(Held<Detector>& detector, const fs::path& annotations,
                             const fs::path& images, const NamedOptions& options, int batch,
                             const fs::path& results) {
  std::exception_ptr interrupt;
  const auto look_for_interrupt = [&](std::size_t) {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() == 0) return;
    interrupt = std::make_exception_ptr(nb::python_error());
    throw Error(ErrorCode::kCancelled, "interrupted");
  };
  EvalJob job{annotations, images,  options.only({kSelection, kOutputs}).selection(),
              batch,       results, look_for_interrupt};
  job.overwrite = options.load().overwrite;
  try {
    return without_gil([&] { return as_json(evaluate(detector.get(), job)); });
  } catch (const Error&) {
    if (interrupt) std::rethrow_exception(interrupt);
    throw;
  }
}

}  // namespace

void bind_runners(nb::module_& module) {
  bind_runner<Detector>(module, "Detector")
      .def("detect",
           [](Held<Detector>& self, const nb::list& held, const NamedOptions& options) {
             const std::vector<Frame> frames = frames_of(held);
             return without_gil(
                 [&] { return self.get().detect(frames, options.only({kSelection}).selection()); });
           })
      .def("detect_encoded",
           [](Held<Detector>& self, const nb::list& files, const NamedOptions& options) {
             std::vector<std::span<const std::byte>> contents;
             for (const nb::handle file : files)
               contents.push_back(span_of(nb::cast<nb::bytes>(file)));
             return without_gil([&] {
               return self.get().detect_encoded(contents, options.only({kSelection}).selection());
             });
           })
      .def("info",
           [](Held<Detector>& self) {
             return to_dict(without_gil([&] {
               return ModelInfo{.detector = self.get().info(), .labels = self.get().labels()};
             }));
           })
      .def("enqueue", enqueue)
      .def("evaluate", evaluate_as_json);

  bind_runner<Session>(module, "Session")
      .def("run",
           [](Held<Session>& self, const nb::list& inputs, const nb::list& outputs) {
             const std::vector<Input> given = inputs_of(inputs);
             std::vector<Tensor> results = outputs_of(outputs);
             without_gil([&] { self.get().run(given, results); });
             return to_arrays(results);
           })
      .def("info", [](Held<Session>& self) {
        return to_dict({.inputs = self.get().inputs(), .outputs = self.get().outputs()});
      });
}

}  // namespace besra::python
