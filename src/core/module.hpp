#pragma once

// Private modules: parts of Besra that link large libraries, and are loaded when first asked for.

#include <string_view>

#include "besra/version.hpp"
#include "core/error.hpp"
#include "core/log.hpp"

namespace besra {

/// The module `name` is the file libbesra_NAME.so, whose one export is besra_NAME_module().
struct ModuleName {
  std::string_view name;
  std::string_view title;     ///< As in "this build of Besra has no TITLE".
  std::string_view to_build;  ///< What to do if the file is missing.
  std::string_view to_load;   ///< What it needs at run time.
};

/// Loads the file from beside this code or from ../lib, for good, and finds its export.
/// Throws kDeviceUnavailable.
void* find_module_entry(const ModuleName& module);

/// The module's table of functions, which has `version` and `set_log_callback`.
template <class Table>
const Table& load_module(const ModuleName& module) {
  const Table& table = *reinterpret_cast<const Table* (*)()>(find_module_entry(module))();
  require(table.version() == version(), ErrorCode::kDeviceUnavailable,
          "libbesra_{}.so is the {} of Besra {}, but this is Besra {}", module.name, module.title,
          table.version(), version());
  table.set_log_callback(log_message);
  return table;
}

}  // namespace besra
