// The kernel of a chain of equal max pools.
#include <algorithm>
#include <numeric>

#include "backends/cuda/codegen/generate.hpp"

namespace besra::cuda {

GeneratedKernel generate_pool_chain(const TaskContext& c) {
  constexpr int64_t kFewChannels = 2048;
  constexpr int64_t kUsualThreads = 480;
  const Shape& shape = c.graph.shape(c.node().output());
  const op::Window& window = c.node().as<op::Pool>()->window;
  const bool in_halves = shape[3] % 2 == 0 && std::ranges::all_of(c.task.results, [&](ValueId id) {
                           return size_of(c.layout.places[id].dtype) <= 2;
                         });
  const Lanes lanes = lanes_along(3, std::gcd(shape[3], in_halves ? 8 : 4));
  const Shape all_vectors{shape[0], shape[3] / lanes.width};
  // A few maps are spread over many blocks. Otherwise a block takes whole cache lines, and its rows
  // share their neighbours.
  const bool is_small = c.images * shape[0] * shape[3] <= kFewChannels;
  int64_t vectors = std::gcd(all_vectors[1], is_small ? 4 : 8);
  while (vectors * shape[2] > kPoolChainColumns) vectors /= 2;
  const int64_t rows =
      is_small ? 1 : std::clamp<int64_t>(kUsualThreads / (vectors * shape[2]), 1, shape[1]);

  KernelWriter writer = c.writer();
  writer.add_constant("kStages", std::ssize(c.task.results));
  writer.add_constant("kVectors", vectors);
  writer.add_constant("kLanes", lanes.width);
  writer.add_constant("kInHalves", in_halves ? 1 : 0);
  writer.add_constant("kRows", shape[1]);
  writer.add_constant("kColumns", shape[2]);
  writer.add_constant("kBlockRows", rows);
  writer.add_constant("kTop", window.pad_before[0]);
  writer.add_constant("kBottom", window.pad_after[0]);
  writer.add_constant("kLeft", window.pad_before[1]);
  writer.add_constant("kRight", window.pad_after[1]);

  const Index vector = unflatten("vector", all_vectors);
  const Index index{vector[0], "row", "column", fmt::format("{} * kLanes", vector[1])};
  writer.add_function(
      "Vec<f32, kLanes> input(u32 vector, u32 row, u32 column)",
      fmt::format("const auto x = {}; return each<f32, kLanes>([&](int l) {{ return x[l]; }});",
                  writer.read(c.node().inputs[0], index, lanes)));
  const auto halves =
      in_halves ? writer.read_halves(c.node().inputs[0], index, lanes) : std::nullopt;
  writer.add_function(
      "PoolVector<kLanes, kInHalves> neighbour(u32 vector, u32 row, u32 column)",
      halves ? fmt::format("return {{{}}};", *halves)
             : "return PoolVector<kLanes, kInHalves>::of(input(vector, row, column));");
  std::string stores;
  for (int stage = 0; stage < std::ssize(c.task.results); ++stage) {
    stores += fmt::format("if (stage == {}) {}; ", stage,
                          writer.write(c.task.results[stage], index, lanes, "x"));
  }
  writer.add_function("void output(int stage, u32 vector, u32 row, u32 column, Vec<f32, kLanes> x)",
                      stores);
  return std::move(writer).finish_as(
      "pool_chain", "pool_chain.cuh",
      element_count(all_vectors) / vectors * ceil_div(shape[1], rows),
      static_cast<int>(round_up(rows * shape[2] * vectors, 32)));
}

}  // namespace besra::cuda
