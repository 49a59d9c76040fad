#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/file.hpp"
#include "detect/model.hpp"

namespace besra {

/// A Darknet model's two files. The names are for messages alone.
struct DarknetFiles {
  Bytes cfg;
  Bytes weights;  ///< A .weights file, or DeepStream-Yolo's .wts.
  std::string cfg_name = "cfg";
  std::string weights_name = "weights";
};

/// Reads a Darknet model. Its outputs are the layers before each head, or else its last layer.
/// `size` takes the place of the cfg's width and height.
Model read_darknet(const DarknetFiles& files, std::optional<Size> size = {});

namespace darknet {

/// One array of a weights file.
struct Parameter {
  enum Role { kKernel, kBias, kScale, kMean, kVariance };
  Role role = kKernel;
  Shape shape;
  int layer = 0;
};

/// The arrays that the .weights file of a cfg holds, in order.
std::vector<Parameter> list_parameters(std::string_view cfg);

}  // namespace darknet
}  // namespace besra
