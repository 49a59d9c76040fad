#include "resolve/explain.hpp"

#include "resolve/choices.hpp"

namespace besra {

void record(const Options& options, const Evidence& why, EvidenceBySetting& evidence) {
  for (const SettingText& setting : written_settings(options)) {
    if (!setting.value.empty()) evidence[setting.name] = why;
  }
}

void record_preprocess(Model& model, const Evidence& why) {
  if (!model.preprocess) return;
  record({.preprocess = options_of(model).preprocess}, why, model.evidence);
  model.evidence["size"] = model.evidence["resize"] = why;  // Even by a rule that no flag can say.
}

bool has_callers_thresholds(const Model& model) {
  using enum Setting::Group;
  return std::ranges::any_of(written_settings({}), [&](const SettingText& row) {
    const auto why = model.evidence.find(row.name);
    return (row.group == kSelection || row.group == kTiling) && why != model.evidence.end() &&
           why->second.reason == kFromTheCaller;
  });
}

Options options_of(const Model& resolved) {
  const Head& head = resolved.head;
  const Selection& s = head.defaults;
  const Preprocess& p = *resolved.preprocess;
  Options own{.head = head.family,
              .anchors = head.anchors,
              .preprocess = {.interpolation = p.interpolation,
                             .color = p.color,
                             .mean = p.mean,
                             .std = p.std},
              .detect = {s.score, s.iou, s.top_k, s.max_detections, s.nms, s.classes, s.multi_label,
                         head.stated.tile, head.stated.tile_overlap, head.stated.prompt}};
  if (p.size != Size{}) {
    own.preprocess.size = p.size;
    // Stating a resize would put an end to these rules.
    if (!p.center_crop && !p.pads_to_size && p.pad_stride == 0) own.preprocess.resize = p.resize;
    const bool pads_with_grey =
        p.resize != ResizeMode::kStretch && std::ranges::count(p.pad, p.pad[0]) == 3;
    if (pads_with_grey) own.preprocess.pad_value = p.pad[0];
  }
  return own;
}

std::vector<Explained> explain(const Model& model, const Options& chosen) {
  EvidenceBySetting left = model.evidence;
  std::vector<Explained> settings;
  using enum Setting::Group;
  for (const SettingText& setting :
       written_settings(model.settled ? merged(options_of(model), chosen) : chosen)) {
    const auto why = left.extract(setting.name);
    // An engine remembers why its builder ran on a GPU, say, but not that it did.
    const bool is_of_model = setting.group == kHead || setting.group == kPreprocess;
    if (why && (is_of_model || !setting.value.empty()))
      settings.push_back({setting.name, setting.value, why.mapped()});
  }
  for (const auto& [name, why] : left) settings.push_back({name, {}, why});
  return settings;
}

std::string assumptions(const Model& resolved) {
  const std::vector<SettingText> rows = written_settings({});
  std::vector<std::string> items;
  for (const auto& [name, value, evidence] : explain(resolved, {})) {
    const auto row = std::ranges::find(rows, name, &SettingText::name);
    const bool is_threshold = row != rows.end() && row->group == Setting::Group::kSelection;
    if (evidence.source == Evidence::kAssumed && !is_threshold)
      items.push_back(value.empty() ? name : fmt::format("{} {}", name, value));
  }
  return fmt::to_string(fmt::join(items, ", "));
}

std::string_view name_of(Evidence::Source source) {
  constexpr std::array kNames = {"assumed", "proved", "stated", "given"};
  return kNames.at(source);
}

}  // namespace besra
