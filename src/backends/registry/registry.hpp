#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/open.hpp"
#include "plan/backend.hpp"

namespace besra {

constexpr std::string_view kReferenceBackend = "reference";
constexpr std::string_view kAutomaticBackend = "auto";

/// Besra's own back end for the device, name and precision in `options`.
std::unique_ptr<Backend> make_backend(const Options& options);

/// Any back end, for this model. It settles what "auto" stands for in the model's options, and
/// throws if the back end would lack one of the operators.
std::unique_ptr<Backend> choose_backend(OpenedModel& opened);

/// make_detection_graph(), as this back end compiles it.
DetectionGraph detection_graph_for(const Backend& backend, const Model& model, Size input_size,
                                   const DetectionGraph* lifted = nullptr);

/// The model in a form that can be lowered and so described, if any back end can make it so.
Model for_description(OpenedModel opened);

struct BackendStatus {
  std::string flags;   ///< What selects it on the command line.
  std::string detail;  ///< What it runs on, or why it cannot.
  bool available = true;
};

/// Besra's own.
std::vector<BackendStatus> list_backends();

/// One line for each back end: what it runs on, or why it cannot run this model. `try_with` gives
/// the reason why the model does not run with an Options::backend, or nothing.
std::vector<std::string> describe_backends(
    const OpenedModel& opened, const std::function<std::string(std::string_view)>& try_with);

}  // namespace besra
