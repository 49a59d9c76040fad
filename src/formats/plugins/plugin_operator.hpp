#pragma once

#include "besra/plugin.h"
#include "network/network.hpp"

namespace besra {

/// An entry of a plug-in's table, which keeps its library loaded.
using PluginEntry = std::shared_ptr<const besra_plugin_operator>;

/// As "domain::Name".
std::string qualified_name(const besra_plugin_operator& entry);

std::shared_ptr<const CustomOperator> create_operator(PluginEntry entry,
                                                      const Attributes& attributes,
                                                      std::size_t outputs);
/// From what CustomOperator::save() gave.
std::shared_ptr<const CustomOperator> restore_operator(PluginEntry entry,
                                                       std::span<const std::byte> state,
                                                       std::size_t outputs);

}  // namespace besra
