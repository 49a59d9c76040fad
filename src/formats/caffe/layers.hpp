#pragma once

#include "detect/head.hpp"
#include "formats/protobuf/message.hpp"
#include "network/writer.hpp"

namespace besra::caffe {

struct Blob {
  std::string value;
  int rank = 4;
};
using Blobs = std::vector<Blob>;

/// What one layer is written from.
struct LayerContext {
  Writer& w;
  Head& head;
  protobuf::Message param;  ///< Such as its convolution_param.
  Blobs bottoms;
  int tops = 1;
  std::vector<Tensor> weights;

  const std::string& x() const { return bottoms.front().value; }
  int rank() const { return bottoms.front().rank; }
  /// A top of the first bottom's rank.
  Blobs like_input(std::string value) const { return {{std::move(value), rank()}}; }
  Names values() const;
  /// The parameter `key`, counted from the front.
  int axis(protobuf::Key key, int fallback) const;
  /// The layer's blob `index`. An extent of -1 in `shape` takes what is left.
  Tensor weight(std::size_t index, Shape shape) const;
  /// Throws if the parameter has any of these fields, which change what the layer computes.
  void refuse(std::initializer_list<protobuf::Key> keys) const;
};

struct LayerKind {
  std::string_view type;  ///< In lower case and without underscores, to fit both syntaxes.
  const char* param;
  Blobs (*write)(LayerContext&);
};

std::span<const LayerKind> learned_layers();
std::span<const LayerKind> plain_layers();
std::span<const LayerKind> ssd_layers();

/// The (y, x) of a parameter that is given as `both` (once or twice), or as `y` and `x`.
Ints read_pair(const protobuf::Message& param, protobuf::Key both, protobuf::Key y, protobuf::Key x,
               int64_t fallback);
/// ONNX's attributes kernel_shape, strides and pads.
Attributes read_window(const protobuf::Message& param);

}  // namespace besra::caffe
