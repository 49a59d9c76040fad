#include "manager/scheduler.hpp"

#include "core/error.hpp"
#include "core/limits.hpp"

namespace besra::manager {
namespace {

constexpr ErrorCode kWrong = ErrorCode::kInvalidArgument;
/// Keeps sums of times far from overflow.
constexpr std::chrono::hours kLongestWait{24 * 365};

Error cancellation(const Task& task) {
  return {ErrorCode::kCancelled,
          fmt::format("model '{}': the task was cancelled", task.event.model)};
}

}  // namespace

Scheduler::Scheduler(ManagerOptions options)
    : queue_limit_(options.queue_limit), mailbox_(std::move(options.listener)) {
  require(options.queue_limit > 0, kWrong, "the queue limit must be at least 1, not {}",
          options.queue_limit);
  watcher_ = std::jthread([this] { watch_deadlines(); });
}

void Scheduler::stop() {
  ServedModel::Lock lock(mutex_);
  stopping_ = true;
  deadline_changed_.notify_one();
  auto models = std::exchange(models_, {});
  for (const auto& model : models) {
    model->fail_waiting(cancellation);
    model->close({});
  }
  lock.unlock();
  models.clear();  // Joins their threads.
  mailbox_.close();
}

TaskStamp Scheduler::submit(const std::string& model, Work work, TaskOptions options) {
  return accept(model, {.work = std::move(work), .on_end = std::move(options.on_end)},
                options.timeout);
}

Event Scheduler::call(const std::string& model, Work work, std::chrono::milliseconds timeout) {
  Task task{.work = std::move(work)};
  std::future<Event> ending = task.waiter.emplace().get_future();
  accept(model, std::move(task), timeout);
  Event event = ending.get();
  if (event.error) throw Error(*event.error);
  return event;
}

TaskStamp Scheduler::accept(const std::string& model, Task task,
                            std::chrono::milliseconds timeout) {
  require(timeout.count() >= 0, kWrong, "a timeout cannot be negative");
  task.submitted = Clock::now();
  if (timeout.count() > 0 && timeout < kLongestWait) task.deadline = task.submitted + timeout;

  ServedModel::Lock lock(mutex_);
  require(!stopping_, ErrorCode::kCancelled, "the manager is being destroyed");
  std::erase_if(models_, [](const auto& served) { return served->has_ended(); });
  const TaskStamp stamp = ++last_stamp_;
  task.event = {.stamp = stamp, .model = model};

  if (std::holds_alternative<Unload>(task.work)) {
    named(model).close(std::move(task));
  } else if (const auto* load = std::get_if<Load>(&task.work)) {
    const auto [instances, delay] = load->serving;
    require(!model.empty(), kWrong, "a model needs a name");
    require(find(model) == nullptr, kWrong, "there is a model '{}' already", model);
    require(instances >= 1 && instances <= limits::kThreads, kWrong,
            "a model needs 1 to {} instances, not {}", limits::kThreads, instances);
    require(delay.count() >= 0 && delay < kLongestWait, kWrong, "the batch delay is out of range");
    check_room();
    models_.reserve(models_.size() + 1);  // Or a failure would join its thread under the lock.
    models_.push_back(std::make_unique<ServedModel>(mutex_, mailbox_, std::move(task)));
  } else {
    ServedModel& served = named(model);
    check_room();
    if (task.deadline < next_deadline_) {
      next_deadline_ = task.deadline;
      deadline_changed_.notify_one();
    }
    served.submit(std::move(task), lock);
  }
  return stamp;
}

void Scheduler::check_room() const {
  std::size_t waiting = mailbox_.undelivered();
  for (const auto& model : models_) waiting += model->waiting();
  require(waiting < queue_limit_, ErrorCode::kQueueFull, "the queue is full: {} tasks are waiting",
          waiting);
}

bool Scheduler::cancel(TaskStamp stamp) {
  const auto if_named = [stamp](const Task& task) {
    return task.event.stamp == stamp && !task.waiter ? std::optional(cancellation(task))
                                                     : std::nullopt;
  };
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(models_,
                             [&](const auto& model) { return model->fail_waiting(if_named) > 0; });
}

std::vector<std::string> Scheduler::models() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  for (const auto& model : models_) {
    if (model->accepts_tasks() && model->info() != nullptr) names.push_back(model->name());
  }
  return names;
}

ModelInfo Scheduler::info(const std::string& model) const {
  const std::lock_guard lock(mutex_);
  const ModelInfo* info = named(model).info();
  require(info != nullptr, kWrong, "the model '{}' is still loading", model);
  return *info;
}

ServedModel* Scheduler::find(const std::string& model) const {
  const auto found = std::ranges::find_if(models_, [&](const auto& served) {
    return served->accepts_tasks() && served->name() == model;
  });
  return found == models_.end() ? nullptr : found->get();
}

ServedModel& Scheduler::named(const std::string& model) const {
  ServedModel* served = find(model);
  require(served != nullptr, kWrong, "there is no model '{}'", model);
  return *served;
}

void Scheduler::watch_deadlines() {
  ServedModel::Lock lock(mutex_);
  while (!stopping_) {
    const Clock::time_point now = Clock::now();
    if (now < next_deadline_) {
      deadline_changed_.wait_until(lock, std::min(next_deadline_, now + kLongestWait));
      continue;
    }
    next_deadline_ = Clock::time_point::max();
    for (const auto& model : models_) {
      model->fail_waiting([now](const Task& task) {
        return task.deadline <= now ? std::optional(timeout_of(task)) : std::nullopt;
      });
      next_deadline_ = std::min(next_deadline_, model->next_deadline());
    }
  }
}

}  // namespace besra::manager
