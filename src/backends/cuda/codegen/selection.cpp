// Kernels that choose elements by their values: Compact and Nms.
#include <algorithm>

#include "backends/cuda/codegen/generate.hpp"

namespace besra::cuda {

std::vector<GeneratedKernel> generate_compact(const TaskContext& c) {
  constexpr int kThreads = 1024;
  const Node& node = c.node();
  const int64_t length = c.graph.shape(node.inputs[0])[0];
  const int64_t tiles = std::max<int64_t>(ceil_div(length, kThreads), 1);
  const auto start_kernel = [&] {
    KernelWriter writer = c.writer();
    writer.add_constant("kLength", length);
    writer.add_constant("kTiles", tiles);
    writer.add_constant("kThreads", kThreads);
    writer.add_scratch(tiles * (sizeof(std::uint32_t) + kThreads / 8));
    return writer;
  };

  KernelWriter counter = start_kernel();
  counter.add_function("bool flag(u32 at)",
                       fmt::format("return {}[0];", counter.read(node.inputs[0], {"at"})));
  KernelWriter placer = start_kernel();
  placer.add_function("void output(u32 place, u32 at)",
                      placer.write(node.outputs[0], {"place"}, {}, "Vec<i64, 1>{at}") + ";");
  placer.add_function("void count(u32 number)",
                      placer.write(node.outputs[1], {}, {}, "Vec<i64, 1>{number}") + ";");
  return {std::move(counter).finish_as("compact_count", "compact.cuh", tiles, kThreads),
          std::move(placer).finish_as("compact_write", "compact.cuh", tiles, kThreads)};
}

std::vector<GeneratedKernel> generate_nms(const TaskContext& c) {
  constexpr int kRun = 1024;
  constexpr int kTile = 128;
  const Node& node = c.node();
  const op::Nms& nms = *node.as<op::Nms>();
  const Shape& shape = c.graph.shape(node.inputs[1]);
  const int64_t groups = shape[0] * shape[1];
  const int64_t runs = ceil_div(shape[2], kRun);
  // As NmsScratch: a key, an index and two bits for each box, and a length for each run and all.
  const int64_t group_bytes = round_up(runs * (12 * kRun + kRun / 4 + 4) + 4, 8);
  const Index group = unflatten("group", {shape[0], shape[1]});
  const auto start_kernel = [&] {
    KernelWriter writer = c.writer();
    writer.add_constant("kGroups", groups);
    writer.add_member(fmt::format("static constexpr u64 kGroupBytes = {};", group_bytes));
    writer.add_constant("kLength", shape[2]);
    writer.add_constant("kRun", kRun);
    writer.add_constant("kRuns", runs);
    writer.add_constant("kTile", kTile);
    writer.add_constant("kLimit", nms.limit);
    writer.add_scratch(groups * group_bytes);
    return writer;
  };
  const auto with_outputs = [&](KernelWriter writer) {
    writer.add_function(
        "void output(u32 group, u32 place, u32 at)",
        writer.write(node.outputs[0], {group[0], group[1], "place"}, {}, "Vec<i64, 1>{at}") + ";");
    writer.add_function("void count(u32 group, u32 number)",
                        writer.write(node.outputs[1], group, {}, "Vec<i64, 1>{number}") + ";");
    return writer;
  };

  KernelWriter sorter = start_kernel();
  sorter.add_function("f32 least_score()", fmt::format("return {};", literal(nms.score)));
  sorter.add_function(
      "f32 score(u32 group, u32 at)",
      fmt::format("return {}[0];", sorter.read(node.inputs[1], {group[0], group[1], "at"})));

  KernelWriter suppressor = with_outputs(start_kernel());
  suppressor.add_function("f32 iou()", fmt::format("return {};", literal(nms.iou)));
  suppressor.add_function(
      "Vec<f32, 4> box(u32 group, u32 at)",
      fmt::format("return {};", suppressor.read(node.inputs[0], {group[0], "at", "0U"}, {2, 4})));

  std::vector kernels{std::move(sorter).finish_as("nms_sort", "nms.cuh", groups * runs, kRun),
                      with_outputs(start_kernel())
                          .finish_as("nms_merge", "nms.cuh", groups * runs * (kRun / kTile), kTile),
                      std::move(suppressor)
                          .finish_as("nms_suppress", "nms.cuh", groups * ceil_div(shape[2], kTile),
                                     kTile * kTile / 32)};
  // An IoU that equals the threshold must not round to the other side of it.
  kernels.back().source.rounds_as_host = true;
  return kernels;
}

}  // namespace besra::cuda
