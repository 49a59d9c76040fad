#pragma once

#include "manager/served_model.hpp"

namespace besra::manager {

/// What a Manager does, whatever its models are: it takes tasks, bounds them and times them out.
class Scheduler {
 public:
  explicit Scheduler(ManagerOptions options);
  ~Scheduler() { stop(); }
  /// Cancels what has not started, and returns when every event is delivered. Calls then fail.
  void stop();

  TaskStamp submit(const std::string& model, Work work, TaskOptions options);
  /// Waits for the task's event, and throws its error.
  Event call(const std::string& model, Work work, std::chrono::milliseconds timeout = {});
  bool cancel(TaskStamp stamp);

  std::vector<std::string> models() const;
  ModelInfo info(const std::string& model) const;

 private:
  TaskStamp accept(const std::string& model, Task task, std::chrono::milliseconds timeout);
  void check_room() const;
  ServedModel* find(const std::string& model) const;
  ServedModel& named(const std::string& model) const;
  void watch_deadlines();

  std::size_t queue_limit_;
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<ServedModel>> models_;
  TaskStamp last_stamp_ = 0;
  bool stopping_ = false;
  Clock::time_point next_deadline_ = Clock::time_point::max();
  std::condition_variable deadline_changed_;
  Mailbox mailbox_;
  std::jthread watcher_;
};

}  // namespace besra::manager
