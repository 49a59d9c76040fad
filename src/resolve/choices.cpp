#include "resolve/choices.hpp"

#include "core/device.hpp"
#include "core/isa.hpp"
#include "core/log.hpp"
#include "image/placed_image.hpp"
#include "resolve/explain.hpp"

namespace besra {
namespace {

/// A precision that the device lacks is left to the device, so that an engine runs anywhere.
bool suits(Precision precision, const Options& options) {
  const bool on_gpu = parse_device(options.device).has_value();
  if (precision == Precision::kBf16) return !on_gpu && has_bf16(active_isa());
  return on_gpu || precision != Precision::kFp16;
}

}  // namespace

Options merged(Options preferred, Options fallback) {
  // An IoU threshold asks for NMS, as it does in a call.
  if (preferred.detect.iou && fallback.detect.nms == NmsMode::kNone) fallback.detect.nms.reset();
  const std::vector<Setting> targets = settings_of(preferred);
  const std::vector<Setting> sources = settings_of(fallback);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    if (targets[i].field.written().empty()) targets[i].field.copy(sources[i].field.address);
  }
  return preferred;
}

Options over_config(Options flags, const Options& config) {
  // A bare "cuda" leaves the choice of GPU to the file.
  if (lowercase(trim(flags.device)) == "cuda" && parse_device(config.device)) flags.device.clear();
  return merged(std::move(flags), config);
}

Options over_engine(const Options& chosen, Options engine) {
  if (engine.precision != Precision::kAuto && !suits(engine.precision, chosen))
    engine.precision = Precision::kAuto;
  return merged(chosen, std::move(engine));
}

InputOptions over_engine(const Options& chosen, const InputOptions& engine) {
  return {engine.crop, with_defaults({.preprocess = chosen.preprocess}, engine).preprocess};
}

void adopt_config(const Config& config, const std::string& name, Model& model) {
  Head& head = model.head;
  head.stated = merged({.detect = config.detect}, {.detect = head.stated}).detect;
  record({.detect = config.detect}, {Evidence::kStated, "from " + name}, model.evidence);
  record(config.options, {Evidence::kGiven, "from " + name}, model.evidence);
  if (config.clustering) {
    head.clustering = config.clustering;
    head.defaults.per_class = config.per_class;
    head.defaults.overlap = Overlap::kIou;  // DeepStream ignores a cfg's nms_kind.
  }
  if (!config.labels.empty())
    model.label_files = {{name, config.labels, LabelFile::Origin::kGiven}};
  model.notes.push_back("model: from " + config.model.string());
  std::ranges::copy(config.notes, std::back_inserter(model.notes));
  for (const std::string& warning : config.warnings)
    warn("{}", model.notes.emplace_back(fmt::format("{}: {}", name, warning)));
}

}  // namespace besra
