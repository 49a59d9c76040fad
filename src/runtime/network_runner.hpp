#pragma once

#include <memory>
#include <mutex>

#include "formats/open.hpp"
#include "lower/lower.hpp"
#include "plan/backend.hpp"
#include "runtime/call_times.hpp"
#include "runtime/graph_cache.hpp"
#include "runtime/image_inputs.hpp"

namespace besra {

/// What a Session does: runs a network on tensors, compiling it for each set of shapes it meets.
class NetworkRunner {
 public:
  /// `name` goes before error messages.
  NetworkRunner(std::string name, Network network, const Options& options);
  explicit NetworkRunner(OpenedModel opened);
  /// A clone.
  NetworkRunner(const NetworkRunner& other);
  NetworkRunner& operator=(const NetworkRunner&) = delete;

  const Network& network() const { return shared_->opened.model.network; }
  void run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs);
  void run(std::span<const Input> inputs, std::vector<Tensor>& outputs);
  /// Runs once, and returns the milliseconds that the network itself took.
  double time(std::span<const Tensor> inputs, std::vector<Tensor>& outputs);
  std::vector<StepTime> profile(std::span<const Tensor> inputs);
  void enqueue(std::span<const Tensor> inputs, std::span<const Tensor> outputs, void* stream);
  CallTimes& times() { return times_; }
  void release_buffers();

 private:
  struct Shared {
    OpenedModel opened;
    bool optimizes = true;
    GraphCache<std::vector<Shape>, Lowered> graphs;
  };
  struct Plan {
    std::shared_ptr<const Lowered> lowered;
    std::unique_ptr<Program> program;  ///< Null where the parts must be run one by one.
    std::vector<TensorType> outputs;   ///< Of the program.
  };
  /// How a call executes a program: plainly, timed or profiled.
  using Execute = std::function<void(Program&, std::span<const Tensor>, std::span<const Tensor>)>;

  // These need the mutex.
  Tensor preprocess(std::size_t input, std::span<const Frame> frames);
  void run_and_record(std::span<const Tensor> inputs, std::vector<Tensor>& outputs,
                      double preprocess_ms);
  void call(std::span<const Tensor> inputs, std::vector<Tensor>& outputs, const Execute& execute);
  void call_whole(const Plan& plan, std::span<const Tensor> inputs, std::vector<Tensor>& outputs,
                  const Execute& execute) const;
  std::vector<Tensor> call_as_network(std::span<const Tensor> inputs, const Execute& execute) const;
  Plan& plan_for(std::span<const Tensor> inputs, int64_t parts);

  std::shared_ptr<Shared> shared_;
  std::mutex mutex_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<NetworkProgram> as_network_;  ///< If the back end has one, it needs no plans.
  RecentCache<std::vector<Shape>, Plan> plans_;
  bool met_new_plan_ = false;
  CallTimes times_;
  std::optional<ImageInputs> image_inputs_;  ///< Few sessions take frames, so the first makes it.
};

}  // namespace besra
