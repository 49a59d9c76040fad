#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.hpp"
#include "network/network.hpp"

namespace besra::quantize {

/// Fewer channels than this are a picture or a decoder's, and leave a vector nearly empty.
constexpr int64_t kLeastChannels = 8;

/// A value that is rounded to 8 bits where it is made, with a scale for each channel. For
/// convolutions it stays so through slices, concatenations, maximum pools and upsampling, and all
/// its readers get the rounded numbers. A linear layer gets a rounded copy of its input, so that a
/// transformer's residual stream stays in float.
struct Stored {
  ValueId value = kNoValue;
  int axis = 1;  ///< Of the channels.
  int64_t channels = 0;
  bool is_summed = false;  ///< No layer needs it in 8 bits: see add_summed_maps().
};

struct Channel {
  std::string stored;  ///< The value's name.
  int64_t index = 0;
};

/// A convolution or a linear layer (MatMul or Gemm with constant weights) that can work in
/// integers.
struct Target {
  int layer = 0;
  std::string name;               ///< Of its output.
  std::vector<Channel> channels;  ///< Where each of its input's channels comes from.
  Tensor weights;  ///< [filters, channels of a group, rows, columns], of a linear layer too.
  Tensor bias;     ///< Of a convolution.
  double flops = 0;
  bool is_padded = false;
  bool is_linear = false;
  double stored_elements = 0;  ///< Of its input and its summed result.
  std::string summed_result;   ///< A value that is stored in 8 bits if this layer is quantised.
};

struct Targets {
  std::map<std::string, Stored> stored;
  std::vector<Target> layers;  ///< In the network's order.
};

using Chosen = std::vector<const Target*>;

double flops_of(const Chosen& chosen);

/// Puts layers that read a stored value in common into one group, in the order of `layers`.
std::vector<Chosen> group_by_inputs(const Chosen& layers);

/// `graph` is the lowered network. Layers that read the picture, or that decode, are left out.
Targets find_targets(const Network& network, const Graph& graph);

Targets without_linear_layers(Targets targets);

/// The values that have names.
std::map<std::string, ValueId> ids_by_name(const Graph& graph);

}  // namespace besra::quantize
