#pragma once

#include <optional>

#include "detect/head.hpp"
#include "formats/protobuf/binary.hpp"
#include "network/writer.hpp"
#include "prototxt.pb.h"

namespace besra::caffe {

using protobuf::vector_of;

struct Blob {
  std::string value;
  int rank = 4;
};
using Blobs = std::vector<Blob>;

/// What one layer is written from.
struct LayerContext {
  Writer& w;
  Head& head;
  const schema::Layer& layer;
  Blobs bottoms;
  int tops = 1;
  std::vector<Tensor> weights;

  const std::string& x() const { return bottoms.front().value; }
  int rank() const { return bottoms.front().rank; }
  /// A top of the first bottom's rank.
  Blobs like_input(std::string value) const { return {{std::move(value), rank()}}; }
  Names values() const;
  /// An axis of the first bottom, counted from the front.
  int axis(int64_t stated) const;
  /// The layer's blob `index`. An extent of -1 in `shape` takes what is left.
  Tensor weight(std::size_t index, Shape shape) const;
};

struct LayerKind {
  std::string_view type;  ///< In lower case and without underscores, to fit both syntaxes.
  const char* param;      ///< The field of the layer that holds its parameters.
  Blobs (*write)(LayerContext&);
};

std::span<const LayerKind> learned_layers();
std::span<const LayerKind> plain_layers();
std::span<const LayerKind> ssd_layers();

/// Nothing unless `stated`.
template <class T>
std::optional<T> if_stated(bool stated, T value) {
  return stated ? std::optional(value) : std::nullopt;
}

/// The (y, x) of a parameter that is given as `both` (once or twice), or as `y` and `x`.
Ints read_pair(std::string_view name, Ints both, std::optional<int64_t> y, std::optional<int64_t> x,
               int64_t fallback);

/// Of a convolution or a pooling.
template <class Param>
Ints read_pad(const Param& p) {
  return read_pair("pad", vector_of(p.pad()), if_stated(p.has_pad_h(), p.pad_h()),
                   if_stated(p.has_pad_w(), p.pad_w()), 0);
}

/// ONNX's attributes kernel_shape, strides and pads.
template <class Param>
Attributes read_window(const Param& p) {
  const Ints kernel = read_pair("kernel_size", vector_of(p.kernel_size()),
                                if_stated(p.has_kernel_h(), p.kernel_h()),
                                if_stated(p.has_kernel_w(), p.kernel_w()), 0);
  require(kernel[0] > 0 && kernel[1] > 0, "needs a kernel_size");
  const Ints strides =
      read_pair("stride", vector_of(p.stride()), if_stated(p.has_stride_h(), p.stride_h()),
                if_stated(p.has_stride_w(), p.stride_w()), 1);
  const Ints pad = read_pad(p);
  return {{"kernel_shape", kernel},
          {"strides", strides},
          {"pads", Ints{pad[0], pad[1], pad[0], pad[1]}}};
}

}  // namespace besra::caffe
