// The operations that only move elements, or make them up.

#include "core/limits.hpp"
#include "formats/tensorflow/operation.hpp"
#include "network/split.hpp"

namespace besra::tensorflow {
namespace {

using T = Translator&;
using Op = const Operation&;

constexpr int64_t kBeforeStart = std::numeric_limits<int64_t>::min();

int64_t axis_in(T t, const std::string& value) {
  const Ints axes = t.constant_ints(value);
  require(axes.size() == 1, "needs one axis, not {}", axes.size());
  return axes[0];
}

int count_in(Op op, std::string_view name) {
  return static_cast<int>(std::clamp<int64_t>(op.integer(name), 0, limits::kNodes + 1));
}

Names concat(T t, Op op) {
  require(op.inputs.size() >= 2, "needs values and an axis");
  Names parts = op.inputs;
  const auto axis = op.type == "Concat" ? parts.begin() : parts.end() - 1;
  const int64_t along = axis_in(t, *axis);
  parts.erase(axis);
  return {t.w.concat(parts, along)};
}

Names pack(T t, Op op) {
  Names parts;
  for (const std::string& part : op.inputs)
    parts.push_back(t.w.unsqueeze(part, {op.integer("axis")}));
  return {t.w.concat(parts, op.integer("axis"))};
}

Names unpack(T t, Op op) {
  const int64_t axis = op.integer("axis");
  Names parts = t.w.add_many("Split", {op[0]}, count_in(op, "num"), {{"axis", axis}});
  for (std::string& part : parts) part = t.w.squeeze(part, {axis});
  return parts;
}

Names split(T t, Op op) {
  return t.w.add_many("Split", {op[1]}, count_in(op, "num_split"), {{"axis", axis_in(t, op[0])}});
}

Names split_unevenly(T t, Op op) {
  return split_by_sizes(t.w, op[0], axis_in(t, op[2]), t.index_list(op[1]),
                        count_in(op, "num_split"));
}

Names slice(T t, Op op) {
  Writer& w = t.w;
  const std::string starts = t.index_list(op[1]);
  const std::string sizes = t.index_list(op[2]);
  const std::string ends = w.add("Where", {w.add("Less", {sizes, w.integer(0)}),
                                           w.integer(Writer::kEnd), w.add("Add", {starts, sizes})});
  return {w.add("Slice", {op[0], starts, ends})};
}

/// Each entry becomes an axis: new ones are added first, and shrunk ones dropped last. The entries
/// after an ellipsis count from the end.
Names strided_slice(T t, Op op) {
  Writer& w = t.w;
  require(!op.flag("offset"), ErrorCode::kUnsupported, "Besra lacks ends that are offsets");
  const Ints strides = t.constant_ints(op[3]);
  require(strides.size() < 32, "has {} entries", strides.size());
  const std::string begins = t.index_list(op[1]);
  const std::string ends = t.index_list(op[2]);
  Ints added, shrunk, axes, steps;
  Names starts, stops;
  int64_t shift = 0;
  for (int64_t i = 0; i < std::ssize(strides); ++i) {
    const auto in = [&](const char* mask) { return (op.integer(mask) >> i & 1) != 0; };
    const auto entry = [&](const std::string& list) { return w.slice(list, 0, i, i + 1); };
    const bool forwards = strides[i] > 0;
    if (in("ellipsis_mask")) {
      shift = std::ssize(strides);
    } else if (in("new_axis_mask")) {
      added.push_back(i - shift);
    } else if (in("shrink_axis_mask")) {
      shrunk.push_back(i - shift);
      // One step from the start reaches past any extent.
      axes.push_back(i - shift);
      steps.push_back(limits::kTensorElements);
      starts.push_back(in("begin_mask") ? w.ints({0}) : entry(begins));
      stops.push_back(w.ints({Writer::kEnd}));
    } else {
      axes.push_back(i - shift);
      steps.push_back(strides[i]);
      starts.push_back(in("begin_mask") ? w.ints({forwards ? 0 : -1}) : entry(begins));
      stops.push_back(in("end_mask") ? w.ints({forwards ? Writer::kEnd : kBeforeStart})
                                     : entry(ends));
    }
  }
  std::string y = added.empty() ? op[0] : w.unsqueeze(op[0], added);
  if (!axes.empty()) {
    y = w.add("Slice", {y, w.concat(starts, 0), w.concat(stops, 0), w.ints(axes), w.ints(steps)});
  }
  return {shrunk.empty() ? y : w.squeeze(y, shrunk)};
}

Names reverse(T t, Op op) {
  Writer& w = t.w;
  const Ints axes = t.constant_ints(op[1]);
  const std::string last = w.ints(Ints(axes.size(), -1));
  return {
      w.add("Slice", {op[0], last, w.ints(Ints(axes.size(), kBeforeStart)), w.ints(axes), last})};
}

Names pad(T t, Op op) {
  Writer& w = t.w;
  const std::string pads = t.index_list(w.transpose(op[1], {1, 0}));
  if (op.type != "MirrorPad") {
    return {w.add("Pad", {op[0], pads, op.inputs.size() > 2 ? op[2] : ""})};
  }
  // Mirroring with the edge is repeating it, as far as the first element.
  const bool with_edge = op.text("mode") == "SYMMETRIC";
  require(!with_edge || std::ranges::all_of(t.constant_ints(op[1]), [](auto n) { return n <= 1; }),
          ErrorCode::kUnsupported, "Besra lacks SYMMETRIC padding by more than 1");
  return {w.add("Pad", {op[0], pads}, {{"mode", with_edge ? "edge" : "reflect"}})};
}

Names squeeze(T t, Op op) {
  const Ints axes = op.integers("squeeze_dims");
  return {axes.empty() ? t.w.add("Squeeze", {op[0]}) : t.w.squeeze(op[0], axes)};
}

Names gather(T t, Op op) {
  Writer& w = t.w;
  const int64_t axis = op.inputs.size() > 2 ? axis_in(t, op[2]) : op.integer("axis");
  const int64_t batch_axes = op.integer("batch_dims");
  const std::string indices = w.cast(op[1], DType::kI64);
  if (batch_axes == 0) return {w.gather(op[0], indices, axis)};
  require(batch_axes == axis, ErrorCode::kUnsupported,
          "Besra needs batch_dims to be 0 or the axis");
  return {w.add("GatherND", {op[0], w.unsqueeze(indices, {-1})}, {{"batch_dims", batch_axes}})};
}

Names filled_like(T t, Op op) {
  const Tensor value = make_scalar(op.type == "OnesLike" ? 1.0F : 0.0F).to(op.dtype);
  return {t.w.add("Expand", {t.w.weight(value), t.w.add("Shape", {op[0]})})};
}

/// For the operations whose second input is a list of extents or axes.
Names with_list(T t, Op op, const char* type) {
  return {t.w.add(type, {op[0], t.index_list(op[1])})};
}

}  // namespace

std::span<const OperationKind> shape_operations() {
  static constexpr OperationKind kKinds[] = {
      {"BroadcastTo", [](T t, Op op) { return with_list(t, op, "Expand"); }},
      {"Concat", concat},
      {"ConcatV2", concat},
      {"ExpandDims", [](T t, Op op) { return with_list(t, op, "Unsqueeze"); }},
      {"Fill", [](T t, Op op) { return Names{t.w.add("Expand", {op[1], t.index_list(op[0])})}; }},
      {"Gather", gather},
      {"GatherNd",
       [](T t, Op op) {
         return Names{t.w.add("GatherND", {op[0], t.w.cast(op[1], DType::kI64)})};
       }},
      {"GatherV2", gather},
      {"IdentityN", [](T, Op op) { return op.inputs; }},
      {"MirrorPad", pad},
      {"OnesLike", filled_like},
      {"Pack", pack},
      {"Pad", pad},
      {"PadV2", pad},
      {"Range", [](T t, Op op) { return Names{t.w.add("Range", op.inputs)}; }},
      {"Rank",
       [](T t, Op op) {
         return Names{t.w.cast(t.w.add("Size", {t.w.add("Shape", {op[0]})}), DType::kI32)};
       }},
      {"Reshape", [](T t, Op op) { return with_list(t, op, "Reshape"); }},
      {"ReverseV2", reverse},
      {"Shape", [](T t, Op op) { return Names{t.w.cast(t.w.add("Shape", {op[0]}), op.dtype)}; }},
      {"Size", [](T t, Op op) { return Names{t.w.cast(t.w.add("Size", {op[0]}), op.dtype)}; }},
      {"Slice", slice},
      {"Split", split},
      {"SplitV", split_unevenly},
      {"Squeeze", squeeze},
      {"StridedSlice", strided_slice},
      {"Tile", [](T t, Op op) { return with_list(t, op, "Tile"); }},
      {"Transpose", [](T t, Op op) { return Names{t.w.transpose(op[0], t.constant_ints(op[1]))}; }},
      {"Unpack", unpack},
      {"ZerosLike", filled_like},
  };
  return kKinds;
}

}  // namespace besra::tensorflow
