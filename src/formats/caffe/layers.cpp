#include "formats/caffe/layers.hpp"

namespace besra::caffe {

Names LayerContext::values() const {
  Names names;
  for (const Blob& blob : bottoms) names.push_back(blob.value);
  return names;
}

int LayerContext::axis(int64_t stated) const {
  require(stated >= -rank() && stated < rank(), "its axis is {}, but the input has {} axes", stated,
          rank());
  return static_cast<int>(stated < 0 ? stated + rank() : stated);
}

Tensor LayerContext::weight(std::size_t index, Shape shape) const {
  require(index < weights.size(),
          "the caffemodel has {} blobs for it, but it needs {} or more. Do the two files belong "
          "together?",
          weights.size(), index + 1);
  const Tensor& blob = weights[index];
  const Shape wanted = shape;
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    *open = blob.size() / std::max<int64_t>(element_count(shape), 1);
  }
  require(blob.size() > 0 && element_count(shape) == blob.size(),
          "the caffemodel's blob {} has the shape {}, which does not fit {}", index, blob.shape(),
          wanted);
  return blob.reshaped(shape);
}

Ints read_pair(std::string_view name, Ints both, std::optional<int64_t> y, std::optional<int64_t> x,
               int64_t fallback) {
  require(both.size() <= 2, ErrorCode::kUnsupported, "'{}' has more than two axes", name);
  both.resize(2, both.empty() ? fallback : both[0]);
  return {y.value_or(both[0]), x.value_or(both[1])};
}

}  // namespace besra::caffe
