#pragma once

#include <functional>
#include <span>
#include <string>

#include "backends/cpu/machine.hpp"
#include "backends/cpu/memory.hpp"
#include "core/thread_pool.hpp"
#include "plan/storage.hpp"

namespace besra::cpu {

/// What belongs to one thread.
struct alignas(2 * kCacheLine) Worker {
  std::byte* scratch = nullptr;
  /// Which piece of work the scratch memory is prepared for. Each step starts at -1.
  int64_t prepared = -1;

  template <class T>
  T* at(std::size_t offset) const {
    return reinterpret_cast<T*>(scratch + offset);
  }
};

/// What a step sees of a run.
struct Frame {
  const Node& node;
  std::span<void* const> addresses;  ///< By ValueId.
  std::span<Worker> workers;
  ThreadPool& pool;
  std::byte* shared_scratch;
  /// If set, a convolution may leave out the output pixels that have a zero here.
  const std::uint8_t* wanted = nullptr;
  /// The output is `capacity` equal parts, of which a step need only compute the first `count`.
  int64_t count = 1;
  int64_t capacity = 1;

  /// How many of `items` it takes to cover the counted parts, if they divide the output evenly and
  /// in order.
  int64_t counted(int64_t items) const {
    return count == capacity ? items : ceil_div(items * count, capacity);
  }

  template <class T = float>
  T* input(int index) const {
    return static_cast<T*>(addresses[node.inputs[index]]);
  }
  template <class T = float>
  T* output(int index = 0) const {
    return static_cast<T*>(addresses[node.outputs[index]]);
  }

  /// Views of some dense values.
  std::vector<Tensor> tensors(std::span<const ValueId> ids,
                              std::span<const TensorType> types) const;

  /// Calls task(index, Worker&) for each index below `tasks`.
  template <class Task>
  void parallel_for(int64_t tasks, const Task& task) const {
    pool.parallel_for(tasks, [&](int64_t index, int worker) {
      const FlushDenormals flush;
      task(index, workers[worker]);
    });
  }

  /// Calls task(first, end, Worker&) over `items` that each touch `elements` numbers, in ranges
  /// large enough to be worth a task.
  template <class Task>
  void parallel_ranges(int64_t items, int64_t elements, const Task& task) const {
    const int64_t grain = ceil_div(kTaskElements, std::max<int64_t>(elements, 1));
    parallel_for(ceil_div(items, grain), [&](int64_t index, Worker& worker) {
      task(index * grain, std::min(items, (index + 1) * grain), worker);
    });
  }

  static constexpr int64_t kTaskElements = 8192;
};

/// A node made ready to run. An empty `run` means that there is no kernel for it.
struct Step {
  std::string kernel;
  std::function<void(const Frame&)> run;
  std::size_t worker_bytes = 0;  ///< Scratch memory for each thread.
  std::size_t shared_bytes = 0;
};

/// Lays out a worker's scratch memory.
class ScratchLayout {
 public:
  /// Returns the offset of `count` more elements.
  template <class T>
  std::size_t add(int64_t count) {
    return std::exchange(bytes_, bytes_ + round_up(count * sizeof(T), kCacheLine));
  }
  std::size_t bytes() const { return bytes_; }

 private:
  std::size_t bytes_ = 0;
};

/// A node, with all that making its step needs. The machine outlives the step.
struct StepContext {
  const Graph& graph;
  const Node& node;
  const Storage& storage;
  const Machine& machine;
  ThreadPool& pool;
  WeightCache& weights;
  int64_t& winograd_weight_budget;  ///< What is left of the machine's.
  bool is_lazy = false;             ///< Whether its frames may say which pixels are wanted.

  const TensorType& input(int index) const { return graph.type(node.inputs[index]); }
  const TensorType& output() const { return graph.type(node.output()); }
  int64_t input_stride(int index) const { return storage.views[node.inputs[index]].row_stride; }
  int64_t output_stride() const { return storage.views[node.output()].row_stride; }
  /// Of every axis, in elements, with 0 where the extent is 1.
  Shape input_strides(int index) const { return strides(node.inputs[index]); }
  Shape output_strides() const { return strides(node.output()); }
  Shape strides(ValueId id) const;
};

// Each of these may assume that the node's output is not empty.
Step make_step(const StepContext& context, const op::Unary& unary);
Step make_step(const StepContext& context, const op::Binary& binary);
Step make_step(const StepContext& context, const op::Select& select);
Step make_step(const StepContext& context, const op::Cast& cast);
Step make_step(const StepContext& context, const op::Quantize& quantize);
Step make_step(const StepContext& context, const op::Dequantize& dequantize);

Step make_step(const StepContext& context, const op::Conv& conv);
Step make_step(const StepContext& context, const op::Pool& pool);
Step make_step(const StepContext& context, const op::MatMul& product);
Step make_step(const StepContext& context, const op::Attention& attention);
Step make_step(const StepContext& context, const op::DeformableAttention& attention);

Step make_step(const StepContext& context, const op::Reshape& reshape);
Step make_step(const StepContext& context, const op::Transpose& transpose);
Step make_step(const StepContext& context, const op::Slice& slice);
Step make_step(const StepContext& context, const op::Concat& concat);
Step make_step(const StepContext& context, const op::Expand& expand);
Step make_step(const StepContext& context, const op::Pad& pad);
Step make_step(const StepContext& context, const op::Upsample& upsample);

Step make_step(const StepContext& context, const op::Softmax& softmax);
Step make_step(const StepContext& context, const op::LayerNorm& norm);
Step make_step(const StepContext& context, const op::Reduce& reduce);
Step make_step(const StepContext& context, const op::CumSum& sum);
Step make_step(const StepContext& context, const op::TopK& top);

Step make_step(const StepContext& context, const op::Resample& resample);
Step make_step(const StepContext& context, const op::GridSample& sample);
Step make_step(const StepContext& context, const op::Gather& gather);
Step make_step(const StepContext& context, const op::GatherElements& gather);
Step make_step(const StepContext& context, const op::ScatterElements& scatter);

Step make_step(const StepContext& context, const op::Compact& compact);
Step make_step(const StepContext& context, const op::Nms& nms);
Step make_step(const StepContext& context, const op::RoiAlign& align);
Step make_step(const StepContext& context, const op::Counted& counted);

Step make_step(const StepContext& context, const op::Custom& custom);

}  // namespace besra::cpu
