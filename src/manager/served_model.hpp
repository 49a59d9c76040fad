#pragma once

#include <list>

#include "manager/mailbox.hpp"

namespace besra::manager {

/// One model's life in a manager: its loading, its queue, and a thread for each of its instances.
/// Every call needs the manager's mutex held.
class ServedModel {
 public:
  using Lock = std::unique_lock<std::mutex>;

  /// Starts loading.
  ServedModel(std::mutex& mutex, Mailbox& mailbox, Task load);

  const std::string& name() const { return name_; }
  /// False once it has failed or is being unloaded.
  bool accepts_tasks() const { return !closing_; }
  /// Null while it loads.
  const ModelInfo* info() const { return info_ ? &*info_ : nullptr; }
  /// Whether its threads are done with the mutex, so that it can be destroyed while that is held.
  bool has_ended() const { return ended_; }
  std::size_t waiting() const { return queue_.size(); }

  /// A task whose caller waits runs on that thread if it need not queue, with `lock` released.
  void submit(Task task, Lock& lock);
  /// Ends once the queue is empty. `unload` gets its event then.
  void close(std::optional<Task> unload);

  /// Fails the waiting tasks for which `fault` gives an error, and returns how many there were.
  std::size_t fail_waiting(const std::function<std::optional<Error>(const Task&)>& fault);
  Clock::time_point next_deadline() const;

 private:
  void live(Task load);
  void start(Task& load, Lock& lock, std::vector<std::jthread>& helpers);
  void serve(Lock& lock);
  int max_batch() const { return info_->detector ? info_->detector->max_batch : 1; }
  std::vector<Task> take_batch();
  void run(std::span<Task> tasks, Lock& lock);
  void give_up(const Error& error);

  std::mutex& mutex_;
  Mailbox& mailbox_;
  std::string name_;
  ServingOptions serving_;
  std::optional<ModelInfo> info_;
  std::condition_variable changed_;
  std::list<Task> queue_;
  std::vector<std::unique_ptr<Instance>> idle_;
  int running_ = 0;
  std::optional<Task> unload_;
  bool closing_ = false;
  bool failed_ = false;
  bool ended_ = false;
  std::jthread thread_;
};

}  // namespace besra::manager
