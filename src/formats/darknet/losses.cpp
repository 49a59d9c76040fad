#include "formats/darknet/losses.hpp"

#include <algorithm>
#include <set>

#include "core/text.hpp"

namespace besra::darknet {
namespace {

bool is_head(const Section& section) {
  return section.type.ends_with("yolo") || section.type == "region";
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
  const Section& last = cfg.layers.back();
  if (!is_head(last)) return;
  // Heads are copies of each other. Elsewhere, a key that is left out may well be meant to be.
  for (const std::string_view key : {"scale_x_y", "new_coords", "nms_kind", "beta_nms"}) {
    const auto is_other = [&](const Section& section) {
      return section.type == last.type && &section != &last;
    };
    const auto lacks_it = [&](const Section& section) {
      return is_other(section) && !section.states(key);
    };
    require(last.states(key) || std::ranges::none_of(cfg.layers, is_other) ||
                std::ranges::any_of(cfg.layers, lacks_it),
            "line {}: this [{}] lacks {}=, which the others have. If Darknet's default is meant, "
            "write that",
            last.line, printable(last.type), key);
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
