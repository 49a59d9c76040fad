#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.hpp"
#include "network/network.hpp"

namespace besra::quantize {

/// A value that is rounded to 8 bits where it is made, with a scale for each channel. It stays so
/// through slices, concatenations, maximum pools and upsampling, up to the convolutions.
struct Stored {
  ValueId value = kNoValue;
  int axis = 1;  ///< Of the channels.
  int64_t channels = 0;
};

struct Channel {
  std::string stored;  ///< The value's name.
  int64_t index = 0;
};

/// A convolution that can work in integers.
struct Convolution {
  int layer = 0;
  std::string name;               ///< Of its output.
  std::vector<Channel> channels;  ///< Where each of its input's channels comes from.
  Tensor weights;
  Tensor bias;
  double flops = 0;
  bool is_padded = false;
};

struct Targets {
  std::map<std::string, Stored> stored;
  std::vector<Convolution> convolutions;
};

/// `graph` is the lowered network. Layers that read the picture, or that decode, are left out.
Targets find_targets(const Network& network, const Graph& graph);

}  // namespace besra::quantize
