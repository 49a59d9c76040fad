// Shape inference: each operator's rule for its inputs and outputs. Back ends rely on these checks.
#include <algorithm>
#include <functional>

#include "core/limits.hpp"
#include "graph/ops.hpp"

namespace besra {
namespace {

using Inputs = std::span<const TensorType>;

void expect_count(Inputs in, std::size_t count) {
  require(in.size() == count, "needs {} inputs, not {}", count, in.size());
}

void expect_dtype(const TensorType& type, DType dtype) {
  require(type.dtype == dtype, "needs {}, not {}", name_of(dtype), type);
}

void expect_floats(const TensorType& type, int rank) {
  require(type.dtype == DType::kF32 && type.rank() == rank, "needs f32 of rank {}, not {}", rank,
          type);
}

void expect_image(const TensorType& type, bool may_be_bytes) {
  const bool is_bytes = type.dtype == DType::kI8 || type.dtype == DType::kU8;
  if (!may_be_bytes || !is_bytes || type.rank() != 4) expect_floats(type, 4);
}

void expect_axis(const TensorType& type, int axis) {
  require(0 <= axis && axis < type.rank(), "axis {} is outside {}", axis, type);
}

Shape broadcast_all(Inputs in) {
  Shape shape = in[0].shape;
  for (const TensorType& type : in) {
    require(type.rank() == in[0].rank(), "{} and {} differ in rank", in[0], type);
    shape = broadcast(shape, type.shape);
  }
  return shape;
}

/// The only input, which has `axis`.
TensorType along(Inputs in, int axis) {
  expect_count(in, 1);
  expect_axis(in[0], axis);
  return in[0];
}

TensorType slid(const op::Window& window, const TensorType& x, int64_t channels) {
  return {x.dtype,
          {x.shape[0], window.positions(0, x.shape[1]), window.positions(1, x.shape[2]), channels}};
}

void expect_element_indices(const TensorType& x, const TensorType& indices, int axis) {
  expect_axis(x, axis);
  expect_dtype(indices, DType::kI64);
  bool fits = indices.rank() == x.rank() && (x.shape[axis] > 0 || indices.size() == 0);
  for (int i = 0; fits && i < x.rank(); ++i) fits = i == axis || indices.shape[i] <= x.shape[i];
  require(fits, "the indices {} do not fit {}", indices, x);
}

TensorType infer(const op::Unary& unary, Inputs in) {
  expect_count(in, 1);
  using enum op::Unary::Kind;
  const bool takes_integers = unary.kind == kIdentity || unary.kind == kRelu || unary.kind >= kNeg;
  if (!takes_integers) expect_dtype(in[0], DType::kF32);
  return in[0];
}

TensorType infer(const op::Binary& binary, Inputs in) {
  expect_count(in, 2);
  expect_dtype(in[1], in[0].dtype);
  using enum op::Binary::Kind;
  require(binary.kind < kAnd || binary.kind > kXor || !is_float(in[0].dtype),
          "needs bools or integers, not {}", in[0]);
  return {binary.kind >= kEqual ? DType::kBool : in[0].dtype, broadcast_all(in)};
}

TensorType infer(const op::Select&, Inputs in) {
  expect_count(in, 3);
  expect_dtype(in[0], DType::kBool);
  expect_dtype(in[2], in[1].dtype);
  return {in[1].dtype, broadcast_all(in)};
}

TensorType infer(const op::Cast& cast, Inputs in) {
  expect_count(in, 1);
  return {cast.to, in[0].shape};
}

TensorType infer(const op::Conv& conv, Inputs in) {
  expect_count(in, conv.residual == op::Conv::kNoResidual ? 3 : 4);
  const op::Integers& integers = conv.integers;
  const bool sums_integers = !integers.sum_scales.empty();
  expect_image(in[0], sums_integers);
  expect_image(in[1], sums_integers);
  expect_dtype(in[1], in[0].dtype == DType::kF32 ? DType::kF32 : DType::kI8);
  expect_floats(in[2], 1);
  const Shape& weights = in[1].shape;
  require(conv.groups > 0 && in[1].size() > 0 && weights[0] % conv.groups == 0 &&
              weights[1] * conv.groups == in[0].shape[3],
          "the weights {} in {} groups do not fit an input of {} channels", in[1], conv.groups,
          in[0].shape[3]);
  require(weights[2] == conv.window.size[0] && weights[3] == conv.window.size[1],
          "the weights {} do not fit a window of {}", in[1], conv.window.size);
  require(in[2].shape[0] == weights[0], "the bias {} does not fit the weights {}", in[2], in[1]);
  TensorType out = slid(conv.window, in[0], weights[0]);
  out.dtype = integers.residual.dtype;
  if (in.size() == 4) require(in[3] == out, "the residual {} does not fit {}", in[3], out);
  out.dtype = integers.output.dtype;
  return out;
}

TensorType infer(const op::Pool& pool, Inputs in) {
  expect_count(in, 1);
  expect_image(in[0], pool.kind == op::Pool::kMax);
  return slid(pool.window, in[0], in[0].shape[3]);
}

TensorType infer(const op::Upsample& upsample, Inputs in) {
  expect_count(in, 1);
  require(in[0].rank() == 4, "needs rank 4, not {}", in[0]);
  TensorType out = in[0];
  for (const int axis : {0, 1}) {
    require(upsample.factor[axis] > 0, "needs positive factors, not {}", upsample.factor);
    out.shape[axis + 1] *= upsample.factor[axis];
  }
  return out;
}

TensorType infer(const op::Resample& resample, Inputs in) {
  expect_count(in, 3);
  expect_axis(in[0], resample.axis);
  expect_dtype(in[0], DType::kF32);
  expect_dtype(in[1], DType::kI32);
  expect_floats(in[2], 2);
  require(in[1].shape == in[2].shape, "the indices {} and weights {} differ", in[1], in[2]);
  require(in[0].shape[resample.axis] > 0, "cannot resize the empty {}", in[0]);
  TensorType out = in[0];
  out.shape[resample.axis] = in[1].shape[0];
  return out;
}

TensorType infer(const op::GridSample&, Inputs in) {
  expect_count(in, 2);
  expect_floats(in[0], 4);
  expect_floats(in[1], 4);
  require(in[0].size() > 0 && in[1].shape[0] == in[0].shape[0] && in[1].shape[3] == 2,
          "the grid {} does not fit {}", in[1], in[0]);
  return {DType::kF32, {in[0].shape[0], in[1].shape[1], in[1].shape[2], in[0].shape[3]}};
}

TensorType infer(const op::MatMul&, Inputs in) {
  expect_count(in, 2);
  expect_dtype(in[1], in[0].dtype);
  const Shape& a = in[0].shape;
  const Shape& b = in[1].shape;
  require(a.size() >= 2 && a.size() == b.size() && a.back() == b.end()[-2],
          "cannot multiply {} by {}", in[0], in[1]);
  Shape shape = broadcast({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  shape.insert(shape.end(), {a.end()[-2], b.back()});
  return {in[0].dtype, shape};
}

TensorType infer(const op::Softmax& softmax, Inputs in) {
  TensorType out = along(in, softmax.axis);
  expect_dtype(out, DType::kF32);
  return out;
}

TensorType infer(const op::LayerNorm&, Inputs in) {
  expect_count(in, 3);
  expect_dtype(in[0], DType::kF32);
  expect_axis(in[0], 0);
  const TensorType row{DType::kF32, {in[0].shape.back()}};
  require(in[1] == row && in[2] == row, "the scale {} and bias {} do not fit {}", in[1], in[2],
          in[0]);
  return in[0];
}

TensorType infer(const op::Reduce& reduce, Inputs in) {
  expect_count(in, 1);
  require(std::ranges::adjacent_find(reduce.axes, std::greater_equal()) == reduce.axes.end(),
          "the axes {} repeat or are out of order", reduce.axes);
  TensorType out = in[0];
  for (const int axis : reduce.axes) {
    expect_axis(out, axis);
    out.shape[axis] = 1;
  }
  return out;
}

TensorType infer(const op::TopK& top, Inputs in) {
  TensorType out = along(in, top.axis);
  require(0 <= top.k && top.k <= out.shape[top.axis], "cannot take {} along axis {} of {}", top.k,
          top.axis, out);
  out.shape[top.axis] = top.k;
  return out;
}

TensorType infer(const op::CumSum& sum, Inputs in) { return along(in, sum.axis); }

TensorType infer(const op::Reshape& reshape, Inputs in) {
  expect_count(in, 1);
  require(element_count(reshape.shape) == in[0].size(), "cannot reshape {} to {}", in[0],
          reshape.shape);
  return {in[0].dtype, reshape.shape};
}

TensorType infer(const op::Transpose& transpose, Inputs in) {
  expect_count(in, 1);
  std::vector<int> sorted = transpose.order;
  std::ranges::sort(sorted);
  bool valid = std::ssize(sorted) == in[0].rank();
  for (int i = 0; valid && i < in[0].rank(); ++i) valid = sorted[i] == i;
  require(valid, "{} is not an order of the axes of {}", transpose.order, in[0]);
  TensorType out = in[0];
  for (int i = 0; i < out.rank(); ++i) out.shape[i] = in[0].shape[transpose.order[i]];
  return out;
}

TensorType infer(const op::Slice& slice, Inputs in) {
  expect_count(in, 1);
  const Shape& from = in[0].shape;
  bool fits = slice.start.size() == from.size() && slice.step.size() == from.size() &&
              slice.shape.size() == from.size();
  for (std::size_t i = 0; fits && i < from.size(); ++i) {
    if (slice.shape[i] == 0) continue;
    const auto inside = [&](int64_t index) { return 0 <= index && index < from[i]; };
    fits = inside(slice.start[i]) && inside(slice.shape[i] - 1) && slice.step[i] != 0 &&
           slice.step[i] >= -from[i] && slice.step[i] <= from[i] &&
           inside(slice.start[i] + (slice.shape[i] - 1) * slice.step[i]);
  }
  require(fits, "cannot take {} from {} at {} in steps of {}", slice.shape, in[0], slice.start,
          slice.step);
  return {in[0].dtype, slice.shape};
}

TensorType infer(const op::Concat& concat, Inputs in) {
  require(!in.empty(), "needs at least one input");
  TensorType out = along(in.first(1), concat.axis);
  for (const TensorType& part : in.subspan(1)) {
    TensorType expected = out;
    if (part.rank() == out.rank()) expected.shape[concat.axis] = part.shape[concat.axis];
    require(part == expected, "cannot join {} and {} along axis {}", in[0], part, concat.axis);
    out.shape[concat.axis] += part.shape[concat.axis];
  }
  return out;
}

TensorType infer(const op::Expand& expand, Inputs in) {
  expect_count(in, 1);
  require(expand.shape.size() == in[0].shape.size() &&
              broadcast(in[0].shape, expand.shape) == expand.shape,
          "cannot expand {} to {}", in[0], expand.shape);
  return {in[0].dtype, expand.shape};
}

TensorType infer(const op::Pad& pad, Inputs in) {
  expect_count(in, 1);
  TensorType out = in[0];
  require(pad.before.size() == out.shape.size() && pad.after.size() == out.shape.size(),
          "the padding {}, {} does not fit {}", pad.before, pad.after, out);
  for (int i = 0; i < out.rank(); ++i) {
    out.shape[i] += element_count({pad.before[i]}) + element_count({pad.after[i]});
  }
  return out;
}

TensorType infer(const op::Gather& gather, Inputs in) {
  expect_count(in, 2);
  expect_axis(in[0], gather.axis);
  expect_dtype(in[1], DType::kI64);
  require(in[0].shape[gather.axis] > 0 || in[1].size() == 0, "cannot index the empty {}", in[0]);
  TensorType out = in[0];
  out.shape.insert(out.shape.erase(out.shape.begin() + gather.axis), in[1].shape.begin(),
                   in[1].shape.end());
  return out;
}

TensorType infer(const op::GatherElements& gather, Inputs in) {
  expect_count(in, 2);
  expect_element_indices(in[0], in[1], gather.axis);
  return {in[0].dtype, in[1].shape};
}

TensorType infer(const op::ScatterElements& scatter, Inputs in) {
  expect_count(in, 3);
  expect_element_indices(in[0], in[1], scatter.axis);
  require(in[2] == TensorType{in[0].dtype, in[1].shape}, "the updates {} do not fit the indices {}",
          in[2], in[1]);
  return in[0];
}

bool is_permutation_of(const std::vector<int>& order, int64_t count) {
  std::vector<bool> seen(count);
  for (const int place : order) {
    if (place < 0 || place >= count || seen[place]) return false;
    seen[place] = true;
  }
  return std::ssize(order) == count;
}

TensorType infer(const op::Attention& attention, Inputs in) {
  if (in.size() != 4) expect_count(in, 3);
  const int64_t heads = attention.heads;
  const int64_t windows = attention.windows;
  require(heads > 0 && windows > 0 && attention.scale > 0,
          "needs heads, windows and a scale above 0");
  for (const TensorType& type : in.first(3)) {
    expect_floats(type, 3);
    require(type.size() > 0 && type.shape[0] == in[0].shape[0] && type.shape[1] % windows == 0 &&
                type.shape[2] % heads == 0,
            "cannot cut {} into {} windows and {} heads", type, windows, heads);
  }
  const Shape& queries = in[0].shape;
  const Shape& keys = in[1].shape;
  require(keys[2] == queries[2] && keys[1] == in[2].shape[1],
          "the keys {} do not fit the queries {} and the values {}", in[1], in[0], in[2]);
  require(attention.order.empty() ||
              (keys[1] == queries[1] && is_permutation_of(attention.order, keys[1])),
          "the order is not one of the rows of {} and {}", in[0], in[1]);
  if (in.size() == 4) {
    expect_floats(in[3], 5);
    const Shape scores{queries[0], windows, heads, queries[1] / windows, keys[1] / windows};
    require(broadcast(scores, in[3].shape) == scores, "the bias {} does not fit the scores", in[3]);
  }
  return {DType::kF32, {queries[0], queries[1], in[2].shape[2]}};
}

TensorType infer(const op::DeformableAttention& attention, Inputs in) {
  expect_count(in, 3);
  expect_floats(in[0], 3);
  expect_floats(in[1], 5);
  expect_floats(in[2], 4);
  int64_t pixels = 0;
  int64_t points = 0;
  for (const op::DeformableAttention::Level& level : attention.levels) {
    require(level.height > 0 && level.width > 0 && level.points > 0, "a level is empty");
    pixels += int64_t{level.height} * level.width;
    points += level.points;
  }
  const Shape& values = in[0].shape;
  const int64_t queries = in[2].shape[1];
  const int64_t heads = in[2].shape[2];
  require(in[0].size() > 0 && values[1] == pixels && heads > 0 && values[2] % heads == 0 &&
              in[1].shape == Shape{values[0], queries, heads, points, 2} &&
              in[2].shape == Shape{values[0], queries, heads, points},
          "the values {}, the places {} and the weights {} do not fit the levels", in[0], in[1],
          in[2]);
  return {DType::kF32, {values[0], queries, values[2]}};
}

TensorType infer(const op::RoiAlign& align, Inputs in) {
  require(!align.scales.empty(), "needs at least one map");
  expect_count(in, 2 + align.scales.size());
  expect_floats(in[0], 2);
  require(in[0].shape[1] == 4 && in[1] == TensorType{DType::kI64, {in[0].shape[0]}},
          "the boxes {} do not fit the images' numbers {}", in[0], in[1]);
  require(align.size[0] > 0 && align.size[1] > 0 && align.samples >= 0 &&
              align.samples <= op::RoiAlign::kMostSamples,
          "cannot make {} bins of {} samples a side", align.size, align.samples);
  for (const TensorType& map : in.subspan(2)) {
    expect_floats(map, 4);
    require(map.size() > 0 && map.shape[3] == in[2].shape[3], "cannot cut boxes from {}", map);
  }
  return {DType::kF32, {in[0].shape[0], align.size[0], align.size[1], in[2].shape[3]}};
}

TensorType infer(const op::Counted&, Inputs in) {
  expect_count(in, 2);
  expect_axis(in[0], 0);
  require(in[1] == TensorType{DType::kI64, {}}, "needs one i64 as its count, not {}", in[1]);
  return in[0];
}

void expect_quantization(Inputs in) {
  expect_count(in, 3);
  expect_dtype(in[1], DType::kF32);
  require(!is_float(in[2].dtype) && broadcast_all(in) == in[0].shape,
          "the scale {} and zero point {} do not fit {}", in[1], in[2], in[0]);
}

TensorType infer(const op::Quantize&, Inputs in) {
  expect_quantization(in);
  expect_dtype(in[0], DType::kF32);
  return {in[2].dtype, in[0].shape};
}

TensorType infer(const op::Dequantize&, Inputs in) {
  expect_quantization(in);
  expect_dtype(in[0], in[2].dtype);
  return {DType::kF32, in[0].shape};
}

template <class T>
std::vector<TensorType> infer_all(const T& op, Inputs in) {
  return {infer(op, in)};
}

std::vector<TensorType> infer_all(const op::TopK& top, Inputs in) {
  const TensorType values = infer(top, in);
  return {values, {DType::kI64, values.shape}};
}

std::vector<TensorType> infer_all(const op::Compact&, Inputs in) {
  expect_count(in, 1);
  require(in[0].dtype == DType::kBool && in[0].rank() == 1, "needs a row of bools, not {}", in[0]);
  return {{DType::kI64, in[0].shape}, {DType::kI64, {}}};
}

std::vector<TensorType> infer_all(const op::Nms& nms, Inputs in) {
  expect_count(in, 2);
  expect_floats(in[0], 3);
  expect_floats(in[1], 3);
  const Shape& scores = in[1].shape;
  require(in[0].shape == Shape{scores[0], scores[2], 4}, "the boxes {} do not fit the scores {}",
          in[0], in[1]);
  require(0 < nms.limit && nms.limit <= scores[2] && nms.iou >= 0,
          "cannot keep {} of {} boxes at an IoU of {}", nms.limit, scores[2], nms.iou);
  return {{DType::kI64, {scores[0], scores[1], nms.limit}}, {DType::kI64, {scores[0], scores[1]}}};
}

std::vector<TensorType> infer_all(const op::Custom& custom, Inputs in) {
  return custom.prototype->infer(in);
}

}  // namespace

std::vector<TensorType> infer_types(const Op& op, std::span<const TensorType> inputs) {
  std::vector outputs = std::visit([&](const auto& held) { return infer_all(held, inputs); }, op);
  for (const TensorType& out : outputs) {
    element_count(out.shape);  // Throws past the limit.
    require(out.rank() <= limits::kTensorRank, ErrorCode::kLimitExceeded,
            "{} is past the limit of {} axes", out, limits::kTensorRank);
  }
  return outputs;
}

}  // namespace besra
