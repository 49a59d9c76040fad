#include "backends/cuda/driver/kernels.hpp"

#include <algorithm>

#include "backends/cuda/driver/compiler.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "core/thread_pool.hpp"

namespace besra::cuda {
namespace {

bool may_start_early(const Launch& launch) {
  const DeviceInfo& device = Device::current().info();
  return device.has_programmatic_launch &&
         (launch.programmatic || (launch.work && device.is_brief(*launch.work)));
}

CUlaunchAttribute cluster_attribute(const Dim3& cluster) {
  CUlaunchAttribute attribute{.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  attribute.value.clusterDim.x = cluster.x;
  attribute.value.clusterDim.y = cluster.y;
  attribute.value.clusterDim.z = cluster.z;
  return attribute;
}

/// The fields that the driver's two descriptions of a launch have in common.
template <class Description>
Description describe(const Launch& launch) {
  Description description{};
  description.gridDimX = launch.grid.x;
  description.gridDimY = launch.grid.y;
  description.gridDimZ = launch.grid.z;
  description.blockDimX = launch.block.x;
  description.blockDimY = launch.block.y;
  description.blockDimZ = launch.block.z;
  description.sharedMemBytes = launch.shared_bytes;
  return description;
}

std::vector<std::vector<int>> in_sequence(std::size_t count) {
  std::vector<std::vector<int>> after(count);
  for (int index = 1; index < count; ++index) after[index] = {index - 1};
  return after;
}

std::shared_ptr<void> own(CUgraph graph) {
  return Device::current().on_release([graph] {
    if (graph != nullptr) driver().cuGraphDestroy(graph);
  });
}

CUgraphNode add_kernel(CUgraph graph, CUfunction function, const Launch& launch) {
  auto parameters = describe<CUDA_KERNEL_NODE_PARAMS>(launch);
  parameters.func = function;
  std::vector<void*> arguments = launch.arguments.pointers();
  parameters.kernelParams = arguments.data();
  CUgraphNode node = nullptr;
  check(driver().cuGraphAddKernelNode(&node, graph, nullptr, 0, &parameters), launch.kernel.entry);
  if (launch.cluster.count() > 1) {
    const CUlaunchAttribute cluster = cluster_attribute(launch.cluster);
    BESRA_CU(cuGraphKernelNodeSetAttribute, node, cluster.id, &cluster.value);
  }
  return node;
}

CUgraphNode add_captured(CUgraph graph, const Launch& launch) {
  const Stream stream;
  BESRA_CU(cuStreamBeginCapture, stream.handle(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  std::exception_ptr error;
  try {
    launch.foreign(stream.handle());
  } catch (...) {
    error = std::current_exception();
  }
  CUgraph child = nullptr;
  const CUresult ended = driver().cuStreamEndCapture(stream.handle(), &child);
  const auto child_owner = own(child);
  if (error) std::rethrow_exception(error);
  require(ended != CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, ErrorCode::kUnsupported,
          "a custom operator waited for the GPU or allocated, which a CUDA graph cannot hold");
  check(ended, "capturing a custom operator");
  CUgraphNode node = nullptr;
  BESRA_CU(cuGraphAddChildGraphNode, &node, graph, nullptr, 0, child);
  return node;
}

std::shared_ptr<CUfunc_st> load_function(const Cubin& cubin, const KernelSource& source) {
  CUmodule module = nullptr;
  BESRA_CU(cuModuleLoadData, &module, cubin.code.data());
  const auto owner = Device::current().on_release([module] { driver().cuModuleUnload(module); });
  CUfunction function = nullptr;
  BESRA_CU(cuModuleGetFunction, &function, module, source.entry.c_str());
  return {owner, function};
}

std::vector<std::shared_ptr<CUfunc_st>> load_functions(std::span<const KernelSource> sources) {
  const Device& device = Device::current();
  const bool runs_ptx = device.info().runs_ptx;
  const std::vector<Cubin> cubins = compile_kernels(
      sources, device.info().capability, runs_ptx ? CodeForm::kPtx : CodeForm::kMachineCode);
  std::vector<std::shared_ptr<CUfunc_st>> functions(sources.size());
  const auto load = [&](std::int64_t index) {
    const Device::Scope scope(device);
    functions[index] = load_function(cubins[index], sources[index]);
  };
  // Loading PTX compiles it.
  if (runs_ptx) {
    run_side_by_side(std::ssize(sources), load);
  } else {
    for (std::int64_t index = 0; index < std::ssize(sources); ++index) load(index);
  }
  return functions;
}

}  // namespace

std::vector<std::shared_ptr<CUfunc_st>> Kernels::hold(std::span<const KernelSource> sources) {
  std::vector<std::shared_ptr<CUfunc_st>> held;
  const auto use = [&](Loaded& loaded) {
    loaded.last_use = ++uses_;
    held.push_back(loaded.function);
  };
  std::vector<KernelSource> missing;
  std::unique_lock lock(mutex_);
  for (const KernelSource& source : sources) {
    if (const auto found = loaded_.find(source); found != loaded_.end()) {
      use(found->second);
    } else {
      missing.push_back(source);
    }
  }
  lock.unlock();
  if (missing.empty()) return held;
  std::ranges::sort(missing);
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());

  std::vector<std::shared_ptr<CUfunc_st>> functions = load_functions(missing);
  lock.lock();
  for (std::size_t index = 0; index < missing.size(); ++index) {
    use(loaded_.try_emplace(missing[index], Loaded{functions[index]}).first->second);
  }
  lock.unlock();
  unload_surplus();
  return held;
}

void Kernels::unload_surplus() {
  // Unloading may wait for the GPU, so these outlast the lock.
  std::vector<std::shared_ptr<CUfunc_st>> surplus;
  const std::lock_guard lock(mutex_);
  std::vector<decltype(loaded_)::iterator> idle;
  for (auto entry = loaded_.begin(); entry != loaded_.end(); ++entry) {
    if (entry->second.function.use_count() == 1) idle.push_back(entry);
  }
  if (idle.size() <= spare_) return;
  std::ranges::sort(idle, {}, [](const auto& entry) { return entry->second.last_use; });
  for (const auto& entry : std::span(idle).first(idle.size() - spare_)) {
    surplus.push_back(std::move(entry->second.function));
    loaded_.erase(entry);
  }
}

std::size_t Kernels::loaded_count() {
  const std::lock_guard lock(mutex_);
  return loaded_.size();
}

void Kernels::prepare(std::span<const KernelSource> sources) { hold(sources); }

void Kernels::prepare(std::span<const Launch> launches) {
  std::vector<KernelSource> sources;
  for (const Launch& launch : launches) {
    if (!launch.foreign) sources.push_back(launch.kernel);
  }
  prepare(sources);
}

std::shared_ptr<CUfunc_st> Kernels::function(const Launch& launch) {
  const auto held = hold(std::span(&launch.kernel, 1));
  const int most_shared = Device::current().info().shared_bytes_per_block;
  require(launch.shared_bytes <= most_shared, ErrorCode::kInternal,
          "{} asks for {} bytes of shared memory, and a block can have {}", launch.kernel.entry,
          launch.shared_bytes, most_shared);
  const std::lock_guard lock(mutex_);
  Loaded& loaded = loaded_.at(launch.kernel);
  if (launch.shared_bytes > loaded.shared_bytes) {
    BESRA_CU(cuFuncSetAttribute, loaded.function.get(),
             CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, launch.shared_bytes);
    loaded.shared_bytes = launch.shared_bytes;
  }
  return loaded.function;
}

bool Kernels::accepts(const Launch& launch) {
  try {
    const auto kernel = function(launch);
    if (launch.cluster.count() == 1) return true;
    CUlaunchAttribute cluster = cluster_attribute(launch.cluster);
    auto config = describe<CUlaunchConfig>(launch);
    config.attrs = &cluster;
    config.numAttrs = 1;
    int clusters = 0;
    BESRA_CU(cuOccupancyMaxActiveClusters, &clusters, kernel.get(), &config);
    return clusters > 0;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInternal) throw;
    log_message(LogLevel::kInfo, error.what());
    return false;
  }
}

void Kernels::launch(const Launch& launch, const Stream& stream) {
  std::vector<CUlaunchAttribute> attributes;
  if (launch.cluster.count() > 1) attributes.push_back(cluster_attribute(launch.cluster));
  if (may_start_early(launch)) {
    attributes.push_back({.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION});
    attributes.back().value.programmaticStreamSerializationAllowed = 1;
  }
  auto config = describe<CUlaunchConfig>(launch);
  config.hStream = stream.handle();
  config.attrs = attributes.data();
  config.numAttrs = attributes.size();
  std::vector<void*> arguments = launch.arguments.pointers();
  check(driver().cuLaunchKernelEx(&config, function(launch).get(), arguments.data(), nullptr),
        launch.kernel.entry);
}

int ask_largest_cluster() {
  constexpr int kWideGrid = 64;
  Kernels kernels;
  const Launch idle{.kernel = {"idle", "extern \"C\" __global__ void idle() {}\n"},
                    .grid = {kWideGrid},
                    .block = {32}};
  const auto config = describe<CUlaunchConfig>(idle);
  int blocks = 0;
  const CUresult result =
      driver().cuOccupancyMaxPotentialClusterSize(&blocks, kernels.function(idle).get(), &config);
  return result == CUDA_SUCCESS ? std::max(blocks, 1) : 1;
}

void LaunchOrder::add(std::vector<Launch> steps, std::span<const std::vector<int>> among) {
  const std::vector<int> before = ends;
  const int first = static_cast<int>(launches.size());
  for (std::size_t step = 0; step < steps.size(); ++step) {
    std::vector<int>& earlier = after.emplace_back(among[step]);
    for (int& index : earlier) index += first;
    if (earlier.empty()) earlier = before;
    for (const int index : earlier) std::erase(ends, index);
    ends.push_back(static_cast<int>(launches.size()));
    launches.push_back(std::move(steps[step]));
  }
}

void LaunchOrder::add_in_turn(std::vector<Launch> steps) {
  const std::vector<std::vector<int>> among = in_sequence(steps.size());
  add(std::move(steps), among);
}

LaunchGraph::LaunchGraph(Kernels& kernels, std::span<const Launch> launches)
    : LaunchGraph(kernels, launches, in_sequence(launches.size())) {}

LaunchGraph::LaunchGraph(Kernels& kernels, std::span<const Launch> launches,
                         std::span<const std::vector<int>> after) {
  kernels.prepare(launches);
  BESRA_CU(cuGraphCreate, &graph_, 0);
  owner_ = own(graph_);
  std::vector<CUgraphNode> nodes;
  for (const Launch& launch : launches) {
    const std::size_t index = nodes.size();
    if (!launch.foreign) functions_.push_back(kernels.function(launch));
    nodes.push_back(launch.foreign ? add_captured(graph_, launch)
                                   : add_kernel(graph_, functions_.back().get(), launch));
    for (const int earlier : after[index]) {
      CUgraphEdgeData edge{};
      if (may_start_early(launch) && !launches[earlier].foreign) {
        edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
        edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      }
      BESRA_CU(cuGraphAddDependencies_v2, graph_, &nodes[earlier], &nodes[index], &edge, 1);
    }
  }
  // Someone else's nodes have no priority of ours.
  if (std::ranges::any_of(launches, &Launch::has_slack) && functions_.size() == launches.size()) {
    for (const Launch& launch : launches)
      slack_.emplace_back(nodes[slack_.size()], launch.has_slack);
  }
  executable(0);
}

CUgraphExec LaunchGraph::executable(int priority) const {
  std::shared_ptr<CUgraphExec_st>& known = executables_[priority];
  if (known) return known.get();
  for (const auto& [node, has_slack] : priority < 0 ? slack_ : decltype(slack_)()) {
    const CUkernelNodeAttrValue value{.priority = has_slack ? priority + 1 : priority};
    BESRA_CU(cuGraphKernelNodeSetAttribute, node, CU_LAUNCH_ATTRIBUTE_PRIORITY, &value);
  }
  CUgraphExec made = nullptr;
  BESRA_CU(cuGraphInstantiateWithFlags, &made, graph_,
           priority < 0 ? CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY : 0);
  known = {Device::current().on_release([made] { driver().cuGraphExecDestroy(made); }), made};
  return made;
}

void LaunchGraph::run(const Stream& stream) const {
  int priority = 0;
  if (!slack_.empty()) BESRA_CU(cuStreamGetPriority, stream.handle(), &priority);
  BESRA_CU(cuGraphLaunch, executable(std::min(priority, 0)), stream.handle());
}

}  // namespace besra::cuda
