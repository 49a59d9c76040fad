#include "backends/cuda/codegen/writer.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cuda/codegen/formulas.hpp"

namespace besra::cuda {
namespace {

constexpr int64_t kWidestAccessBytes = 16;
/// A load stalls its thread and a store does not.
constexpr double kLoadCost = 2;
constexpr double kStoreCost = 1;
/// On each multiprocessor, which leaves them 80 registers.
constexpr int kResidentThreads = 768;
constexpr int64_t kFewThreads = 100'000;

std::string literal_of(const Tensor& element) {
  if (!is_float(element.dtype())) {
    return fmt::format("static_cast<{}>({:#x}ULL)", name_of(element.dtype()),
                       static_cast<std::uint64_t>(to_vector<int64_t>(element)[0]));
  }
  const float value = to_vector<float>(element)[0];
  if (std::isfinite(value)) return fmt::format("({:.9e}F)", value);
  return fmt::format("__uint_as_float({:#x}U)", std::bit_cast<std::uint32_t>(value));
}

/// Whether a result is not finite whenever an element that it was made from is not.
bool keeps_infinities(const Graph& graph, const Node& node) {
  using op::Binary;
  const auto* binary = node.as<Binary>();
  if (binary == nullptr) return only_moves(node);
  if (binary->kind == Binary::kDiv) return static_cast<bool>(graph.constant(node.inputs[1]));
  return binary->kind == Binary::kAdd || binary->kind == Binary::kSub ||
         binary->kind == Binary::kMul;
}

}  // namespace

Index parameters(int rank) {
  Index index;
  for (int axis = 0; axis < rank; ++axis) index.push_back(fmt::format("i{}", axis));
  return index;
}

Index unflatten(const std::string& flat, const Shape& shape) {
  Index index(shape.size(), "0U");
  const int64_t count = element_count(shape);
  int64_t stride = 1;
  for (auto axis = std::ssize(shape) - 1; axis >= 0 && count > 0; stride *= shape[axis--]) {
    if (shape[axis] == 1) continue;
    index[axis] = stride == 1 ? flat : fmt::format("{} / {}U", flat, stride);
    if (stride * shape[axis] < count) index[axis] += fmt::format(" % {}U", shape[axis]);
    index[axis] = fmt::format("({})", index[axis]);
  }
  return index;
}

std::string literal(double value, DType dtype) { return literal_of(make_scalar(value).to(dtype)); }

std::string_view working_type(DType dtype) { return is_float(dtype) ? "f32" : "i64"; }

std::string KernelWriter::vector_type(ValueId id, Lanes lanes) const {
  return fmt::format("Vec<{}, {}>", name_of(graph_.type(id).dtype), lanes.width);
}

std::string KernelWriter::read(ValueId id, const Index& index, Lanes lanes) {
  const std::string_view type = name_of(graph_.type(id).dtype);
  if (graph_.type(id).size() == 0) return vector_type(id, lanes) + "{}";
  if (bound_.contains(id)) return bound_[id];
  if (const auto element = uniform_constant(id)) {
    return fmt::format("splat<{}, {}>({})", type, lanes.width, *element);
  }
  if (stored_as(id) == kNoValue) return compute(id, index, lanes);
  kernel_.accesses.push_back({.value = stored_as(id), .columns = row_length(shape(id))});
  return load(id, locate(id, index, lanes, 0), lanes);
}

std::optional<std::string> KernelWriter::read_one_of(std::span<const Choice> choices, Lanes lanes) {
  const auto form_of = [&](const Choice& choice) {
    const Place& place = layout_.places[stored_as(choice.id)];
    return std::pair(place.dtype,
                     lanes.axis < 0 ? 1 : strides_of(shape(choice.id), place)[lanes.axis]);
  };
  for (const Choice& choice : choices) {
    if (stored_as(choice.id) == kNoValue || bound_.contains(choice.id) ||
        form_of(choice) != form_of(choices.front())) {
      return std::nullopt;
    }
  }
  Footprint all{.chunk = lanes.width};
  for (auto number = choices.size(); number-- > 0;) {
    const Choice& choice = choices[number];
    const Footprint at = locate(choice.id, choice.index, lanes, 0);
    all.pointer = all.pointer.empty() ? at.pointer
                                      : fmt::format("either({}, {}, {})", choice.condition,
                                                    at.pointer, all.pointer);
    all.chunk = std::gcd(all.chunk, at.chunk);
    all.lane_stride = at.lane_stride;
    kernel_.accesses.push_back(
        {.value = stored_as(choice.id), .columns = row_length(shape(choice.id))});
  }
  return load(choices.front().id, all, lanes);
}

std::optional<std::string> KernelWriter::read_halves(ValueId id, const Index& index, Lanes lanes) {
  if (!is_stored(id) || !is_half(stored_as(id))) return std::nullopt;
  const Footprint at = locate(id, index, lanes, 0);
  if (at.chunk != lanes.width || at.chunk % 2 != 0) return std::nullopt;
  kernel_.accesses.push_back({.value = stored_as(id), .columns = row_length(shape(id))});
  return fmt::format("*reinterpret_cast<const Chunk<u32, {}>*>({})", at.chunk / 2, at.pointer);
}

/// The stored value that has the rows of `id`: itself, one that it reshapes, or kNoValue.
ValueId KernelWriter::stored_as(ValueId id) const {
  while (!layout_.places[id].is_stored) {
    const Node* reshape = graph_.produced_by<op::Reshape>(id);
    if (reshape == nullptr || row_length(shape(reshape->inputs[0])) != row_length(shape(id)) ||
        bound_.contains(reshape->inputs[0])) {
      return kNoValue;
    }
    id = reshape->inputs[0];
  }
  return id;
}

std::string KernelWriter::load(ValueId id, const Footprint& at, Lanes lanes) {
  cost_ += kLoadCost * static_cast<double>(lanes.width) / static_cast<double>(at.chunk);
  return fmt::format("load<{}, {}, {}, {}>({}{})", name_of(graph_.type(id).dtype), lanes.width,
                     at.chunk, at.lane_stride, at.pointer,
                     watches_loads_ && is_half(stored_as(id)) ? ", &watch" : "");
}

std::string KernelWriter::read_broadcast(ValueId id, Index index, Lanes lanes) {
  for (int axis = 0; axis < std::ssize(index); ++axis) {
    if (shape(id)[axis] != 1) continue;
    index[axis] = "0U";
    if (axis == lanes.axis) lanes = {};
  }
  return read(id, index, lanes);
}

std::string KernelWriter::compute(ValueId id, const Index& index, Lanes lanes) {
  const bool watches = watches_loads_ || !keeps_infinities(graph_, *graph_.producer(id));
  auto found = functions_.find({id, lanes, watches});
  if (found == functions_.end()) {
    const double outer_cost = std::exchange(cost_, 0);
    const bool outer_watches = std::exchange(watches_loads_, watches);
    const std::string body = body_of(id, lanes);
    watches_loads_ = outer_watches;
    // Numbered within the kernel, so that equal layers give equal source.
    const Function function{fmt::format("v{}", functions_.size()),
                            std::exchange(cost_, outer_cost)};
    Index declared = parameters(graph_.type(id).rank());
    for (std::string& parameter : declared) parameter.insert(0, "u32 ");
    add_function(
        fmt::format("{} {}({})", vector_type(id, lanes), function.name, fmt::join(declared, ", ")),
        body);
    found = functions_.emplace(std::tuple(id, lanes, watches), function).first;
  }
  cost_ += found->second.cost;
  return fmt::format("{}({})", found->second.name, fmt::join(index, ", "));
}

std::string KernelWriter::body_of(ValueId id, Lanes lanes) {
  if (auto body = formula(*this, *graph_.producer(id), lanes)) return std::move(*body);
  require(lanes.width > 1, ErrorCode::kInternal, "{} has no formula",
          name_of(graph_.producer(id)->op));
  Index index = parameters(graph_.type(id).rank());
  index[lanes.axis] += " + l";
  const std::string one = compute(id, index, {});
  cost_ *= static_cast<double>(lanes.width);
  return fmt::format("return each<{}, {}>([&](int l) {{ return {}[0]; }});",
                     name_of(graph_.type(id).dtype), lanes.width, one);
}

std::optional<std::string> KernelWriter::uniform_constant(ValueId id) const {
  const Tensor& constant = graph_.constant(id);
  if (!constant) return std::nullopt;
  const std::size_t size = size_of(constant.dtype());
  const auto* bytes = static_cast<const std::byte*>(constant.data());
  if (std::memcmp(bytes, bytes + size, constant.byte_size() - size) != 0) return std::nullopt;
  return literal_of(Tensor::borrow(constant.dtype(), {}, constant.data()));
}

std::string KernelWriter::write(ValueId id, const Index& index, Lanes lanes,
                                const std::string& vector) {
  return write_part(id, 0, 0, row_length(shape(id)), index, lanes, vector);
}

std::string KernelWriter::write_part(ValueId id, int axis, int64_t start, int64_t columns,
                                     const Index& index, Lanes lanes, const std::string& vector) {
  const Place& place = layout_.places[id];
  const int last = graph_.type(id).rank() - 1;
  // Whole vectors, padding included, spare the memory system from merging partial ones.
  if (place.is_padded && lanes == lanes_along(last, shape(id)[last])) {
    lanes = {last, place.row_stride};
  }
  const int64_t shift = start == 0 ? 0 : start * strides_of(shape(id), place)[axis];
  const Footprint at = locate(id, index, lanes, shift);
  kernel_.accesses.push_back(
      {.value = id, .writes = true, .first_column = axis == last ? start : 0, .columns = columns});
  cost_ += kStoreCost * static_cast<double>(lanes.width) / static_cast<double>(at.chunk);
  return fmt::format("store<{}, {}, {}>({}, {})", lanes.width, at.chunk, at.lane_stride, at.pointer,
                     vector);
}

KernelWriter::Footprint KernelWriter::locate(ValueId id, const Index& index, Lanes lanes,
                                             int64_t shift) {
  const Place& place = layout_.places[stored_as(id)];
  const Shape strides = strides_of(shape(id), place);
  Footprint result{.lane_stride = lanes.axis < 0 ? 1 : strides[lanes.axis]};
  int64_t alignment = std::gcd(place.offset + shift, place.image_stride);
  std::string offset = fmt::format("{}U", shift);
  for (int axis = 0; axis < std::ssize(strides); ++axis) {
    if (shape(id)[axis] == 1) continue;
    offset += fmt::format(" + ({}) * {}U", index[axis], strides[axis]);
    if (axis != lanes.axis) alignment = std::gcd(alignment, strides[axis]);
  }
  if (result.lane_stride == 1) {
    const int64_t widest = kWidestAccessBytes / static_cast<int64_t>(size_of(place.dtype));
    result.chunk = std::gcd(std::gcd(lanes.width, widest), alignment);
  }
  // Signed, because NVRTC 13.0 may take a constant out of the sum and add it after widening. With a
  // negative step, the rest can then be below zero.
  result.pointer =
      fmt::format("reinterpret_cast<{}*>({}) + u64{{blockIdx.y}} * {} + i32({})",
                  name_of(place.dtype), address(stored_as(id)), place.image_stride, offset);
  return result;
}

std::string KernelWriter::address(ValueId id) {
  std::vector<ValueId>& operands = kernel_.operands;
  const auto position = std::ranges::find(operands, id) - operands.begin();
  if (position == std::ssize(operands)) operands.push_back(id);
  return fmt::format("operands.at[{}]", position);
}

std::string KernelWriter::scratch(std::size_t bytes) {
  kernel_.scratch_bytes = round_up(static_cast<int64_t>(bytes), kWidestAccessBytes);
  kernel_.accesses.push_back({.writes = true, .columns = 1});
  return fmt::format("({} + u64{{blockIdx.y}} * {})", address(kNoValue), kernel_.scratch_bytes);
}

void KernelWriter::add_scratch(std::size_t bytes) {
  add_function("char* scratch()", fmt::format("return {};", scratch(bytes)));
}

void KernelWriter::add_constant(std::string_view name, int64_t value) {
  add_member(fmt::format("static constexpr u32 {} = {};", name, value));
}

void KernelWriter::add_function(std::string_view signature, std::string_view body) {
  add_member(fmt::format("__forceinline__ {} const {{\n    {}\n  }}", signature, body));
}

GeneratedKernel KernelWriter::finish(const std::string& entry, std::string_view header,
                                     std::string_view statement, int64_t blocks, int threads) && {
  constexpr std::string_view kFrame = R"(#include "backends/cuda/kernels/math.cuh"
#include "backends/cuda/kernels/roi_align.cuh"
#include "backends/cuda/kernels/{header}"
using namespace besra::cuda;
struct Io {{
  Operands<{count}> operands;
  mutable Watch watch;
{members}}};
extern "C" __global__ void __launch_bounds__({bounds}) {entry}_kernel(Operands<{count}> operands, int* alarms) {{
  await_inputs();
  release_dependents();
  const Io io{{operands}};
  {statement}
  if (io.watch.is_alarmed()) alarms[blockIdx.y] = 1;
}}
)";
  // Left to itself, the compiler saves registers by making loads wait for each other. That gains
  // nothing where all the blocks are resident anyway.
  const std::string bounds =
      blocks * threads * images_ <= kFewThreads
          ? fmt::format("{}, {}", threads, std::max(1, kResidentThreads / threads))
          : std::to_string(threads);
  kernel_.source = {
      entry + "_kernel",
      fmt::format(kFrame, fmt::arg("header", header), fmt::arg("count", kernel_.operands.size()),
                  fmt::arg("members", members_), fmt::arg("bounds", bounds),
                  fmt::arg("entry", entry), fmt::arg("statement", statement))};
  kernel_.blocks = blocks;
  kernel_.threads = threads;
  return std::move(kernel_);
}

}  // namespace besra::cuda
