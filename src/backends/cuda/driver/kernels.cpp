#include "backends/cuda/driver/kernels.hpp"

#include <algorithm>

#include "backends/cuda/driver/compiler.hpp"
#include "core/error.hpp"
#include "core/log.hpp"

namespace besra::cuda {
namespace {

bool may_start_early(const Launch& launch) {
  return launch.programmatic && Device::current().info().capability >= 90;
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

}  // namespace

void Kernels::prepare(std::span<const KernelSource> sources) {
  std::vector<KernelSource> missing;
  {
    const std::lock_guard lock(mutex_);
    std::ranges::copy_if(sources, std::back_inserter(missing),
                         [this](const KernelSource& source) { return !loaded_.contains(source); });
  }
  std::ranges::sort(missing);
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());

  const Device& device = Device::current();
  const std::vector<Cubin> cubins = compile_kernels(missing, device.info().capability);
  for (std::size_t index = 0; index < missing.size(); ++index) {
    CUmodule module = nullptr;
    BESRA_CU(cuModuleLoadData, &module, cubins[index].code.data());
    Loaded loaded{.module = device.on_release([module] { driver().cuModuleUnload(module); })};
    BESRA_CU(cuModuleGetFunction, &loaded.function, module, missing[index].entry.c_str());
    const std::lock_guard lock(mutex_);
    loaded_.try_emplace(missing[index], std::move(loaded));
  }
}

void Kernels::prepare(std::span<const Launch> launches) {
  std::vector<KernelSource> sources;
  for (const Launch& launch : launches) {
    if (!launch.foreign) sources.push_back(launch.kernel);
  }
  prepare(sources);
}

CUfunction Kernels::function(const Launch& launch) {
  prepare(std::span(&launch.kernel, 1));
  const std::lock_guard lock(mutex_);
  Loaded& loaded = loaded_.at(launch.kernel);
  if (launch.shared_bytes > loaded.shared_bytes) {
    BESRA_CU(cuFuncSetAttribute, loaded.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
             launch.shared_bytes);
    loaded.shared_bytes = launch.shared_bytes;
  }
  return loaded.function;
}

bool Kernels::accepts(const Launch& launch) {
  try {
    CUfunction kernel = function(launch);
    if (launch.cluster.count() == 1) return true;
    CUlaunchAttribute cluster = cluster_attribute(launch.cluster);
    auto config = describe<CUlaunchConfig>(launch);
    config.attrs = &cluster;
    config.numAttrs = 1;
    int clusters = 0;
    BESRA_CU(cuOccupancyMaxActiveClusters, &clusters, kernel, &config);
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
  check(driver().cuLaunchKernelEx(&config, function(launch), arguments.data(), nullptr),
        launch.kernel.entry);
}

int ask_largest_cluster() {
  constexpr int kWideGrid = 64;
  if (Device::current().info().capability < 90) return 1;
  Kernels kernels;
  const Launch idle{.kernel = {"idle", "extern \"C\" __global__ void idle() {}\n"},
                    .grid = {kWideGrid},
                    .block = {32}};
  const auto config = describe<CUlaunchConfig>(idle);
  int blocks = 0;
  const CUresult result =
      driver().cuOccupancyMaxPotentialClusterSize(&blocks, kernels.function(idle), &config);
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
  CUgraph graph = nullptr;
  BESRA_CU(cuGraphCreate, &graph, 0);
  const auto graph_owner = own(graph);
  std::vector<CUgraphNode> nodes;
  for (const Launch& launch : launches) {
    const std::size_t index = nodes.size();
    nodes.push_back(launch.foreign ? add_captured(graph, launch)
                                   : add_kernel(graph, kernels.function(launch), launch));
    for (const int earlier : after[index]) {
      CUgraphEdgeData edge{};
      if (may_start_early(launch) && !launches[earlier].foreign) {
        edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
        edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      }
      BESRA_CU(cuGraphAddDependencies_v2, graph, &nodes[earlier], &nodes[index], &edge, 1);
    }
  }
  BESRA_CU(cuGraphInstantiateWithFlags, &executable_, graph, 0);
  owner_ = Device::current().on_release(
      [executable = executable_] { driver().cuGraphExecDestroy(executable); });
}

void LaunchGraph::run(const Stream& stream) const {
  BESRA_CU(cuGraphLaunch, executable_, stream.handle());
}

}  // namespace besra::cuda
