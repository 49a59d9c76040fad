#include "backends/cpu/program.hpp"

#include <malloc.h>

#include <chrono>
#include <cstring>
#include <numeric>

#include "backends/cpu/linear/chain.hpp"
#include "backends/cpu/rewrites.hpp"
#include "core/pages.hpp"
#include "plan/memory_plan.hpp"
#include "reference/reference.hpp"

namespace besra::cpu {
namespace {

template <class... Ops>
bool is_any_of(const Node& node) {
  return (... || (node.as<Ops>() != nullptr));
}

bool has_constant_weights(const Graph& graph, const Node& conv) {
  return graph.constant(conv.inputs[1]) && graph.constant(conv.inputs[2]);
}

bool takes_strided_rows(const Graph& graph, const Node& node) {
  if (is_any_of<op::Conv>(node)) return has_constant_weights(graph, node);
  if (is_any_of<op::Unary, op::Binary>(node)) return graph.type(node.output()).dtype == DType::kF32;
  if (is_any_of<op::Quantize, op::Dequantize>(node)) {
    const DType stored = graph.type(node.inputs[2]).dtype;
    return stored == DType::kI8 || stored == DType::kU8;
  }
  return is_any_of<op::Pool, op::Upsample, op::Transpose, op::Expand, op::Select, op::Attention>(
      node);
}

/// For the integer operators that no detector spends time in. Unlike the others, it allocates.
Step make_reference_step(const StepContext& context) {
  const auto run = [types = context.graph.types(context.node.inputs)](const Frame& frame) {
    const std::vector<Tensor> results =
        reference::evaluate(frame.node.op, frame.tensors(frame.node.inputs, types));
    for (int i = 0; i < std::ssize(results); ++i) {
      std::memcpy(frame.output<void>(i), results[i].data(), results[i].byte_size());
    }
  };
  return {"reference", run};
}

Step make_any_step(const StepContext& context) {
  Step step =
      std::visit([&](const auto& held) { return make_step(context, held); }, context.node.op);
  return step.run ? step : make_reference_step(context);
}

/// Frees the values within each chain, and keeps its input until it runs. Returns, by node, whether
/// it runs as part of a later one.
std::vector<bool> absorb_chains(const Graph& graph, std::span<const LinearChain> chains,
                                Storage& storage) {
  std::vector<bool> is_absorbed(chains.size());
  for (int i = 0; i < std::ssize(chains); ++i) {
    for (const Node* node : {chains[i].norm, chains[i].hidden}) {
      if (node == nullptr) continue;
      is_absorbed[node - graph.nodes().data()] = true;
      storage.buffers[storage.views[node->output()].buffer].type.shape = {0};
      Storage::Buffer& input = storage.buffers[storage.views[node->inputs[0]].buffer];
      input.last_node = std::max(input.last_node, i);
    }
  }
  return is_absorbed;
}

/// Lets each convolution overwrite its residual where that is not read again, which saves the
/// memory and the traffic of a whole image. Returns the buffer whose memory each buffer uses.
std::vector<int> reuse_residuals(const Graph& graph, Storage& storage) {
  std::vector<int> hosts(storage.buffers.size());
  std::iota(hosts.begin(), hosts.end(), 0);
  const auto fills_arena_buffer = [&](ValueId id) {
    if (graph.constant(id)) return false;
    const Storage::Buffer& buffer = storage.buffers[storage.views[id].buffer];
    return buffer.input < 0 && buffer.output < 0 && buffer.type == graph.type(id);
  };
  for (int i = 0; i < std::ssize(graph.nodes()); ++i) {
    const Node& node = graph.nodes()[i];
    if (!is_any_of<op::Conv>(node) || node.inputs.size() < 4 ||
        graph.type(node.inputs[3]) != graph.type(node.output()) ||
        !fills_arena_buffer(node.inputs[3]) || !fills_arena_buffer(node.output())) {
      continue;
    }
    const int residual = storage.views[node.inputs[3]].buffer;
    const int output = storage.views[node.output()].buffer;
    Storage::Buffer& host = storage.buffers[hosts[residual]];
    if (host.last_node != i || residual == storage.views[node.inputs[0]].buffer) continue;
    host.last_node = storage.buffers[output].last_node;
    hosts[output] = hosts[residual];
  }
  return hosts;
}

}  // namespace

CpuProgram::CpuProgram(const Graph& graph, const Machine& machine, ThreadPool& pool,
                       WeightCache& weights, int first_lazy_node)
    : pool_(pool),
      workers_(pool.size()),
      addresses_(graph.values().size()),
      outputs_(graph.outputs()) {
#ifdef __GLIBC__
  // The passes leave freed copies of weights in the heap, which packed weights cannot reuse.
  ::malloc_trim(0);
#endif
  const auto is_strided = [&](const Node& node) { return takes_strided_rows(graph, node); };
  Storage storage =
      assign_storage(graph, {.takes_strided_rows = is_strided, .counted_is_view = true});
  const std::vector<int> uses = graph.use_counts();
  const std::vector<CountedRows> counted_rows = find_counted_rows(graph);
  std::vector<bool> runs_whole(counted_rows.size());
  for (int i = 0; i < std::ssize(runs_whole); ++i) {
    runs_whole[i] = i < first_lazy_node && !counted_rows[i];
  }
  const std::vector<LinearChain> chains =
      find_linear_chains(graph, machine, pool.size(), runs_whole);
  const std::vector<bool> is_absorbed = absorb_chains(graph, chains, storage);

  int64_t budget = machine.winograd_weight_budget;
  for (int i = 0; i < std::ssize(graph.nodes()); ++i) {
    const Node& node = graph.nodes()[i];
    const auto is_empty = [&](ValueId id) { return graph.type(id).size() == 0; };
    if (storage.is_free[i] || is_absorbed[i] || std::ranges::all_of(node.outputs, is_empty)) {
      continue;
    }
    const StepContext context{graph, node,    storage, machine,
                              pool,  weights, budget,  i >= first_lazy_node};
    const LinearChain& chain = chains[i];
    Step step = chain.last != nullptr ? make_linear_step(context, chain) : make_any_step(context);
    const double flops =
        count_flops(graph, node) + (chain.hidden ? count_flops(graph, *chain.hidden) : 0);
    stages_.push_back({node, i, std::move(step), graph.type(node.output()), flops,
                       uses[node.output()] > std::ranges::count(outputs_, node.output()),
                       counted_rows[i]});
    keep_constants_of(graph, node);
    if (const ValueId count = counted_rows[i].count; count != kNoValue) {
      keep_constant(graph, count);
      if (const int buffer = storage.views[count].buffer; buffer >= 0) {
        storage.buffers[buffer].last_node = std::max(storage.buffers[buffer].last_node, i);
      }
    }
  }
  for (const ValueId id : outputs_) keep_constant(graph, id);
  place_values(graph, storage);
}

void CpuProgram::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  run(inputs, outputs, [](int) { return nullptr; });
}

void CpuProgram::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                     const Demand& demand) {
  bind(inputs, outputs);
  for (const Stage& stage : stages_) run_stage(stage, demand(stage.index));
  copy_remaining(outputs);
}

std::vector<StepTime> CpuProgram::profile(std::span<const Tensor> inputs,
                                          std::span<const Tensor> outputs) {
  using Clock = std::chrono::steady_clock;
  std::vector<StepTime> times;
  times.reserve(stages_.size());
  for (const Stage& stage : stages_) {
    times.push_back({stage.node.name, stage.step.kernel, stage.output, stage.flops});
  }
  bind(inputs, outputs);
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    const Clock::time_point start = Clock::now();
    run_stage(stages_[i], nullptr);
    times[i].milliseconds = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  }
  copy_remaining(outputs);
  return times;
}

void CpuProgram::keep_constant(const Graph& graph, ValueId id) {
  if (!graph.constant(id)) return;
  addresses_[id] = graph.constant(id).data();
  constants_.push_back(graph.constant(id));
}

/// Weights that have been packed are not kept, so that their source can be freed.
void CpuProgram::keep_constants_of(const Graph& graph, const Node& node) {
  const bool is_packed = is_any_of<op::Conv>(node) && has_constant_weights(graph, node);
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (!is_packed || i == 0 || i == 3) keep_constant(graph, node.inputs[i]);
  }
}

void CpuProgram::place_values(const Graph& graph, Storage& storage) {
  const std::vector<int> hosts = reuse_residuals(graph, storage);
  std::vector<Lifetime> lifetimes;
  for (std::size_t i = 0; i < storage.buffers.size(); ++i) {
    const Storage::Buffer& buffer = storage.buffers[i];
    const bool needs_room = hosts[i] == i && buffer.input < 0 && buffer.output < 0;
    lifetimes.push_back(
        {needs_room ? buffer.type.byte_size() : 0, buffer.first_node, buffer.last_node});
  }
  std::size_t worker_bytes = 0;
  for (const Stage& stage : stages_) {
    lifetimes.push_back({stage.step.shared_bytes, stage.index, stage.index});
    worker_bytes = std::max<std::size_t>(worker_bytes, round_up(stage.step.worker_bytes, 4096));
  }
  const MemoryPlan plan = plan_memory(lifetimes, kCacheLine);

  arena_ = allocate_pages(worker_bytes * workers_.size() + plan.bytes);
  std::byte* next = arena_.get();
  for (Worker& worker : workers_) worker.scratch = std::exchange(next, next + worker_bytes);
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    stages_[i].shared_scratch = next + plan.offsets[storage.buffers.size() + i];
  }
  for (ValueId id = 0; id < std::ssize(addresses_); ++id) {
    const View& view = storage.views[id];
    if (view.buffer < 0) continue;
    const Storage::Buffer& buffer = storage.buffers[view.buffer];
    const std::size_t offset = view.offset * size_of(buffer.type.dtype);
    if (buffer.input >= 0 || buffer.output >= 0) {
      externals_.push_back({id, buffer.input, buffer.output, offset});
    } else {
      addresses_[id] = next + plan.offsets[hosts[view.buffer]] + offset;
    }
  }
}

void CpuProgram::bind(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  for (const External& external : externals_) {
    const Tensor& tensor = external.input >= 0 ? inputs[external.input] : outputs[external.output];
    addresses_[external.value] = static_cast<std::byte*>(tensor.data()) + external.offset;
  }
}

void CpuProgram::run_stage(const Stage& stage, const std::uint8_t* wanted) {
  const FlushDenormals flush;
  Frame frame{stage.node, addresses_, workers_, pool_, stage.shared_scratch, wanted};
  if (stage.rows) {
    frame.capacity = stage.rows.capacity;
    frame.count =
        std::min(*static_cast<const int64_t*>(addresses_[stage.rows.count]), frame.capacity);
    if (frame.count <= 0) return;
  }
  if (wanted != nullptr && stage.is_read && stage.output.dtype == DType::kF32) {
    // The next Winograd convolution reads whole tiles, so the pixels left out here must be finite.
    frame.parallel_ranges(stage.output.size(), 1, [&](int64_t first, int64_t end, Worker&) {
      std::fill(frame.output() + first, frame.output() + end, 0.0F);
    });
  }
  for (Worker& worker : workers_) {
    if (worker.prepared != -1) worker.prepared = -1;
  }
  stage.step.run(frame);
}

/// The outputs that are constants, inputs or repeats.
void CpuProgram::copy_remaining(std::span<const Tensor> outputs) const {
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const void* value = addresses_[outputs_[i]];
    if (value != outputs[i].data()) std::memcpy(outputs[i].data(), value, outputs[i].byte_size());
  }
}

std::vector<Tensor> Frame::tensors(std::span<const ValueId> ids,
                                   std::span<const TensorType> types) const {
  std::vector<Tensor> views;
  views.reserve(ids.size());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    views.push_back(Tensor::borrow(types[i].dtype, types[i].shape, addresses[ids[i]]));
  }
  return views;
}

Shape StepContext::strides(ValueId id) const {
  const Shape& shape = graph.shape(id);
  Shape result(shape.size());
  int64_t stride = 1;
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    result[axis] = shape[axis] == 1 ? 0 : stride;
    stride *= axis + 1 == std::ssize(shape) ? storage.views[id].row_stride : shape[axis];
  }
  return result;
}

std::unique_ptr<Program> compile(const Graph& graph, const Machine& machine, ThreadPool& pool,
                                 WeightCache& weights) {
  return std::make_unique<CpuProgram>(rewrite_for_cpu(graph, machine), machine, pool, weights);
}

}  // namespace besra::cpu
