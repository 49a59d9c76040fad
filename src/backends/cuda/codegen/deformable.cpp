// The kernel of deformable attention, which takes in the formulas of its places and weights.
#include <numeric>

#include "backends/cuda/codegen/generate.hpp"

namespace besra::cuda {

GeneratedKernel generate_deformable_attention(const TaskContext& c) {
  constexpr int kSamplers = 4;
  constexpr int kThreads = 128;
  const Node& node = c.node();
  const Shape& weights = c.graph.shape(node.inputs[2]);
  Shape vectors = c.graph.shape(node.output());
  const int64_t depth = vectors[2] / weights[2];
  const Lanes lanes = lanes_along(2, std::gcd(depth, 8));
  vectors[2] /= lanes.width;
  Index index = unflatten("vector", vectors);
  index[2] += fmt::format(" * {}U", lanes.width);

  KernelWriter writer = c.writer();
  writer.add_constant("kSamplers", kSamplers);
  writer.add_constant("kVectors", element_count(vectors));
  writer.add_constant("kLanes", lanes.width);
  const std::string weight = writer.read(node.inputs[2], {index[0], index[1], "head", "point"});
  const std::string place =
      writer.read(node.inputs[1], {index[0], index[1], "head", "point", "0U"}, {4, 2});
  // An infinite value spoils the sum, whatever its weight.
  writer.watch_loads(!writer.is_half(node.output()));
  std::string body =
      fmt::format("const u32 head = {} / {}U; auto sum = splat<f32, kLanes>(0);", index[2], depth);
  int64_t first_pixel = 0;
  int first_point = 0;
  for (const op::DeformableAttention::Level& level : node.as<op::DeformableAttention>()->levels) {
    const int end = first_point + level.points;
    const std::string pixel = fmt::format("({}U + y * {}U + x)", first_pixel, level.width);
    body += fmt::format(
        "\n#pragma unroll {}\nfor (u32 first = {}; first < {}; first += kSamplers) {{ "
        "if (const u32 point = first + sampler; point < {}) "
        "add_sample<{}, {}>(sum, {}, {}[0], [&](u32 y, u32 x) {{ return {}; }}); }}",
        weights[3] <= kShortLine ? level.points : 1, first_point, end, end, level.height,
        level.width, place, weight,
        writer.read(node.inputs[0], {index[0], pixel, index[2]}, lanes));
    first_pixel += int64_t{level.height} * level.width;
    first_point = end;
  }
  writer.add_function("Vec<f32, kLanes> sample(u32 vector, u32 sampler)", body + " return sum;");
  writer.add_function("void output(u32 vector, Vec<f32, kLanes> x)",
                      writer.write(node.output(), index, lanes, "x") + ";");
  return std::move(writer).finish_as("deformable_attention", "deformable.cuh",
                                     ceil_div(element_count(vectors) * kSamplers, kThreads),
                                     kThreads);
}

}  // namespace besra::cuda
