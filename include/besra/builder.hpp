#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "besra/api.hpp"
#include "besra/model_source.hpp"
#include "besra/tensor.hpp"

namespace besra {

/// Makes a model in code, from ONNX's operators. Values are known by name, and may be used before
/// they are added. Pre-processing and the head are recognised, or given in Options, as for a file.
class BESRA_API ModelBuilder {
 public:
  using Attribute =
      std::variant<std::int64_t, float, std::string, Tensor, std::vector<std::int64_t>,
                   std::vector<float>, std::vector<std::string>>;

  /// Operators mean what they do at this version of ONNX's operator set.
  explicit ModelBuilder(int opset = 17);
  ModelBuilder(ModelBuilder&&) noexcept;
  ModelBuilder& operator=(ModelBuilder&&) noexcept;
  ~ModelBuilder();

  void add_input(const TensorInfo& input);
  /// The elements are read by build().
  void add_weight(const std::string& name, const Tensor& value);
  /// `type` is ONNX's name, or "domain::Name" for a plug-in's operator. An empty name among the
  /// inputs is an optional one left out.
  void add_node(const std::string& type, const std::vector<std::string>& inputs,
                const std::vector<std::string>& outputs,
                const std::map<std::string, Attribute>& attributes = {});
  void add_output(const TensorInfo& output);

  /// A model in memory. Faults in it show when it is loaded.
  ModelSource build() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace besra
