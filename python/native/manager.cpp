#include <mutex>
#include <shared_mutex>

#include "core/error.hpp"
#include "native.hpp"

namespace besra::python {
namespace {

using std::chrono::milliseconds;

/// Keeps a thread known to Python until it ends. Making and dropping that state costs system calls.
struct PythonThread {
  nb::gil_scoped_acquire known;
  nb::gil_scoped_release idle;
};

/// A manager that one thread may close while others call it. Tasks hold no Python object of their
/// own: each has a ticket, which `deliver` gets with the task's event.
class HeldManager {
 public:
  HeldManager(nb::callable deliver, const NamedOptions& options) : deliver_(std::move(deliver)) {
    const auto on_event = [this](const Event& event) {
      if (event.kind == Event::Kind::kDeviceLost) report(0, event);
    };
    manager_.emplace(ManagerOptions{on_event, options.only({kManager}).queue_limit()});
  }
  HeldManager(const HeldManager&) = delete;
  HeldManager& operator=(const HeldManager&) = delete;
  ~HeldManager() { close(); }

  /// Runs `action` on the manager, without the GIL.
  template <class Action>
  auto call(Action action) {
    require(!closed_, ErrorCode::kInvalidArgument, "the manager is closed");
    // This cannot wait: close() sets the flag before it lets go of the GIL.
    std::shared_lock taken(calls_);
    const nb::gil_scoped_release release;
    const std::shared_lock lock = std::move(taken);
    return action(*manager_);
  }

  void close() {
    closed_ = true;
    const nb::gil_scoped_release release;
    const std::unique_lock lock(calls_);
    manager_.reset();
  }

  TaskOptions task(std::int64_t ticket, std::int64_t timeout_ms) {
    return {milliseconds(timeout_ms),
            [this, ticket](const Event& event) { report(ticket, event); }};
  }

 private:
  void report(std::int64_t ticket, const Event& event) const {
    if (!nb::is_alive()) return;
    thread_local const PythonThread thread;
    const nb::gil_scoped_acquire gil;
    if (!gil) return;
    try {
      deliver_(ticket, to_text(event.model), event.error ? to_exception(*event.error) : nb::none(),
               Detections(event.detections), to_arrays(event.outputs));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("besra's manager");
    }
  }

  nb::callable deliver_;
  bool closed_ = false;  ///< Guarded by the GIL.
  std::shared_mutex calls_;
  std::optional<Manager> manager_;
};

using Name = const std::string&;

const Options& served(const NamedOptions& options) {
  return options.only({kLoad, kPictures, kPreprocess, kSelection, kServing}).load();
}

void bind_waiting_calls(nb::class_<HeldManager>& type) {
  type.def("load", [](HeldManager& self, Name name, const ModelSource& model,
                      const NamedOptions& options) {
    self.call([&](Manager& m) { m.load(name, model, served(options), options.serving()); });
  });
  type.def("detect", [](HeldManager& self, Name name, const HeldFrame& held,
                        const NamedOptions& options, std::int64_t timeout_ms) {
    const DetectOptions& selection = options.only({kSelection}).selection();
    return self.call([&](Manager& m) {
      return m.detect(name, held.frame(), selection, milliseconds(timeout_ms));
    });
  });
  type.def(
      "run", [](HeldManager& self, Name name, const nb::list& inputs, std::int64_t timeout_ms) {
        const std::vector<Input> given = inputs_of(inputs);
        return to_arrays(
            self.call([&](Manager& m) { return m.run(name, given, milliseconds(timeout_ms)); }));
      });
  type.def("unload",
           [](HeldManager& self, Name name) { self.call([&](Manager& m) { m.unload(name); }); });
}

void bind_tasks(nb::class_<HeldManager>& type) {
  type.def("load_async",
           [](HeldManager& self, std::int64_t ticket, Name name, const ModelSource& model,
              const NamedOptions& options, std::int64_t timeout_ms) {
             return self.call([&](Manager& m) {
               return m.load_async(name, model, served(options), options.serving(),
                                   self.task(ticket, timeout_ms));
             });
           });
  type.def("detect_async",
           [](HeldManager& self, std::int64_t ticket, Name name, const HeldFrame& held,
              const NamedOptions& options, std::int64_t timeout_ms) {
             return self.call([&](Manager& m) {
               return m.detect_async(name, held.frame(), options.only({kSelection}).selection(),
                                     self.task(ticket, timeout_ms));
             });
           });
  type.def("run_async",
           [](HeldManager& self, std::int64_t ticket, Name name, const nb::list& inputs,
              const nb::list& outputs, std::int64_t timeout_ms) {
             const std::vector<Input> given = inputs_of(inputs);
             const std::vector<Tensor> bound = outputs_of(outputs);
             return self.call([&](Manager& m) {
               return m.run_async(name, given, bound, self.task(ticket, timeout_ms));
             });
           });
  type.def("unload_async", [](HeldManager& self, std::int64_t ticket, Name name) {
    return self.call([&](Manager& m) { return m.unload_async(name, self.task(ticket, 0).on_end); });
  });
  type.def("cancel", [](HeldManager& self, TaskStamp stamp) {
    return self.call([&](Manager& m) { return m.cancel(stamp); });
  });
}

}  // namespace

void bind_manager(nb::module_& module) {
  nb::class_<HeldManager> type(module, "Manager");
  type.def(nb::init<nb::callable, const NamedOptions&>());
  type.def("close", &HeldManager::close);
  type.def("models",
           [](HeldManager& self) { return self.call([](Manager& m) { return m.models(); }); });
  type.def("info", [](HeldManager& self, Name name) {
    return to_dict(self.call([&](Manager& m) { return m.info(name); }));
  });
  bind_waiting_calls(type);
  bind_tasks(type);
}

}  // namespace besra::python
