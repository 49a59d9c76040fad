// Follows a picture through the nodes that move its elements.

#include <ranges>

#include "heads/picture.hpp"

namespace besra::heads {
namespace {

using MaybePicture = std::optional<Picture>;

constexpr int kMostChannels = 16;
constexpr int kMostLimits = 16;

Picture in_patches(Picture picture) {
  picture.in_patches = true;
  return picture;
}

bool is_spatial(const Picture& picture, int axis) {
  return axis == picture.row_axis || axis == picture.column_axis;
}

Picture transposed(Picture picture, const std::vector<int>& order) {
  for (int* axis : {&picture.row_axis, &picture.column_axis, &picture.channel_axis}) {
    if (*axis >= 0) *axis = static_cast<int>(std::ranges::find(order, *axis) - order.begin());
  }
  return picture;
}

/// It may add or drop extents of 1, and join or part the rows and the columns.
Picture reshaped(const Picture& picture, const Shape& shape) {
  Picture result = picture;
  const auto [width, height] = picture.geometry.size;
  struct Part {
    int from;
    int* to;
    int64_t extent;
  };
  std::vector<Part> parts{{picture.row_axis, &result.row_axis, height},
                          {picture.column_axis, &result.column_axis, width}};
  result.channel_axis = -1;
  if (picture.channels.size() > 1)
    parts.push_back({picture.channel_axis, &result.channel_axis, std::ssize(picture.channels)});
  std::ranges::stable_sort(parts, {}, &Part::from);

  auto part = parts.begin();
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    if (part == parts.end()) return in_patches(picture);
    if (part->to == &result.row_axis && shape[axis] == int64_t{width} * height &&
        part + 1 != parts.end() && part[1].to == &result.column_axis) {
      *part++->to = axis;
    } else if (shape[axis] != part->extent) {
      return in_patches(picture);
    }
    *part++->to = axis;
  }
  return part == parts.end() ? result : in_patches(picture);
}

/// The picture whose elements along `axis` are those at `picks`.
MaybePicture picked(Picture picture, const Graph& graph, const Node& node, int axis, int64_t extent,
                    const Shape& picks) {
  const auto count = std::ssize(picks);
  const bool rises = std::ranges::is_sorted(picks);
  if (count == extent && rises && std::ranges::adjacent_find(picks) == picks.end()) return picture;
  if (count == 0) return std::nullopt;
  if (!is_spatial(picture, axis)) {
    if (count > kMostChannels || (axis != picture.channel_axis && picture.channels.size() > 1))
      return std::nullopt;
    std::vector<Channel> channels;
    for (const int64_t pick : picks) channels.push_back(picture.channels[pick]);
    picture.channels = std::move(channels);
    picture.channel_axis = axis;
    return picture;
  }
  if (picture.row_axis == picture.column_axis) return std::nullopt;
  // Reflected or repeated edges surround all of the elements in their order.
  const auto middle = std::ranges::search(picks, std::views::iota(int64_t{0}, extent));
  const int64_t step = ceil_div(extent, count);
  const bool scales = middle.empty() && rises && picks.front() < step &&
                      picks.back() >= extent - step && (count > extent || count * 3 <= extent * 2);
  const Picture::Pending pending = !middle.empty()            ? Picture::kPadding
                                   : scales && count < extent ? Picture::kSubsampling
                                                              : Picture::kNothing;
  return with_geometry(std::move(picture), graph, node,
                       scales ? Geometry::kScaled : Geometry::kMoved, pending,
                       {axis, picks.front(), picks.back()});
}

MaybePicture sliced(MaybePicture picture, const Graph& graph, const Node& node) {
  const auto& slice = *node.as<op::Slice>();
  for (int axis = 0; picture && axis < std::ssize(slice.shape); ++axis) {
    Shape picks(slice.shape[axis]);
    for (int64_t i = 0; i < std::ssize(picks); ++i)
      picks[i] = slice.start[axis] + i * slice.step[axis];
    picture =
        picked(*std::move(picture), graph, node, axis, graph.shape(node.inputs[0])[axis], picks);
  }
  return picture;
}

MaybePicture gathered(Picture picture, const Graph& graph, const Node& node) {
  const int axis = node.as<op::Gather>()->axis;
  const Tensor& indices = graph.constant(node.inputs[1]);
  if (!indices || indices.rank() > 1 || (indices.rank() == 0 && is_spatial(picture, axis)))
    return std::nullopt;
  const int64_t extent = graph.shape(node.inputs[0])[axis];
  Shape picks = to_vector<int64_t>(indices);
  for (int64_t& pick : picks)
    pick = std::clamp<int64_t>(pick < 0 ? pick + extent : pick, 0, extent - 1);
  const MaybePicture result = picked(std::move(picture), graph, node, axis, extent, picks);
  return result && indices.rank() == 0 ? reshaped(*result, graph.shape(node.output())) : result;
}

MaybePicture expanded(MaybePicture picture, const Graph& graph, const Node& node) {
  const Shape& from = graph.shape(node.inputs[0]);
  const Shape& to = graph.shape(node.output());
  for (int axis = 0; picture && axis < std::ssize(to); ++axis) {
    if (from[axis] == to[axis]) continue;
    if (to[axis] > kMostChannels) return std::nullopt;
    picture = picked(*std::move(picture), graph, node, axis, 1, Shape(to[axis], 0));
  }
  return picture;
}

/// Constant channels, such as coordinates, are the first layer's business.
MaybePicture padded(const Picture& picture, const Graph& graph, const Node& node, ValueId from,
                    const Shape& details) {
  const Shape& before = graph.shape(from);
  const Shape& after = graph.shape(node.output());
  // Padding that makes up for a crop blanks a part of the picture, and does not fit it to a size.
  const ValueId since = picture.geometry.since;
  const Node* crop = since == kNoValue ? nullptr : graph.produced_by<op::Slice>(since);
  if (crop != nullptr && before != after && graph.shape(crop->inputs[0]) == after)
    return std::nullopt;
  Picture result = picture;
  for (int axis = 0; axis < std::ssize(after); ++axis) {
    if (before[axis] == after[axis]) continue;
    result = is_spatial(picture, axis) && picture.row_axis != picture.column_axis
                 ? with_geometry(result, graph, node, Geometry::kMoved, Picture::kPadding, details)
                 : in_patches(result);
  }
  return result;
}

MaybePicture joined(const Graph& graph, const Node& node, const PictureOf& picture_of) {
  std::vector<ValueId> values = node.inputs;
  std::erase_if(values, [&](ValueId id) { return picture_of(id) == nullptr; });
  Picture result = *picture_of(values.front());
  if (values.size() == 1) return padded(result, graph, node, values.front(), {});
  const int axis = node.as<op::Concat>()->axis;
  const auto all = [&](const auto& holds) {
    return std::ranges::all_of(values, [&](ValueId id) { return holds(*picture_of(id)); });
  };
  if (all([&](const Picture& part) {
        return part.channels == result.channels && part.pending == Picture::kSubsampling &&
               part.before_pending.steps == result.before_pending.steps;
      }) &&
      values.size() > 3) {  // YOLO's Focus.
    result.geometry = result.before_pending;
    result.pending = Picture::kNothing;
    return in_patches(result);
  }
  const auto lines_up = [&](const Picture& part) {
    return !part.in_patches && part.geometry.steps == result.geometry.steps &&
           part.row_axis == result.row_axis && part.column_axis == result.column_axis &&
           (part.channel_axis == axis || part.channels.size() == 1);
  };
  if (is_spatial(result, axis) || graph.shape(node.output())[axis] > kMostChannels ||
      !all(lines_up))
    return std::nullopt;
  for (const ValueId id : values | std::views::drop(1)) {
    const Picture& part = *picture_of(id);
    std::ranges::copy(part.channels, std::back_inserter(result.channels));
    if (result.limits.size() < kMostLimits)
      std::ranges::copy(part.limits, std::back_inserter(result.limits));
    if (part.geometry.since != result.geometry.since) result.geometry.since = node.output();
  }
  result.channel_axis = axis;
  return values.size() < node.inputs.size() ? in_patches(result) : result;
}

}  // namespace

Picture with_geometry(Picture picture, const Graph& graph, const Node& node, Geometry::Kind kind,
                      Picture::Pending pending, const Shape& details) {
  Geometry& geometry = picture.geometry;
  if (std::exchange(picture.pending, pending) != pending) picture.before_pending = geometry;
  const Shape& shape = graph.shape(node.output());
  geometry.size = {static_cast<int>(shape[picture.column_axis]),
                   static_cast<int>(shape[picture.row_axis])};
  geometry.kind = std::max(geometry.kind, kind);
  geometry.steps.insert(geometry.steps.end(), {static_cast<int64_t>(node.op.index()),
                                               geometry.size.width, geometry.size.height});
  std::ranges::copy(details, std::back_inserter(geometry.steps));
  geometry.since = node.output();
  return picture;
}

MaybePicture rearranged(const Graph& graph, const Node& node, const PictureOf& picture_of) {
  if (node.as<op::Concat>() != nullptr) return joined(graph, node, picture_of);
  const Picture* picture = picture_of(node.inputs[0]);
  if (picture == nullptr) return std::nullopt;
  const auto* transpose = node.as<op::Transpose>();
  const auto* reshape = node.as<op::Reshape>();
  const auto* pad = node.as<op::Pad>();
  if (picture->in_patches) {
    return transpose != nullptr || reshape != nullptr || pad != nullptr ? MaybePicture(*picture)
                                                                        : std::nullopt;
  }
  if (transpose != nullptr) return transposed(*picture, transpose->order);
  if (reshape != nullptr) return reshaped(*picture, reshape->shape);
  if (pad != nullptr) return padded(*picture, graph, node, node.inputs[0], pad->before);
  if (node.as<op::Slice>() != nullptr) return sliced(*picture, graph, node);
  if (node.as<op::Gather>() != nullptr) return gathered(*picture, graph, node);
  if (node.as<op::Expand>() != nullptr) return expanded(*picture, graph, node);

  const auto* resample = node.as<op::Resample>();
  const bool resizes = resample != nullptr ? is_spatial(*picture, resample->axis)
                                           : node.as<op::Upsample>() != nullptr &&
                                                 is_spatial(*picture, 1) && is_spatial(*picture, 2);
  if (!resizes || picture->row_axis == picture->column_axis) return std::nullopt;
  return with_geometry(*picture, graph, node, Geometry::kScaled);
}

}  // namespace besra::heads
