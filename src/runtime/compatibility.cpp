#include "runtime/compatibility.hpp"

#include "backends/registry/registry.hpp"
#include "detect/allowed_shapes.hpp"
#include "heads/heads.hpp"
#include "lower/lower.hpp"
#include "quantize/quantize.hpp"
#include "resolve/resolve.hpp"
#include "text/specialize.hpp"

namespace besra {
namespace {

void list_plugin_operator(const CustomOperator* custom, std::vector<std::string>& names) {
  if (custom != nullptr && std::ranges::count(names, custom->name()) == 0)
    names.push_back(custom->name());
}

void list_plugin_operators(const Network& network, std::vector<std::string>& names) {
  for (const Layer& layer : network.layers) {
    list_plugin_operator(layer.custom.get(), names);
    for (const auto& [name, attribute] : layer.attributes) {
      if (const auto* branch = std::get_if<std::shared_ptr<const Network>>(&attribute))
        list_plugin_operators(**branch, names);
    }
  }
}

void list_plugin_operators(const Model& model, std::vector<std::string>& names) {
  list_plugin_operators(model.network, names);
  list_plugin_operator(model.custom_head.get(), names);
}

/// Throws if the model cannot run.
void examine(const OpenedModel& opened, Backend& backend, Compatibility& result) {
  const Options& options = opened.config.options;
  check_precision(opened.model.network, options.precision);
  if (options.batch.max > 0) check_batch(opened.model.allowed, options.batch.opt);
  const auto [model, head_problem] = resolve_if_detector(opened.model, options);
  result.head_problem = head_problem;
  if (!result.head_problem.empty()) {
    result.has_slow_layers =
        !backend.compile_network(model.network) && has_slow_layers(model.network);
    return;
  }
  const Preprocess preprocess =
      overridden(*model.preprocess, opened.image_options(model).preprocess);
  const Size size = place(preprocess, {640, 480}).input;
  if (preprocess.size != Size{}) check_size(model.allowed, size.width, size.height);
  result.has_slow_layers =
      detection_graph_for(backend, outline_of(model), size).decoding.levels.empty();
}

}  // namespace

bool has_slow_layers(const Network& network) {
  const auto shapes = declared_shapes(network, std::nullopt);
  // An empty shape may be one that the file does not state.
  return shapes && std::ranges::count(*shapes, Shape{}) == 0 && lower(network, *shapes).interpreted;
}

Compatibility check_opened(OpenedModel opened) {
  Compatibility result;
  list_plugin_operators(opened.model, result.plugin_operators);
  try {
    const std::unique_ptr<Backend> backend = choose_backend(opened);
    with_context(opened.name, [&] { examine(opened, *backend, result); });
    result.runs = true;
  } catch (const Error& error) {
    result.reason = error.what();
  }
  return result;
}

Compatibility check_compatibility(const ModelSource& source, const Options& options) {
  Compatibility result;
  try {
    OpenedModel opened = open_without_plugins(source, options);
    // An engine knows what it needs, even if that is missing; another model shows it once it is
    // bound.
    list_plugin_operators(opened.model, result.plugin_operators);
    bind_plugins(opened);
    return check_opened(std::move(opened));
  } catch (const Error& error) {
    result.reason = error.what();
  }
  return result;
}

}  // namespace besra
