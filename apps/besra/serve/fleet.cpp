#include "fleet.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "core/thread_pool.hpp"
#include "core/url.hpp"

namespace besra::serve {
namespace {

std::string name_of(const fs::path& model) {
  const fs::path file = model.has_filename() ? model : model.parent_path();
  return (model.string().starts_with("hf:") ? file.filename() : file.stem()).string();
}

}  // namespace

Fleet::Fleet(const cli::Arguments& arguments)
    : manager_({.queue_limit = arguments.server.queue_limit + 1}) {
  std::map<std::string, fs::path> paths;
  for (const std::string& word : arguments.inputs) {
    const auto [name, path] = cli::NamedInput(word);
    const auto [first, is_new] =
        paths.emplace(name.empty() ? name_of(public_name_of_missing(path)) : name, path);
    require(is_new, ErrorCode::kInvalidArgument,
            "{} and {} would both be named '{}': name one as NAME=MODEL", first->second.string(),
            path, first->first);
  }
  for (const auto& [name, path] : paths) load(name, path, arguments);
}

void Fleet::load(const std::string& name, const fs::path& path, const cli::Arguments& arguments) {
  Model& model = models_[name];
  Options options = arguments.options;
  for (const std::string_view device : split(arguments.options.device, ',')) {
    options.device = device;
    Copy& copy = model.copies.emplace_back();
    copy.name = model.copies.size() == 1 ? name : fmt::format("{}/{}", name, model.copies.size());
    manager_.load(copy.name, path, options, arguments.server.serving);
  }
  model.info = manager_.info(name);
  const int batch = model.info.detector ? model.info.detector->max_batch : 1;
  const int at_once = batch * arguments.server.serving.instances * std::ssize(model.copies);
  // Those that run, and the next ones.
  model.unpacked.emplace(at_once + std::max(at_once, available_cores()));
  find_output_ranks(name);
  const auto& detector = model.info.detector;
  if (!detector || (detector->takes_prompts && model.info.labels.empty())) return;
  // No request waits for the first run.
  const Image blank(64, 64);
  for (const Copy& copy : model.copies) manager_.detect(copy.name, blank);
}

/// Some formats state no shapes for outputs, and the protocol would read that as scalars.
void Fleet::find_output_ranks(const std::string& name) {
  ModelInfo& info = models_.at(name).info;
  if (std::ranges::none_of(info.outputs, &Shape::empty, &TensorInfo::shape)) return;
  const Image blank(64, 64);
  try {
    std::vector<Input> inputs;
    for (TensorInfo input : info.inputs) {
      std::ranges::replace(input.shape, -1, 1);
      const bool is_picture = info.detector && input.shape.size() == 4 && inputs.empty();
      inputs.push_back(is_picture ? Input(std::vector<Frame>{{blank}})
                                  : Tensor(input.dtype, input.shape));
    }
    const std::vector<Tensor> outputs = manager_.run(name, std::move(inputs));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (info.outputs[i].shape.empty()) info.outputs[i].shape.assign(outputs[i].rank(), -1);
    }
  } catch (const Error& error) {
    warn("the metadata of '{}' will lack its outputs' shapes: {}", name, error.what());
  }
}

const ModelInfo* Fleet::find(const std::string& name) const {
  const auto found = models_.find(name);
  return found == models_.end() ? nullptr : &found->second.info;
}

std::map<std::string, bool> Fleet::readiness() const {
  const std::vector<std::string> loaded = manager_.models();
  std::map<std::string, bool> ready;
  for (const auto& [name, model] : models_) {
    ready[name] = std::ranges::any_of(
        model.copies, [&](const Copy& copy) { return std::ranges::count(loaded, copy.name) > 0; });
  }
  return ready;
}

template <class Call>
auto Fleet::on_a_copy(const std::string& name, const Call& call) {
  const std::vector<std::string> loaded = manager_.models();
  Copy* best = nullptr;
  for (Copy& copy : models_.at(name).copies) {
    if (std::ranges::count(loaded, copy.name) == 0) continue;
    if (best == nullptr || copy.calls < best->calls) best = &copy;
  }
  require(best != nullptr, ErrorCode::kDeviceLost, "the model '{}' has lost its device", name);
  ++best->calls;
  const std::unique_ptr<Copy, void (*)(Copy*)> counted(best, [](Copy* copy) { --copy->calls; });
  return call(best->name);
}

std::unique_lock<Turnstile> Fleet::take_turn(const std::string& name) {
  return std::unique_lock(*models_.at(name).unpacked);
}

Detections Fleet::detect(const std::string& name, const ImageView& image,
                         const DetectOptions& options) {
  return on_a_copy(name,
                   [&](const std::string& copy) { return manager_.detect(copy, image, options); });
}

std::vector<Tensor> Fleet::run(const std::string& name, std::vector<Input> inputs) {
  return on_a_copy(name,
                   [&](const std::string& copy) { return manager_.run(copy, std::move(inputs)); });
}

}  // namespace besra::serve
