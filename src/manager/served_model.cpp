#include "manager/served_model.hpp"

#include <algorithm>

namespace besra::manager {
namespace {

/// Releases a lock for as long as it lives.
class Unlocked {
 public:
  explicit Unlocked(ServedModel::Lock& lock) : lock_(lock) { lock_.unlock(); }
  ~Unlocked() { lock_.lock(); }

 private:
  ServedModel::Lock& lock_;
};

}  // namespace

ServedModel::ServedModel(std::mutex& mutex, Mailbox& mailbox, Task load)
    : mutex_(mutex),
      mailbox_(mailbox),
      name_(load.event.model),
      serving_(std::get<Load>(load.work).serving),
      thread_(&ServedModel::live, this, std::move(load)) {}

void ServedModel::submit(Task task, Lock& lock) {
  // Waking another thread would cost more than all else that the manager does.
  if (task.waiter && queue_.empty() && !idle_.empty() && serving_.batch_delay.count() == 0)
    return run({&task, 1}, lock);
  queue_.push_back(std::move(task));
  changed_.notify_one();
}

void ServedModel::close(std::optional<Task> unload) {
  if (unload) unload_ = std::move(unload);
  closing_ = true;
  changed_.notify_all();
}

std::size_t ServedModel::fail_waiting(
    const std::function<std::optional<Error>(const Task&)>& fault) {
  const std::size_t before = queue_.size();
  for (auto task = queue_.begin(); task != queue_.end();) {
    if (const std::optional<Error> error = fault(*task)) {
      task->fail(*error);
      mailbox_.post(std::move(*task));
      task = queue_.erase(task);
    } else {
      ++task;
    }
  }
  if (closing_) changed_.notify_all();
  return before - queue_.size();
}

Clock::time_point ServedModel::next_deadline() const {
  return queue_.empty() ? Clock::time_point::max()
                        : std::ranges::min_element(queue_, {}, &Task::deadline)->deadline;
}

void ServedModel::live(Task load) {
  Lock lock(mutex_);
  std::vector<std::jthread> helpers;
  try {
    start(load, lock, helpers);
    load.event.kind = Event::Kind::kLoaded;
  } catch (const std::exception&) {
    load.fail(Clock::now() > load.deadline ? timeout_of(load) : current_error(name_));
  }
  if (const std::optional<Error> error = load.event.error) {
    mailbox_.post(std::move(load));
    give_up(*error);
  } else {
    mailbox_.post(std::move(load));
  }
  serve(lock);

  {
    auto instances = std::move(idle_);
    const Unlocked unlocked(lock);
    helpers.clear();
    instances.clear();
  }
  if (unload_) {
    unload_->event.kind = Event::Kind::kUnloaded;
    mailbox_.post(*std::exchange(unload_, {}));
  }
  ended_ = true;
}

void ServedModel::start(Task& load, Lock& lock, std::vector<std::jthread>& helpers) {
  auto instances = [&] {
    const Unlocked unlocked(lock);
    std::vector<std::unique_ptr<Instance>> made;
    made.push_back(std::exchange(std::get<Load>(load.work).make, {})());
    while (std::ssize(made) < serving_.instances) made.push_back(made[0]->clone());
    if (Clock::now() > load.deadline) throw timeout_of(load);
    return made;
  }();
  for (int i = 1; i < serving_.instances; ++i) {
    helpers.emplace_back([this] {
      Lock own(mutex_);
      serve(own);
    });
  }
  info_ = instances[0]->info();
  idle_ = std::move(instances);
}

void ServedModel::serve(Lock& lock) {
  while (!closing_ || !queue_.empty() || running_ > 0) {
    if (queue_.empty() || idle_.empty()) {
      changed_.wait(lock);
      continue;
    }
    const Clock::time_point due = queue_.front().submitted + serving_.batch_delay;
    const bool can_fill = std::holds_alternative<Detect>(queue_.front().work) && !closing_ &&
                          std::ssize(queue_) < max_batch();
    if (can_fill && Clock::now() < due) {
      changed_.wait_until(lock, due);
      continue;
    }
    std::vector<Task> batch = take_batch();
    if (!queue_.empty()) changed_.notify_one();
    run(batch, lock);
  }
}

std::vector<Task> ServedModel::take_batch() {
  std::vector<Task> batch;
  for (auto task = queue_.begin(); task != queue_.end() && std::ssize(batch) < max_batch();) {
    if (batch.empty() || batch_together(batch[0], *task)) {
      batch.push_back(std::move(*task));
      task = queue_.erase(task);
    } else {
      ++task;
    }
  }
  return batch;
}

void ServedModel::run(std::span<Task> tasks, Lock& lock) {
  std::unique_ptr<Instance> instance = std::move(idle_.back());
  idle_.pop_back();
  ++running_;
  {
    const Unlocked unlocked(lock);
    execute(*instance, tasks);
  }
  --running_;
  idle_.push_back(std::move(instance));

  std::optional<Error> lost;
  for (Task& task : tasks) {
    if (task.event.error && task.event.error->code() == ErrorCode::kDeviceLost)
      lost = task.event.error;
    if (!task.event.error && Clock::now() > task.deadline) task.fail(timeout_of(task));
    mailbox_.post(std::move(task));
  }
  if (lost && !failed_) {
    give_up(*lost);
    mailbox_.post({.event = {Event::Kind::kDeviceLost, 0, name_, lost}});
  }
  if (closing_ || !queue_.empty()) changed_.notify_all();
}

void ServedModel::give_up(const Error& error) {
  failed_ = closing_ = true;
  fail_waiting([&](const Task&) { return error; });
}

}  // namespace besra::manager
