#include "manager/task.hpp"

#include "core/error.hpp"

namespace besra::manager {
namespace {

void execute_or_throw(Instance& instance, std::span<Task> tasks) {
  if (auto* run = std::get_if<Run>(&tasks[0].work)) {
    instance.run(run->inputs, run->outputs);
    tasks[0].event.outputs = std::move(run->outputs);
    return;
  }
  std::vector<Frame> frames;
  for (const Task& task : tasks) frames.push_back(std::get<Detect>(task.work).frame);
  std::vector<Detections> results =
      instance.detect(frames, std::get<Detect>(tasks[0].work).options);
  for (std::size_t i = 0; i < tasks.size(); ++i) tasks[i].event.detections = std::move(results[i]);
}

auto members_of(const DetectOptions& options) {
  const auto& [score, iou, top_k, max_detections, nms, classes, multi_label, tile, overlap,
               prompt] = options;
  return std::tie(score, iou, top_k, max_detections, nms, classes, multi_label, tile, overlap,
                  prompt);
}

}  // namespace

void execute(Instance& instance, std::span<Task> tasks) {
  try {
    execute_or_throw(instance, tasks);
  } catch (const std::exception&) {
    const Error error = current_error(tasks[0].event.model);
    // One image's fault must not cost its neighbours their results.
    const bool is_final = tasks.size() == 1 || error.code() == ErrorCode::kDeviceLost;
    for (Task& task : tasks) is_final ? task.fail(error) : execute(instance, {&task, 1});
  }
}

bool batch_together(const Task& a, const Task& b) {
  const auto* first = std::get_if<Detect>(&a.work);
  const auto* second = std::get_if<Detect>(&b.work);
  return first != nullptr && second != nullptr &&
         members_of(first->options) == members_of(second->options);
}

Error current_error(const std::string& model) {
  try {
    rethrow_at(fmt::format("model '{}'", model));
  } catch (const Error& error) {
    return error;
  }
}

Error timeout_of(const Task& task) {
  const auto allowed =
      std::chrono::duration_cast<std::chrono::milliseconds>(task.deadline - task.submitted);
  return {ErrorCode::kTimedOut, fmt::format("model '{}': the task was not done within {} ms",
                                            task.event.model, allowed.count())};
}

}  // namespace besra::manager
