#pragma once

#include "core/file.hpp"
#include "detect/model.hpp"
#include "formats/plugins/plugin_operator.hpp"

namespace besra {

/// The operators and heads of the libraries that the user named. A model can never name one.
class Plugins {
 public:
  explicit Plugins(const std::vector<fs::path>& libraries);

  /// Gives the model's layers their operators, and the model its head if `head` names one of these.
  void bind(Model& model, std::string_view head) const;

 private:
  /// The highest version up to `version`; null if there is none of that name.
  PluginEntry find(besra_plugin_kind kind, std::string_view name, int version) const;
  std::shared_ptr<const CustomOperator> restore(besra_plugin_kind kind, const CustomOperator& saved,
                                                std::size_t outputs) const;
  void load(const fs::path& library);
  void bind_operators(Network& network, const Network& outermost) const;

  std::vector<PluginEntry> entries_;
};

}  // namespace besra
