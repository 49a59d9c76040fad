#include "manager/mailbox.hpp"

#include "core/log.hpp"

namespace besra::manager {
namespace {

void notify(const Listener& listener, const Event& event) {
  try {
    if (listener) listener(event);
  } catch (const std::exception& error) {
    warn("a manager's listener threw: {}", error.what());
  }
}

}  // namespace

Mailbox::Mailbox(Listener listener)
    : listener_(std::move(listener)), thread_([this] { deliver(); }) {}

void Mailbox::close() {
  std::unique_lock lock(mutex_);
  closing_ = true;
  changed_.notify_one();
  lock.unlock();
  if (thread_.joinable()) thread_.join();
}

void Mailbox::post(Task task) {
  if (task.waiter) return task.waiter->set_value(std::move(task.event));
  const std::lock_guard lock(mutex_);
  ended_.push_back(std::move(task));
  changed_.notify_one();
}

std::size_t Mailbox::undelivered() const {
  const std::lock_guard lock(mutex_);
  return ended_.size();
}

void Mailbox::deliver() {
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closing_ || !ended_.empty(); });
    if (ended_.empty()) return;
    const Task task = std::move(ended_.front());
    ended_.pop_front();
    lock.unlock();
    notify(task.on_end, task.event);
    notify(listener_, task.event);
  }
}

}  // namespace besra::manager
