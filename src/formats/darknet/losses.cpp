#include "formats/darknet/losses.hpp"

#include <map>
#include <set>

#include "core/text.hpp"

namespace besra::darknet {
namespace {

bool is_head(const Section& section) {
  return section.type.ends_with("yolo") || section.type == "region";
}

/// How many others must have a key for its lack to be a loss. Heads are copies of each other, and a
/// few convolutions that were written by hand are not.
int witnesses_for(const Section& section) {
  return is_head(section) ? 1 : section.type.starts_with("max") || section.type == "route" ? 2 : 5;
}

/// The keys whose loss changes the section's result, but not the size of the weights.
std::vector<std::string_view> telling_keys(const Section& section, bool is_last) {
  std::vector<std::string_view> keys;
  if (is_head(section)) {
    keys = {"scale_x_y", "new_coords"};
    for (const std::string_view key : {"nms_kind", "beta_nms"}) {
      if (is_last || section.states(key)) keys.push_back(key);
    }
  } else if (section.type.starts_with("conv")) {
    keys = {"activation"};
    if (!section.states("stride_x") && !section.states("stride_y")) keys.emplace_back("stride");
    if (section.text("size", "1") != "1" && !section.states("padding")) keys.emplace_back("pad");
  } else if (section.type.starts_with("max") && !section.states("maxpool_depth")) {
    keys = {"size", "stride"};
  } else if (section.type == "route" && section.states("groups")) {
    keys = {"group_id"};
  } else if (section.type == "shortcut" && section.text("activation", "") != "linear") {
    keys = {"activation"};
  }
  return keys;
}

void refuse_cut_value(const Cfg& cfg) {
  const Section& last = cfg.layers.back();
  if (last.entries.empty() || last.entries.back().line != cfg.unended_line) return;
  const Section::Entry& entry = last.entries.back();
  for (const Section& other : cfg.layers) {
    if (!is_head(other) || other.type != last.type || !other.states(entry.key)) continue;
    const std::string whole = other.text(entry.key, "");
    require(whole == entry.value || !whole.starts_with(entry.value),
            "line {}: it ends within {}={}, where an earlier head has {}. If nothing is missing, "
            "end the line",
            entry.line, printable(entry.key), printable(entry.value), printable(whole));
  }
}

}  // namespace

void refuse_lost_keys(const Cfg& cfg) {
  struct Use {
    int stating = 0;
    std::vector<const Section*> lacking;
  };
  std::map<std::pair<std::string_view, std::string_view>, Use> uses;
  for (const Section& section : cfg.layers) {
    for (const std::string_view key : telling_keys(section, &section == &cfg.layers.back())) {
      Use& use = uses[{section.type, key}];
      if (section.states(key)) {
        ++use.stating;
      } else {
        use.lacking.push_back(&section);
      }
    }
  }
  for (const auto& [name, use] : uses) {
    if (use.lacking.size() != 1) continue;
    const Section& odd = *use.lacking.front();
    require(use.stating < witnesses_for(odd),
            "line {}: this [{}] lacks {}=, which the others have. If Darknet's default is meant, "
            "write that",
            odd.line, printable(odd.type), name.second);
  }
  refuse_cut_value(cfg);
}

void refuse_lost_heads(const Cfg& cfg, const Importer& in) {
  std::set<int64_t> widths;
  int last_head = -1;
  for (int index = 0; index < std::ssize(cfg.layers); ++index) {
    if (!is_head(cfg.layers[index])) continue;
    widths.insert(in.features[index].channels);
    last_head = index;
  }
  if (last_head < 0) return;
  const int last_trained = in.parameters.empty() ? -1 : in.parameters.back().layer;
  for (int index = 0; index < std::ssize(cfg.layers); ++index) {
    const Feature& end = in.features[index];
    // A branch that classifies ends in a vector.
    if (end.is_read || !end.unusable.empty() || end.flat) continue;
    const bool is_cut = index + 1 == std::ssize(cfg.layers) && last_trained > last_head;
    require(!is_cut && !(widths.contains(end.channels) && end.floats_per_channel > 0),
            "line {}: the layers up to this one have weights, but lead to no head: {}",
            cfg.layers[index].line,
            is_cut ? "the file is cut short" : "the section that followed is lost");
  }
}

}  // namespace besra::darknet
