#include "besra/manager.hpp"

#include "manager/scheduler.hpp"
#include "runtime/image_runner.hpp"
#include "runtime/network_runner.hpp"

namespace besra {
namespace {

using namespace manager;

/// A model that takes tensors, and images too if its head can be told.
class Runners final : public Instance {
 public:
  explicit Runners(OpenedModel opened) : network_(opened) {
    const Model& model = opened.model;
    info_ = {model.network.inputs, model.network.outputs, model.allowed};
    head_problem_ = resolve_opened(opened);
    if (!head_problem_.empty()) return;
    images_.emplace(std::move(opened));
    info_.detector = images_->info();
    info_.labels = images_->model().labels;
  }

  const ModelInfo& info() const override { return info_; }
  std::unique_ptr<Instance> clone() const override { return std::make_unique<Runners>(*this); }

  std::vector<Detections> detect(std::span<const Frame> frames,
                                 const DetectOptions& options) override {
    require(images_.has_value(), ErrorCode::kUnsupported, "{}", head_problem_);
    return images_->detect(frames, options);
  }

  void run(std::span<const Input> inputs, std::vector<Tensor>& outputs) override {
    network_.run(inputs, outputs);
  }

 private:
  NetworkRunner network_;
  std::optional<ImageRunner> images_;
  ModelInfo info_;
  std::string head_problem_;
};

Load loading(const ModelSource& model, const Options& options, const ServingOptions& serving) {
  return {[model, options] { return std::make_unique<Runners>(open_model(model, options)); },
          serving};
}

}  // namespace

class Manager::Impl : public Scheduler {
 public:
  using Scheduler::Scheduler;
};

Manager::Manager(ManagerOptions options) : impl_(std::make_unique<Impl>(std::move(options))) {}
Manager::Manager(Manager&&) noexcept = default;

Manager& Manager::operator=(Manager&& other) noexcept {
  if (impl_ && this != &other) impl_->stop();
  impl_ = std::move(other.impl_);
  return *this;
}

// The last listeners may still call this manager, so they must be done while it is whole.
Manager::~Manager() {
  if (impl_) impl_->stop();
}

void Manager::load(const std::string& name, const ModelSource& model, const Options& options,
                   const ServingOptions& serving) {
  impl_->call(name, loading(model, options, serving));
}

Detections Manager::detect(const std::string& name, const Frame& frame,
                           const DetectOptions& options, std::chrono::milliseconds timeout) {
  return impl_->call(name, Detect{frame, options}, timeout).detections;
}

std::vector<Tensor> Manager::run(const std::string& name, std::vector<Input> inputs,
                                 std::chrono::milliseconds timeout) {
  return impl_->call(name, Run{std::move(inputs)}, timeout).outputs;
}

void Manager::unload(const std::string& name) { impl_->call(name, Unload{}); }

TaskStamp Manager::load_async(const std::string& name, const ModelSource& model,
                              const Options& options, const ServingOptions& serving,
                              TaskOptions task) {
  return impl_->submit(name, loading(model, options, serving), std::move(task));
}

TaskStamp Manager::detect_async(const std::string& name, const Frame& frame,
                                const DetectOptions& options, TaskOptions task) {
  return impl_->submit(name, Detect{frame, options}, std::move(task));
}

TaskStamp Manager::detect_async(const std::string& name, Image&& image,
                                const DetectOptions& options, TaskOptions task) {
  const auto held = std::make_shared<Image>(std::move(image));
  task.on_end = [held, on_end = std::move(task.on_end)](auto&& event) {
    if (on_end) on_end(event);
  };
  return detect_async(name, Frame{*held}, options, std::move(task));
}

TaskStamp Manager::run_async(const std::string& name, std::vector<Input> inputs,
                             std::vector<Tensor> outputs, TaskOptions task) {
  return impl_->submit(name, Run{std::move(inputs), std::move(outputs)}, std::move(task));
}

TaskStamp Manager::unload_async(const std::string& name, Listener on_end) {
  return impl_->submit(name, Unload{}, {.on_end = std::move(on_end)});
}

bool Manager::cancel(TaskStamp stamp) { return impl_->cancel(stamp); }
std::vector<std::string> Manager::models() const { return impl_->models(); }
ModelInfo Manager::info(const std::string& name) const { return impl_->info(name); }

}  // namespace besra
