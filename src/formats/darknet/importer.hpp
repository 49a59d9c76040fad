#pragma once

// What the sections of a cfg are read with.

#include <string>
#include <vector>

#include "detect/head.hpp"
#include "formats/darknet/cfg.hpp"
#include "formats/darknet/darknet.hpp"
#include "formats/darknet/dialect.hpp"
#include "formats/darknet/weights.hpp"
#include "network/builder.hpp"

namespace besra::darknet {

using Ints = std::vector<int64_t>;

/// The names of a layer's learned values; empty for those that it lacks.
struct Learned {
  std::string kernel;
  Shape kernel_shape;
  std::string bias;
  std::vector<std::string> normalization;  ///< γ, β, mean and variance.
};

/// A layer's NCHW output. The network takes any size; this is its shape at the cfg's.
struct Feature {
  std::string value;
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  /// What one more channel here would add to the weights file, for guessing a class count.
  int64_t floats_per_channel = 0;
  bool flat = false;  ///< A vector, which only has the shape of an image.
  Learned learned;    ///< For share_index.
  /// Why no other layer may read this one, if so.
  std::string_view unusable;
  mutable bool is_read = false;  ///< By a later layer.

  /// A feature of the same shape.
  Feature with(std::string name) const { return {std::move(name), channels, height, width}; }
  bool same_size(const Feature& other) const {
    return height == other.height && width == other.width;
  }
  /// As Darknet prints it: "13x13x255".
  std::string shape() const { return fmt::format("{}x{}x{}", width, height, channels); }
};

/// One pass over a cfg. A first pass without values lists the parameters, so that the weights'
/// size can be checked before any are read.
struct Importer {
  Dialect dialect;
  Weights weights;

  NetworkBuilder builder;
  Feature image;
  std::vector<Feature> features;  ///< By layer.
  Head head;
  std::vector<Parameter> parameters;
  int64_t floats_taken = 0;
  int64_t floats_per_class = 0;
  bool needs_fixed_size = false;
  std::vector<std::string> warnings;

  /// The layer that a cfg means by `reference`: counted from the start, or back if negative.
  const Feature& layer(int64_t reference) const;
  const Feature& previous() const { return features.empty() ? image : layer(-1); }
  /// The next values of the weights file.
  std::string take(Parameter::Role role, const Shape& shape);
  std::string filled(const Shape& shape, float value);
  /// Applies the section's activation.
  Feature activated(const Section& section, Feature feature, std::string_view fallback = "linear");
  /// Throws unless the two agree in width and height, and says which input sizes would do.
  void require_same_size(const Feature& a, const Feature& b) const;
};

/// Throws if the section turns on one of `keys`.
void refuse_keys(const Section& section, std::initializer_list<std::string_view> keys);

// learned_layers.cpp
Feature convolutional(Importer& in, const Section& section);
Feature connected(Importer& in, const Section& section);
Feature batchnorm(Importer& in, const Section& section);
Feature implicit(Importer& in, const Section& section);

// spatial_layers.cpp
/// The fixed blur that takes over the stride of a layer with `antialiasing`.
Feature blurred(Importer& in, const Feature& x, int64_t antialiasing, const Ints& strides);
Feature maxpool(Importer& in, const Section& section);
Feature local_avgpool(Importer& in, const Section& section);
Feature avgpool(Importer& in, const Section& section);
Feature upsample(Importer& in, const Section& section);
Feature reorg(Importer& in, const Section& section);
Feature softmax(Importer& in, const Section& section);

// joining_layers.cpp
Feature route(Importer& in, const Section& section);
Feature shortcut(Importer& in, const Section& section);
Feature sam(Importer& in, const Section& section);
Feature scale_channels(Importer& in, const Section& section);
Feature shift_channels(Importer& in, const Section& section);
Feature control_channels(Importer& in, const Section& section);

// detection_layers.cpp
/// [yolo], [Gaussian_yolo] and [region]: the layer before becomes an output of the network.
Feature detection(Importer& in, const Section& section);

}  // namespace besra::darknet
