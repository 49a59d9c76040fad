// Kernels that work along whole lines: reductions, softmax, LayerNorm, running sums and TopK.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "backends/cuda/codegen/formulas.hpp"
#include "backends/cuda/codegen/generate.hpp"

namespace besra::cuda {
namespace {

/// A shape as lines along some of its axes, in vectors along the innermost axis.
class LineShape {
 public:
  LineShape(const Shape& shape, const std::vector<int>& axes, int64_t widest)
      : lines_(shape), steps_(shape.size(), 1), is_along_(shape.size()) {
    for (const int axis : axes) {
      std::swap(lines_[axis], steps_[axis]);
      is_along_[axis] = true;
    }
    int inner = static_cast<int>(shape.size()) - 1;
    while (inner > 0 && shape[inner] == 1) --inner;
    if (inner < 0) return;
    lanes_are_along_ = is_along_[inner];
    lanes_ = lanes_along(inner, std::gcd(shape[inner], widest));
    (lanes_are_along_ ? steps_ : lines_)[inner] /= lanes_.width;
  }

  int64_t lines() const { return element_count(lines_); }
  int64_t steps() const { return element_count(steps_); }
  Lanes lanes() const { return lanes_; }
  bool lanes_are_along() const { return lanes_are_along_; }

  /// The coordinates of vector number `step` of the line `line`.
  Index index(const std::string& step) const {
    Index result = unflatten("line", lines_);
    const Index along = unflatten(step, steps_);
    for (int axis = 0; axis < std::ssize(result); ++axis) {
      if (is_along_[axis]) result[axis] = along[axis];
      if (axis == lanes_.axis) result[axis] += fmt::format(" * {}U", lanes_.width);
    }
    return result;
  }

 private:
  Shape lines_;
  Shape steps_;
  std::vector<bool> is_along_;
  Lanes lanes_;
  bool lanes_are_along_ = false;
};

std::vector<int> line_axes(const Node& node, int rank) {
  if (const auto* reduce = node.as<op::Reduce>()) return reduce->axes;
  if (const auto* softmax = node.as<op::Softmax>()) return {softmax->axis};
  if (const auto* sum = node.as<op::CumSum>()) return {sum->axis};
  return {rank - 1};
}

int64_t power_of_two_between(int64_t wanted, int64_t least, int64_t most) {
  return static_cast<int64_t>(std::bit_ceil<std::uint64_t>(std::clamp(wanted, least, most)));
}

/// The threads that share a line: more where there are too few lines to fill the GPU.
int64_t group_size(const LineShape& shape) {
  const int64_t most = shape.lines() >= 256 ? 32 : shape.lanes_are_along() ? 1024 : 128;
  // Lanes across the lines are each exchanged by themselves, so a thread should sum more first.
  const int64_t steps_of_thread = !shape.lanes_are_along() ? 8 : shape.lines() >= 1024 ? 4 : 2;
  return power_of_two_between(shape.steps() / steps_of_thread, 1, most);
}

/// Up to four vectors each leave no thread idle at widths of 3 or 4 times a power of two, and
/// keep enough loads in flight. A few lines are better spread thinly.
int64_t norm_group_size(const LineShape& shape) {
  const int64_t steps_of_thread = shape.lines() >= 1024 ? 4 : shape.steps() <= 32 ? 1 : 2;
  return power_of_two_between(ceil_div(shape.steps(), steps_of_thread), 1,
                              shape.steps() <= 128 ? 32 : 1024);
}

/// Makes the formula of `id` take the layer norm's result from the registers.
void bind_normalized(KernelWriter& writer, const TaskContext& c, ValueId id) {
  for (const ValueId input : c.graph.producer(id)->inputs) {
    ValueId source = input;
    while (const Node* reshape = c.graph.produced_by<op::Reshape>(source))
      source = reshape->inputs[0];
    if (source == c.node().output()) {
      writer.bind(input, "normalized");
    } else if (source > c.node().output() && !c.layout.places[source].is_stored) {
      bind_normalized(writer, c, source);
    }
  }
}

/// The stores of a layer norm's vector `x`, and of what the nodes that follow it make of that.
std::string write_normalized(KernelWriter& writer, const TaskContext& c, Lanes lanes) {
  const ValueId own = c.node().output();
  writer.add_member("mutable Vec<f32, kLanes> normalized;");
  // All the loads come before the stores, which the compiler cannot move them past.
  std::string code = "normalized = x;";
  std::string stores;
  for (const ValueId id : c.task.results) {
    const LineShape shape(c.graph.shape(id), {c.graph.type(id).rank() - 1}, lanes.width);
    std::string vector = "x";
    if (id != own) {
      bind_normalized(writer, c, id);
      writer.watch_loads(true);
      vector = fmt::format("y{}", std::ranges::find(c.task.results, id) - c.task.results.begin());
      code += fmt::format(" const auto {} = {};", vector,
                          writer.compute(id, shape.index("step"), shape.lanes()));
    }
    stores += fmt::format(" {};", writer.write(id, shape.index("step"), shape.lanes(), vector));
  }
  return code + stores;
}

/// Adds what only this operator's kernel needs, and returns that kernel's name.
std::string add_particulars(KernelWriter& writer, const Node& node, const LineShape& shape,
                            int64_t elements) {
  if (const auto* reduce = node.as<op::Reduce>()) {
    writer.add_member(fmt::format("using Reduction = {};", reduction_name(reduce->kind)));
    writer.add_constant("kDivisor",
                        reduce->kind == op::Reduce::kMean ? std::max<int64_t>(elements, 1) : 1);
    return "reduce_lines";
  }
  if (const auto* norm = node.as<op::LayerNorm>()) {
    writer.add_member(fmt::format("static constexpr f32 kEpsilon = {};", literal(norm->epsilon)));
    for (const auto& [name, input] : {std::pair("scale", 1), std::pair("bias", 2)}) {
      const Lanes lanes = shape.lanes_are_along() ? shape.lanes().moved_to(0) : Lanes{};
      writer.add_function(
          fmt::format("auto {}(u32 step)", name),
          fmt::format("return {};", writer.read(node.inputs[input], {"step * kLanes"}, lanes)));
    }
    return "layer_norm_lines";
  }
  return node.as<op::Softmax>() != nullptr ? "softmax_lines" : "cum_sum_lines";
}

/// How many blocks first shorten each line of a TopK; 0 if one block takes the whole line. With
/// the square root, a slice is about as long as the list of all the slices' best.
int64_t top_k_slices(const LineShape& shape, int64_t k) {
  constexpr int64_t kLeastSlicedLength = 32768;
  constexpr int64_t kMostSlicedLines = 64;
  constexpr int64_t kShortestSlice = 4096;
  if (shape.steps() < kLeastSlicedLength || shape.lines() > kMostSlicedLines) return 0;
  const auto slices =
      std::min(static_cast<int64_t>(std::sqrt(shape.steps() / k)), shape.steps() / kShortestSlice);
  return slices > 2 ? slices : 0;
}

}  // namespace

GeneratedKernel generate_lines(const TaskContext& c) {
  const Node& node = c.node();
  const TensorType& input = c.graph.type(node.inputs[0]);
  const std::vector<int> axes = line_axes(node, input.rank());
  const bool is_serial = node.as<op::CumSum>() != nullptr;
  int64_t elements = 1;
  for (const int axis : axes) elements *= input.shape[axis];
  const LineShape shape(input.shape, axes, is_serial || elements <= 1 ? 1 : 8);
  const bool is_norm = node.as<op::LayerNorm>() != nullptr;
  const int64_t group = is_serial ? 1 : is_norm ? norm_group_size(shape) : group_size(shape);
  const int64_t threads = std::max<int64_t>(128, shape.lanes_are_along() ? group : 4 * group);

  KernelWriter writer = c.writer();
  writer.add_constant("kLines", shape.lines());
  writer.add_constant("kSteps", shape.steps());
  writer.add_constant("kElements", elements);
  writer.add_constant("kLanes", shape.lanes().width);
  writer.add_constant("kAlong", shape.lanes_are_along() ? 1 : 0);
  writer.add_constant("kThreads", threads);
  writer.add_constant("kGroup", group);
  writer.add_member(fmt::format("using Element = {}; using Total = {};", name_of(input.dtype),
                                working_type(input.dtype)));
  const Index index = shape.index("step");
  // One infinity spoils the mean, and so the whole line.
  writer.watch_loads(!is_norm || !writer.is_half(node.output()));
  writer.add_function("Vec<Element, kLanes> input(u32 line, u32 step)",
                      fmt::format("return {};", writer.read(node.inputs[0], index, shape.lanes())));
  const bool folds_lanes = node.as<op::Reduce>() != nullptr && shape.lanes_are_along();
  const Lanes written = folds_lanes ? Lanes{} : shape.lanes();
  writer.add_function(fmt::format("void output(u32 line, u32 step, {} x)",
                                  writer.vector_type(node.output(), written)),
                      is_norm ? write_normalized(writer, c, written)
                              : writer.write(node.output(), index, written, "x") + ";");
  const std::string name = add_particulars(writer, node, shape, elements);
  return std::move(writer).finish_as(name, "lines.cuh", ceil_div(shape.lines(), threads / group),
                                     static_cast<int>(threads));
}

std::vector<GeneratedKernel> generate_top_k(const TaskContext& c) {
  constexpr int64_t kMostSerialReads = 512;
  constexpr int64_t kMostSortedInBlock = 512;
  const Node& node = c.node();
  const op::TopK& top = *node.as<op::TopK>();
  const TensorType& input = c.graph.type(node.inputs[0]);
  const LineShape shape(input.shape, {top.axis}, 1);
  const bool is_serial = top.k * shape.steps() <= kMostSerialReads;
  const bool sorts_in_block = top.k <= kMostSortedInBlock && is_float(input.dtype);
  const int64_t slices = top_k_slices(shape, top.k);
  const std::size_t key_bytes = is_float(input.dtype) ? 8 : 16;

  std::vector<GeneratedKernel> kernels;
  const auto add_kernel = [&](const std::string& name, bool writes, int64_t blocks,
                              int64_t threads) {
    KernelWriter writer = c.writer();
    writer.add_member(key_bytes == 8 ? "using Key = u64;" : "using Key = unsigned __int128;");
    writer.add_constant("kLines", shape.lines());
    writer.add_constant("kLength", shape.steps());
    writer.add_constant("kCount", top.k);
    writer.add_constant("kSlices", slices);
    writer.add_constant("kThreads", threads);
    writer.add_constant("kSorted", sorts_in_block ? power_of_two_between(top.k, 32, 1024) : 0);
    if (!is_serial) writer.add_scratch(shape.lines() * (1 + slices) * top.k * key_bytes);
    const std::string element = writer.read(node.inputs[0], shape.index("at"));
    writer.add_function("Key key(u32 line, u32 at)",
                        fmt::format("return make_key({}rank_of(static_cast<{}>({}[0])), at);",
                                    top.largest ? "" : "~", working_type(input.dtype), element));
    if (writes) {
      const Index place = shape.index("place");
      const std::string value = writer.write(node.outputs[0], place, {}, element);
      const std::string index = writer.write(node.outputs[1], place, {}, "Vec<i64, 1>{at}");
      writer.add_function("void output(u32 line, u32 place, u32 at)",
                          fmt::format("{}; {};", value, index));
    }
    kernels.push_back(
        std::move(writer).finish_as(name, "select.cuh", blocks, static_cast<int>(threads)));
  };

  if (is_serial) {
    add_kernel("top_k_by_threads", true, ceil_div(shape.lines(), 64), 64);
    return kernels;
  }
  if (slices > 0) add_kernel("top_k_of_slices", false, shape.lines() * slices, 1024);
  add_kernel("top_k_by_blocks", sorts_in_block, shape.lines(),
             power_of_two_between(std::max(top.k, shape.steps() / 4), 32, 1024));
  if (!sorts_in_block) add_kernel("top_k_sort", true, ceil_div(shape.lines() * top.k, 8), 8 * 32);
  return kernels;
}

}  // namespace besra::cuda
