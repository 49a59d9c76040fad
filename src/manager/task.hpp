#pragma once

#include <future>
#include <span>
#include <variant>

#include "besra/manager.hpp"

namespace besra::manager {

using Clock = std::chrono::steady_clock;

/// One copy of a loaded model, which one thread at a time uses.
class Instance {
 public:
  virtual ~Instance() = default;
  virtual const ModelInfo& info() const = 0;
  virtual std::unique_ptr<Instance> clone() const = 0;
  virtual std::vector<Detections> detect(std::span<const Frame> frames,
                                         const DetectOptions& options) = 0;
  virtual void run(std::span<const Input> inputs, std::vector<Tensor>& outputs) = 0;
};

struct Load {
  std::function<std::unique_ptr<Instance>()> make;
  ServingOptions serving;
};
struct Detect {
  Frame frame;
  DetectOptions options;
};
struct Run {
  std::vector<Input> inputs;
  std::vector<Tensor> outputs;
};
struct Unload {};
using Work = std::variant<Load, Detect, Run, Unload>;

struct Task {
  Work work;
  Event event;  ///< Filled in as the task goes along.
  Clock::time_point submitted;
  Clock::time_point deadline = Clock::time_point::max();
  Listener on_end;
  /// Set where a caller waits. It gets the event in place of the listeners, whose thread may be the
  /// one that waits.
  std::optional<std::promise<Event>> waiter;

  void fail(const Error& error) {
    const auto kind =
        error.code() == ErrorCode::kTimedOut ? Event::Kind::kTimedOut : Event::Kind::kFailed;
    event = {kind, event.stamp, std::move(event.model), error};
  }
};

/// Runs one Run, or Detects that have the same options, and fills in their events.
void execute(Instance& instance, std::span<Task> tasks);
/// Whether execute() takes the two together.
bool batch_together(const Task& a, const Task& b);

/// Call inside a catch block.
Error current_error(const std::string& model);
Error timeout_of(const Task& task);

}  // namespace besra::manager
