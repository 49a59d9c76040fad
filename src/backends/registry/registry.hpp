#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plan/backend.hpp"

namespace besra {

constexpr std::string_view kReferenceBackend = "reference";
constexpr std::string_view kAutomaticBackend = "auto";

/// Besra's own back end for the device, name and precision in `options`.
std::unique_ptr<Backend> make_backend(const Options& options);

struct BackendStatus {
  std::string flags;   ///< What selects it on the command line.
  std::string detail;  ///< What it runs on, or why it cannot.
  bool available = true;
};

std::vector<BackendStatus> list_backends();

}  // namespace besra
