// Operators that move elements without looking at them.
#include <utility>

#include "core/limits.hpp"
#include "lower/operators.hpp"

namespace besra::lowering {
namespace {

Operand reshape_as_given(Context& c) {
  const Operand& x = c[0];
  const bool zero_copies = !c.flag("allowzero");
  Shape shape = c.has("shape") ? c.integers("shape") : c.constant_ints(1);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && zero_copies) shape[axis] = x.extent(axis);
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    const int64_t others = element_count(shape);
    *open = -1;
    // With no elements any extent would do, so match the extents that are not 0.
    const auto product = [](Shape extents) {
      std::erase_if(extents, [](int64_t extent) { return extent <= 0; });
      return element_count(extents);
    };
    require(others > 0 ? x.size() % others == 0 : x.size() == 0, "cannot reshape {} to {}",
            x.type(), shape);
    *open = others > 0 ? x.size() / others : product(x.shape()) / product(shape);
  }
  return reshape(x, std::move(shape));
}

Operand flatten_at_axis(Context& c) {
  const int rank = c[0].rank();
  const int64_t axis = c.integer("axis", 1);
  return flatten(c[0], axis == rank ? rank : normalize_axis(axis, rank));
}

Operand squeeze_axes(Context& c) {
  const Ints given = c.list(1, "axes").value_or(Ints{});
  Axes axes = normalize_axes(given, c[0].rank());
  for (int axis = 0; given.empty() && axis < c[0].rank(); ++axis) {
    if (c[0].extent(axis) == 1) axes.push_back(axis);
  }
  std::ranges::sort(axes);
  return squeeze(c[0], axes);
}

Operand unsqueeze_axes(Context& c) {
  const Ints given = c.has(1) ? c.constant_ints(1) : c.integers("axes");
  require(std::ssize(given) <= limits::kTensorRank, ErrorCode::kLimitExceeded,
          "{} axes are past the limit of {}", given.size(), limits::kTensorRank);
  Axes axes = normalize_axes(given, c[0].rank() + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  Shape shape = c[0].shape();
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(c[0], std::move(shape));
}

Operand permute(Context& c) {
  Ints reversed;
  for (int axis = c[0].rank() - 1; axis >= 0; --axis) reversed.push_back(axis);
  return transpose(c[0], normalize_axes(c.integers("perm", reversed), c[0].rank()));
}

Operand join(Context& c) {
  Operands parts = c.inputs();
  // PyTorch lets a tensor of shape [0] join anything.
  std::erase_if(parts, [](const Operand& part) { return part.shape() == Shape{0}; });
  if (parts.empty()) parts.push_back(c[0]);
  return concat(parts, c.axis(parts.front().rank()));
}

Operand split(Context& c) {
  const Operand& x = c[0];
  const int axis = c.axis(x.rank(), 0);
  const int64_t extent = x.extent(axis);
  c.expect("num_outputs", c.output_count());
  Ints sizes = c.list(1, "split").value_or(Ints{});
  if (sizes.empty()) {
    sizes.assign(c.output_count(), ceil_div(extent, c.output_count()));
    sizes.back() = extent - sizes.front() * (c.output_count() - 1);
  }
  require(std::ssize(sizes) == c.output_count(), "has {} outputs for {} parts", c.output_count(),
          sizes.size());
  Operands parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > extent - start) break;
    parts.push_back(slice(x, axis, start, size));
    start += size;
  }
  require(parts.size() == sizes.size() && start == extent, "cannot split axis {} of {} into {}",
          axis, x.type(), sizes);
  return c.set_outputs(parts);
}

Operand slice_ranges(Context& c) {
  const Operand& x = c[0];
  const Ints starts = c.has(1) ? c.constant_ints(1) : c.integers("starts");
  const Ints ends = c.has(2) ? c.constant_ints(2) : c.integers("ends");
  const std::optional<Ints> given_axes = c.list(3, "axes");
  const Axes axes = given_axes ? normalize_axes(*given_axes, x.rank())
                               : axes_between(0, std::min<int64_t>(x.rank(), std::ssize(starts)));
  const Ints steps = c.has(4) ? c.constant_ints(4) : Ints(starts.size(), 1);
  require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "its starts, ends, axes and steps differ in number");

  return slice_axes(x, starts, ends, axes, steps);
}

Operand tile(Context& c) {
  const Ints repeats = c.constant_ints(1);
  Operand x = c[0];
  require(std::ssize(repeats) == x.rank(), "{} repeats do not fit {}", repeats.size(), x.type());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape shape = x.shape();
    shape[axis] *= element_count({repeats[axis]});
    if (x.extent(axis) == 1) {
      x = expand(x, shape);
    } else {
      const Operand rows = unsqueeze(flatten(x, axis), 1);
      x = reshape(expand(rows, {rows.extent(0), repeats[axis], rows.extent(2)}), shape);
    }
  }
  return x;
}

enum PadMode { kConstant, kReflect, kEdge, kWrap };

/// Pads one axis with its own elements.
Operand pad_from_within(const Operand& x, int axis, int64_t before, int64_t after, PadMode mode) {
  const int64_t extent = x.extent(axis);
  require(extent > 0, "cannot pad the empty {} with its own elements", x.type());
  const int64_t period = mode == kWrap ? extent : std::max<int64_t>(2 * extent - 2, 1);
  const Tensor indices = x.emitter().allocate(DType::kI64, {before + extent + after});
  int64_t place = -before;
  for (int64_t& index : indices.values<int64_t>()) {
    const int64_t phase = (place % period + period) % period;
    index = phase < extent ? phase : period - phase;
    if (mode == kEdge) index = std::clamp<int64_t>(place, 0, extent - 1);
    ++place;
  }
  return emit(op::Gather{axis}, {x, x.emitter().constant(indices)});
}

Operand pad_axes(Context& c) {
  Operand x = c[0];
  const auto mode = static_cast<PadMode>(c.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  const double value = c.has(2) && c[2].size() > 0 ? c.constant_real(2) : c.real("value", 0);
  const Ints pads = c.has(1) ? c.constant_ints(1) : c.integers("pads");
  const Axes axes =
      c.has(3) ? normalize_axes(c.constant_ints(3), x.rank()) : axes_between(0, x.rank());
  require(pads.size() == 2 * axes.size(), "{} pads do not fit {} axes", pads.size(), axes.size());

  const op::Pad none{Shape(x.rank(), 0), Shape(x.rank(), 0), value};
  op::Pad padding = none;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    int before = bounded(pads[i], "a pad", -limits::kTensorElements / 2);
    int after = bounded(pads[i + axes.size()], "a pad", -limits::kTensorElements / 2);
    // Cropping may pass the data, into the padding at the other end.
    const auto extent = static_cast<int>(x.extent(axes[i]));
    if (before < -extent && after > 0) after += std::exchange(before, -extent) + extent;
    if (after < -extent && before > 0) before += std::exchange(after, -extent) + extent;
    x = pad(x, axes[i], std::min(before, 0), std::min(after, 0));
    if (mode == kConstant) {
      padding.before[axes[i]] = std::max(before, 0);
      padding.after[axes[i]] = std::max(after, 0);
    } else if (before > 0 || after > 0) {
      x = pad_from_within(x, axes[i], std::max(before, 0), std::max(after, 0), mode);
    }
  }
  return padding.before == none.before && padding.after == none.after ? x : emit(padding, {x});
}

Operand center_crop_pad(Context& c) {
  Operand x = c[0];
  const Axes axes =
      c.has("axes") ? normalize_axes(c.integers("axes"), x.rank()) : axes_between(0, x.rank());
  const Ints sizes = c.constant_ints(1);
  require(sizes.size() == axes.size(), "{} sizes do not fit {} axes", sizes.size(), axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int64_t growth = bounded(sizes[i], "a size", 0) - x.extent(axes[i]);
    x = pad(x, axes[i], growth / 2, growth - growth / 2);
  }
  return x;
}

struct Blocks {
  Operand pixels;  ///< Channels last.
  int64_t n, h, w, channels, size;
  bool channel_major;  ///< A block's elements lie side by side among the channels.
};

Blocks read_blocks(Context& c) {
  const Operand x = channels_last(c[0]);
  return {x,
          x.extent(0),
          x.extent(1),
          x.extent(2),
          x.extent(3),
          bounded(c.integer("blocksize"), "blocksize", 1),
          c.choice("mode", {"DCR", "CRD"}) == 1};
}

Operand depth_to_space(Context& c) {
  const auto [x, n, h, w, channels, size, channel_major] = read_blocks(c);
  const int64_t depth = channels / (size * size);
  const Operand moved =
      channel_major ? transpose(reshape(x, {n, h, w, depth, size, size}), {0, 1, 4, 2, 5, 3})
                    : transpose(reshape(x, {n, h, w, size, size * depth}), {0, 1, 3, 2, 4});
  return channels_first(reshape(moved, {n, h * size, w * size, depth}));
}

Operand space_to_depth(Context& c) {
  const auto [x, n, h, w, channels, size, channel_major] = read_blocks(c);
  const Operand blocks = reshape(x, {n, h / size, size, w / size, size, channels});
  const Operand moved =
      transpose(blocks, channel_major ? Axes{0, 1, 3, 5, 2, 4} : Axes{0, 1, 3, 2, 4, 5});
  return channels_first(reshape(moved, {n, h / size, w / size, channels * size * size}));
}

}  // namespace

Operand slice_axes(const Operand& x, const Ints& starts, const Ints& ends, const Axes& axes,
                   const Ints& steps) {
  const op::Slice whole{Shape(x.rank(), 0), Shape(x.rank(), 1), x.shape()};
  op::Slice part = whole;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    require(steps[i] != 0, "a step is 0");
    const int64_t extent = x.extent(axes[i]);
    if (extent == 0) continue;
    const int64_t step = std::clamp(steps[i], -extent, extent);
    const auto place = [&](int64_t index, int64_t lowest) {
      return std::clamp(index < 0 ? index + extent : index, lowest, step > 0 ? extent : extent - 1);
    };
    const int64_t start = place(starts[i], 0);
    const int64_t reach = step > 0 ? place(ends[i], 0) - start : start - place(ends[i], -1);
    const int64_t count = reach > 0 ? ceil_div(reach, std::abs(step)) : 0;
    part.start[axes[i]] = count > 0 ? start : 0;
    part.step[axes[i]] = count > 1 ? step : 1;
    part.shape[axes[i]] = count;
  }
  return part == whole ? x : emit(part, {x});
}

OperatorTable shape_operators() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Concat", join},
      {"DepthToSpace", depth_to_space},
      {"Expand",
       [](Context& c) { return expand(c[0], broadcast(c[0].shape(), c.constant_ints(1))); }},
      {"Flatten", flatten_at_axis},
      {"Pad", pad_axes},
      {"Reshape", reshape_as_given},
      {"Slice", slice_ranges},
      {"SpaceToDepth", space_to_depth},
      {"Split", split},
      {"Squeeze", squeeze_axes},
      {"Tile", tile},
      {"Transpose", permute},
      {"Unsqueeze", unsqueeze_axes},
  };
}

}  // namespace besra::lowering
