#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "besra/api.hpp"
#include "besra/detection.hpp"
#include "besra/error.hpp"
#include "besra/frame.hpp"
#include "besra/model_info.hpp"
#include "besra/model_source.hpp"
#include "besra/tensor.hpp"

namespace besra {

/// Names one asynchronous call. It is never 0, and a manager never uses it twice.
using TaskStamp = std::uint64_t;

/// Each task ends in exactly one event, and uses none of the caller's memory after that.
struct Event {
  enum class Kind {
    kLoaded,
    kDone,
    kUnloaded,
    kTimedOut,
    kFailed,      ///< Also a cancelled task, with the code kCancelled.
    kDeviceLost,  ///< Of no task: the model's device was lost, and the model is unloaded.
  };

  Kind kind = Kind::kDone;
  TaskStamp stamp = 0;
  std::string model{};
  std::optional<Error> error{};  ///< Set for the last three kinds.
  Detections detections{};
  std::vector<Tensor> outputs{};
};

/// Called on the manager's own thread, one event at a time, and perhaps before the call that made
/// the task has returned. It may call the manager, but not destroy it.
using Listener = std::function<void(const Event&)>;

struct ManagerOptions {
  Listener listener{};
  /// The most tasks that may wait to run, or for their event. Past it, calls throw kQueueFull.
  int queue_limit = 1024;
};

/// How a manager runs one model. Waiting images run together, up to Options::batch.max at a time.
struct ServingOptions {
  int instances = 1;  ///< How many runs may go on at once. They share the weights.
  /// How long an image may wait for its batch to fill.
  std::chrono::microseconds batch_delay{0};
};

struct TaskOptions {
  /// 0 for none. A task that has started is not interrupted, and times out when it stops.
  std::chrono::milliseconds timeout{0};
  Listener on_end{};  ///< Gets the task's event before the manager's listener does.
};

/// Many models by name. Any thread may call it. Tasks for a model that is loading wait for it.
class BESRA_API Manager {
 public:
  explicit Manager(ManagerOptions options = {});
  Manager(Manager&&) noexcept;
  Manager& operator=(Manager&&) noexcept;
  /// Cancels the tasks that have not started, waits for the others, and delivers every event.
  ~Manager();

  // These wait, throw their errors, and make no event.
  void load(const std::string& name, const ModelSource& model, const Options& options = {},
            const ServingOptions& serving = {});
  Detections detect(const std::string& name, const Frame& frame, const DetectOptions& options = {},
                    std::chrono::milliseconds timeout = {});
  Detections detect(const std::string& name, const ImageView& image,
                    const DetectOptions& options = {}, std::chrono::milliseconds timeout = {}) {
    return detect(name, Frame{image}, options, timeout);
  }
  Detections detect(const std::string& name, const Image& image, const DetectOptions& options = {},
                    std::chrono::milliseconds timeout = {}) {
    return detect(name, Frame{image}, options, timeout);
  }
  std::vector<Tensor> run(const std::string& name, std::vector<Input> inputs,
                          std::chrono::milliseconds timeout = {});
  /// The name is free at once. The model goes when the tasks that it has accepted are done.
  void unload(const std::string& name);

  // These return at once. One that throws, as for a wrong name or a full queue, has made no task.
  TaskStamp load_async(const std::string& name, const ModelSource& model,
                       const Options& options = {}, const ServingOptions& serving = {},
                       TaskOptions task = {});
  /// The pixels must last until the task's event.
  TaskStamp detect_async(const std::string& name, const Frame& frame,
                         const DetectOptions& options = {}, TaskOptions task = {});
  TaskStamp detect_async(const std::string& name, const ImageView& image,
                         const DetectOptions& options = {}, TaskOptions task = {}) {
    return detect_async(name, Frame{image}, options, std::move(task));
  }
  /// The task keeps this image.
  TaskStamp detect_async(const std::string& name, Image&& image, const DetectOptions& options = {},
                         TaskOptions task = {});
  /// Results go into those tensors of `outputs` that have the right type and shape.
  TaskStamp run_async(const std::string& name, std::vector<Input> inputs,
                      std::vector<Tensor> outputs = {}, TaskOptions task = {});
  TaskStamp unload_async(const std::string& name, Listener on_end = {});

  /// Ends a detection or a run that has not started, and says whether it did.
  bool cancel(TaskStamp stamp);

  /// The names of the models that are ready.
  std::vector<std::string> models() const;
  ModelInfo info(const std::string& name) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace besra
