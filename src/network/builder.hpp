#pragma once

#include <string>
#include <vector>

#include "network/network.hpp"

namespace besra {

/// Writes a Network layer by layer, at kOwnOpset, and makes up the names of its values.
class NetworkBuilder {
 public:
  /// Later layers are named after `scope`, so that an error points into the source file.
  void set_scope(std::string scope) { scope_ = std::move(scope); }

  std::string input(TensorInfo info);
  std::string weight(Tensor tensor);
  std::string ints(const std::vector<int64_t>& values) { return weight(make_vector(values)); }
  std::string scalar(float value) { return weight(make_scalar(value)); }
  /// Adds a layer with one output, and returns that output's name.
  std::string add(std::string type, std::vector<std::string> inputs, Attributes attributes = {});
  void output(const std::string& value, TensorInfo info);

  Network finish() && { return std::move(network_); }

 protected:
  std::string fresh_name();

  Network network_;
  std::string scope_;
  int64_t names_made_ = 0;
};

}  // namespace besra
