#pragma once

#include <map>
#include <string>
#include <vector>

#include "network/network.hpp"

namespace besra {

/// Writes a Network layer by layer, at kOwnOpset, and makes up the names of its values.
class NetworkBuilder {
 public:
  /// Later layers are named after `scope`, so that an error points into the source file.
  /// Their values are named after `stem`, or else after `scope` too.
  void set_scope(std::string scope, std::string stem = {}) {
    scope_ = std::move(scope);
    stem_ = stem.empty() ? scope_ : std::move(stem);
  }

  std::string input(TensorInfo info);
  std::string weight(Tensor tensor);
  std::string ints(const std::vector<int64_t>& values) { return weight(make_vector(values)); }
  std::string scalar(float value) { return weight(make_scalar(value)); }
  /// Adds a layer with one output, and returns that output's name.
  std::string add(std::string type, std::vector<std::string> inputs, Attributes attributes = {});
  void output(const std::string& value, TensorInfo info);

  Network finish() && { return std::move(network_); }

 protected:
  /// Users' calibration tables go by these names, so a name depends on its own source layer alone.
  std::string fresh_name();

  Network network_;
  std::string scope_;

 private:
  std::string stem_;
  std::map<std::string, int64_t> names_made_;
};

}  // namespace besra
