// Kernels in which each thread writes a few elements by itself.
#include <algorithm>
#include <numeric>

#include "backends/cuda/codegen/generate.hpp"

namespace besra::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarp = 32;
constexpr std::size_t kPartsInKernel = 8;
/// Wider lanes mean fewer threads and more code, so they must save at least this share.
constexpr double kLeastSaving = 0.2;
/// An element that costs this much is made from whole lines of its inputs.
constexpr double kCostOfLines = 16;
constexpr int64_t kManyElements = 1 << 18;
constexpr int64_t kBoxCoordinates = 4;
/// The floats in a sector of memory.
constexpr int64_t kTileLength = 8;

/// Elements for a kernel to write: all of `target`, or one input of the Concat that makes it.
struct Part {
  ValueId source;
  ValueId target;
  std::vector<int> order;  ///< Axis i of the target is axis order[i] of the source.
  Shape shape;             ///< In the target's order.
  int axis = 0;
  int64_t start = 0;

  std::string statement(KernelWriter& writer, Lanes lanes) const {
    const Index index = parameters(static_cast<int>(shape.size()));
    Index turned = index;
    for (std::size_t i = 0; i < order.size(); ++i) turned[order[i]] = index[i];
    writer.watch_loads(!writer.is_half(target));
    const std::string vector =
        source == target ? writer.compute(source, index, lanes)
                         : writer.read(source, turned,
                                       lanes.axis < 0 ? lanes : lanes.moved_to(order[lanes.axis]));
    return writer.write_part(target, axis, start, row_length(shape), index, lanes, vector) + ";";
  }
};

/// The parts of a Concat each get the lanes that suit them, even where it is transposed on its way
/// out, as a head's boxes and scores are.
std::vector<Part> parts_of(const TaskContext& c) {
  const ValueId target = c.node().output();
  const Node* node = &c.node();
  std::vector<int> order(c.graph.shape(target).size());
  std::iota(order.begin(), order.end(), 0);
  if (const auto* transpose = node->as<op::Transpose>();
      transpose != nullptr && !c.layout.places[node->inputs[0]].is_stored) {
    order = transpose->order;
    node = c.graph.producer(node->inputs[0]);
  }
  const auto* concat = node->as<op::Concat>();
  if (concat == nullptr) return {{target, target, {}, c.graph.shape(target)}};

  const int axis = static_cast<int>(std::ranges::find(order, concat->axis) - order.begin());
  std::vector<Part> parts;
  int64_t start = 0;
  for (int i = 0; i < std::ssize(node->inputs); ++i) {
    Shape shape = c.graph.shape(target);
    shape[axis] = c.graph.shape(node->inputs[i])[concat->axis];
    const bool is_in_place = std::ranges::count(c.task.in_place, node->inputs[i]) > 0 ||
                             (node == &c.node() && c.storage.is_in_place(c.graph, *node, i));
    if (shape[axis] > 0 && !is_in_place)
      parts.push_back({node->inputs[i], target, order, shape, axis, start});
    start += shape[axis];
  }
  return parts;
}

std::vector<Lanes> possible_lanes(const Shape& shape, DType dtype) {
  std::vector<Lanes> result;
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    // A transposition reads whole sectors with 16 lanes, while its threads write side by side.
    const int64_t width = std::gcd(shape[axis], axis + 1 == std::ssize(shape) ? 8 : 16);
    if (width > 1) result.push_back({axis, width});
    if (width == 8 && size_of(dtype) == 1 && shape[axis] % 16 == 0) result.push_back({axis, 16});
    if (shape[axis] > width && shape[axis] <= kShortLine) result.push_back({axis, shape[axis]});
  }
  return result;
}

/// How threads share a part's elements.
struct Sharing {
  Lanes lanes;
  /// If not -1, threads take kTileLength places along the last axis, and then step along this one.
  int tile_axis = -1;
};

/// A transposition whose lanes do not follow its source's rows has its threads follow them.
int tile_axis_for(const TaskContext& c, const Part& part, Lanes lanes) {
  const auto* transpose = c.node().as<op::Transpose>();
  const int last = static_cast<int>(part.shape.size()) - 1;
  if (transpose == nullptr || last < 1 || transpose->order[last] == last ||
      c.layout.places[part.target].dtype != DType::kF32 || part.shape[last] % kTileLength != 0 ||
      (lanes.width > 1 && (lanes.axis != last || kTileLength % lanes.width != 0))) {
    return -1;
  }
  return static_cast<int>(std::ranges::find(transpose->order, last) - transpose->order.begin());
}

/// `shape` and `length` count vectors.
Index tiled_index(const Shape& shape, int tile_axis, int64_t length) {
  Shape outer = shape;
  outer.back() /= length;
  outer.push_back(std::exchange(outer[tile_axis], 1));
  outer.push_back(length);
  const Index digits = unflatten("flat", outer);
  Index index(digits.begin(), digits.end() - 2);
  index[tile_axis] = digits.end()[-2];
  index.back() = fmt::format("({} * {}U + {})", index.back(), length, digits.back());
  return index;
}

/// With the lanes that take the fewest memory instructions, found by writing the part with each.
Sharing choose_sharing(const TaskContext& c, const Part& part) {
  const Shape& shape = part.shape;
  const int rank = static_cast<int>(shape.size());
  const Place& place = c.layout.places[part.target];
  if (place.is_padded && place.row_stride <= 8) return {lanes_along(rank - 1, shape.back())};

  const auto cost_of = [&](Lanes lanes) {
    KernelWriter trial = c.writer();
    part.statement(trial, lanes);
    return trial.cost() / static_cast<double>(lanes.width);
  };
  Lanes best;
  double best_cost = cost_of(best);
  for (const Lanes lanes : possible_lanes(shape, place.dtype)) {
    const double cost = cost_of(lanes);
    if (cost > best_cost * (1 - kLeastSaving)) continue;
    best = lanes;
    best_cost = cost;
  }
  if (best.width > 1 || best_cost < kCostOfLines) return {best, tile_axis_for(c, part, best)};
  // The coordinates of a box are made from the same lines, which one thread need load only once.
  // The costs do not show that, and it pays only where there are threads to spare.
  for (int axis = 0; axis + 1 < rank && c.images * element_count(shape) >= kManyElements; ++axis) {
    if (shape[axis] > 1 && shape[axis] <= kBoxCoordinates) return {{axis, shape[axis]}};
  }
  return {};
}

/// Gives each of several loops over the elements of a shape its own range of threads.
class ElementKernel {
 public:
  explicit ElementKernel(KernelWriter& writer) : writer_(writer) {}

  /// `statements` use `flat`, the thread's number, and i0, i1 and so on.
  void add_loop(Shape shape, const Sharing& sharing, std::string_view statements) {
    const Lanes lanes = sharing.lanes;
    if (lanes.width > 1) shape[lanes.axis] /= lanes.width;
    const Index index = sharing.tile_axis < 0
                            ? unflatten("flat", shape)
                            : tiled_index(shape, sharing.tile_axis, kTileLength / lanes.width);
    std::string coordinates;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      coordinates += fmt::format("const u32 i{} = {} * {}U; ", axis, index[axis],
                                 axis == lanes.axis ? lanes.width : 1);
    }
    body_ += fmt::format("if (const u32 flat = thread - {}U; flat < {}U) {{ {}{} }}\n    ",
                         threads_, element_count(shape), coordinates, statements);
    threads_ += round_up(element_count(shape), kWarp);
  }

  GeneratedKernel finish(const std::string& entry) && {
    writer_.add_function("void run(u32 thread)", body_);
    return std::move(writer_).finish(entry, "values.cuh",
                                     "io.run(blockIdx.x * blockDim.x + threadIdx.x);",
                                     ceil_div(threads_, kThreads), kThreads);
  }

 private:
  KernelWriter& writer_;
  std::string body_;
  int64_t threads_ = 0;
};

}  // namespace

std::vector<GeneratedKernel> generate_elements(const TaskContext& c) {
  const std::vector<Part> parts = parts_of(c);
  std::vector<GeneratedKernel> kernels;
  for (std::size_t first = 0; first < parts.size(); first += kPartsInKernel) {
    KernelWriter writer = c.writer();
    ElementKernel kernel(writer);
    for (std::size_t i = first; i < std::min(first + kPartsInKernel, parts.size()); ++i) {
      const Sharing sharing = choose_sharing(c, parts[i]);
      kernel.add_loop(parts[i].shape, sharing, parts[i].statement(writer, sharing.lanes));
    }
    kernels.push_back(std::move(kernel).finish("elements"));
  }
  return kernels;
}

// The last update of an element must win, so an atomic maximum first finds which one that is.
std::vector<GeneratedKernel> generate_scatter(const TaskContext& c) {
  const Node& node = c.node();
  const int axis = node.as<op::ScatterElements>()->axis;
  const TensorType& type = c.graph.type(node.output());
  const Index index = parameters(type.rank());
  std::vector<GeneratedKernel> kernels;
  const auto add_kernel = [&](const std::string& entry, const Shape& shape, const auto& write) {
    if (element_count(shape) == 0) return;
    KernelWriter writer = c.writer();
    ElementKernel kernel(writer);
    const std::string winners = fmt::format("int* winners = reinterpret_cast<int*>({}); ",
                                            writer.scratch(type.size() * sizeof(std::int32_t)));
    kernel.add_loop(shape, {}, winners + write(writer));
    kernels.push_back(std::move(kernel).finish(entry));
  };

  add_kernel("scatter_clear", type.shape, [](KernelWriter&) { return "winners[flat] = -1;"; });
  add_kernel("scatter_choose", c.graph.shape(node.inputs[1]), [&](KernelWriter& writer) {
    Index target = index;
    target[axis] =
        fmt::format("within({}[0], {})", writer.read(node.inputs[1], index), type.shape[axis]);
    const Shape strides = dense_strides(type.shape);
    for (int i = 0; i < type.rank(); ++i) target[i] += fmt::format(" * {}U", strides[i]);
    return fmt::format("atomicMax(winners + {}, static_cast<int>(i{}));", fmt::join(target, " + "),
                       axis);
  });
  add_kernel("scatter", type.shape, [&](KernelWriter& writer) {
    Index winner = index;
    winner[axis] = "static_cast<u32>(winners[flat])";
    const std::string kept = writer.read(node.inputs[0], index);
    const std::string chosen =
        fmt::format("winners[flat] < 0 ? {} : {}", kept, writer.read(node.inputs[2], winner));
    return writer.write(node.output(), index, {}, chosen) + ";";
  });
  return kernels;
}

}  // namespace besra::cuda
