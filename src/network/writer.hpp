#pragma once

#include <limits>

#include "network/builder.hpp"

namespace besra {

using Ints = std::vector<int64_t>;
using Names = std::vector<std::string>;

/// A NetworkBuilder with short forms for what importers of other frameworks write all the time.
class Writer : public NetworkBuilder {
 public:
  using Name = const std::string&;
  static constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

  /// Adds a layer with `count` outputs.
  Names add_many(std::string type, Names inputs, int count, Attributes attributes = {});
  /// `value` under a name that a head can look for.
  std::string named(Name value, Name name);
  /// The weight of that name, or no tensor.
  Tensor constant(Name value) const;
  const Network& network() const { return network_; }

  std::string integer(int64_t value) { return weight(make_scalar(value)); }
  std::string floats(const std::vector<float>& values) { return weight(make_vector(values)); }
  std::string cast(Name x, DType dtype);
  std::string transpose(Name x, Ints order);
  std::string reshape(Name x, const Ints& shape) { return add("Reshape", {x, ints(shape)}); }
  std::string squeeze(Name x, const Ints& axes) { return add("Squeeze", {x, ints(axes)}); }
  std::string unsqueeze(Name x, const Ints& axes) { return add("Unsqueeze", {x, ints(axes)}); }
  std::string concat(Names parts, int64_t axis);
  std::string gather(Name x, Name indices, int64_t axis = 0);
  std::string slice(Name x, int64_t axis, int64_t start, int64_t end = kEnd);
  std::string clip(Name x, float low, float high);
  std::string softmax(Name x, int64_t axis) { return add("Softmax", {x}, {{"axis", axis}}); }
  /// x scale + shift, without the steps that do nothing.
  std::string affine(std::string x, float scale, float shift = 0);
  /// x over the square root of its sum of squares along `axes`, plus `epsilon`.
  std::string unit_length(Name x, const Ints& axes, float epsilon);
  /// The extents of `x` from `first` up to, but without, `last`.
  std::string extents(Name x, int64_t first, int64_t last = kEnd);
  /// One extent, as a scalar.
  std::string extent(Name x, int64_t axis) { return gather(add("Shape", {x}), integer(axis)); }
};

/// A copy of `bytes`, which must be just the elements of `type`.
Tensor tensor_from_bytes(const TensorType& type, std::string_view bytes);

}  // namespace besra
