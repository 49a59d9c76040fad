// The kernel of a chain of equal max pools.
#include <algorithm>
#include <numeric>

#include "backends/cuda/codegen/generate.hpp"

namespace besra::cuda {

GeneratedKernel generate_pool_chain(const TaskContext& c) {
  constexpr int64_t kFewChannels = 1024;
  const Shape& shape = c.graph.shape(c.node().output());
  const op::Window& window = c.node().as<op::Pool>()->window;
  const int64_t pixels = shape[1] * shape[2];
  const bool in_halves = shape[3] % 2 == 0 && std::ranges::all_of(c.task.results, [&](ValueId id) {
                           return size_of(c.layout.places[id].dtype) <= 2;
                         });
  // A few maps are spread over many blocks. Of many, a block takes whole sectors of memory.
  const bool is_small = c.images * shape[0] * shape[3] <= kFewChannels;
  const Lanes lanes = lanes_along(3, std::gcd(shape[3], in_halves && !is_small ? 8 : 4));
  const Shape all_vectors{shape[0], shape[3] / lanes.width};
  const int64_t vectors =
      is_small || 2 * pixels > kPoolChainPixels ? 1 : std::gcd(all_vectors[1], 2);
  const int64_t threads = round_up(ceil_div(pixels * vectors, ceil_div(pixels * vectors, 512)), 32);

  KernelWriter writer = c.writer();
  writer.add_constant("kThreads", threads);
  writer.add_constant("kStages", std::ssize(c.task.results));
  writer.add_constant("kVectors", vectors);
  writer.add_constant("kLanes", lanes.width);
  writer.add_constant("kInHalves", in_halves ? 1 : 0);
  writer.add_constant("kRows", shape[1]);
  writer.add_constant("kColumns", shape[2]);
  writer.add_constant("kWindowRows", window.size[0]);
  writer.add_constant("kWindowColumns", window.size[1]);
  writer.add_constant("kTop", window.pad_before[0]);
  writer.add_constant("kLeft", window.pad_before[1]);

  const Index vector = unflatten("vector", all_vectors);
  const Index index{vector[0], "row", "column", fmt::format("{} * kLanes", vector[1])};
  writer.add_function(
      "Vec<f32, kLanes> input(u32 vector, u32 row, u32 column)",
      fmt::format("const auto x = {}; return each<f32, kLanes>([&](int l) {{ return x[l]; }});",
                  writer.read(c.node().inputs[0], index, lanes)));
  std::string stores;
  for (int stage = 0; stage < std::ssize(c.task.results); ++stage) {
    stores += fmt::format("if (stage == {}) {}; ", stage,
                          writer.write(c.task.results[stage], index, lanes, "x"));
  }
  writer.add_function("void output(int stage, u32 vector, u32 row, u32 column, Vec<f32, kLanes> x)",
                      stores);
  return std::move(writer).finish_as("pool_chain", "pool_chain.cuh",
                                     element_count(all_vectors) / vectors,
                                     static_cast<int>(threads));
}

}  // namespace besra::cuda
