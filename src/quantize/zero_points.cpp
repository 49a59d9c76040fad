#include "quantize/zero_points.hpp"

#include <cmath>

namespace besra::quantize {
namespace {

constexpr int kSymmetricSteps = 128;
/// For pictures that reach lower than the calibration's.
constexpr float kTroughMargin = 1.25F;

/// Values that one layer reads together, and so need one zero point.
struct Group {
  std::set<std::string> names;
  bool is_padded = false;
};

std::vector<Group> find_groups(const Targets& targets) {
  Chosen all;
  for (const Target& layer : targets.layers) all.push_back(&layer);
  std::vector<Group> groups;
  for (const Chosen& readers : group_by_inputs(all)) {
    Group& group = groups.emplace_back();
    for (const Target* layer : readers) {
      for (const Channel& channel : layer->channels) group.names.insert(channel.stored);
      group.is_padded |= layer->is_padded;
    }
  }
  return groups;
}

/// The scale that covers a channel when `below` of the 255 steps lie below zero.
float scale_with(int below, float symmetric_scale, float negative_range) {
  const float range = symmetric_scale * (kSymmetricSteps - 1);
  return std::max(range / static_cast<float>(255 - below),
                  std::min(kTroughMargin * negative_range, range) / static_cast<float>(below));
}

int best_steps_below(const Group& group, const NegativeRanges& negative_ranges,
                     const Table& table) {
  const auto coarseness = [&](int below) {
    double sum = 0;
    for (const std::string& name : group.names) {
      const std::vector<float>& scales = table.scales.at(name);
      const std::vector<float>& lows = negative_ranges.at(name);
      for (std::size_t c = 0; c < scales.size(); ++c) {
        sum += std::log(scale_with(below, scales[c], lows[c]));
      }
    }
    return sum;
  };
  return std::ranges::min({kSymmetricSteps, 64, 32, 16, 8, 1}, {}, coarseness);
}

}  // namespace

float scale_at_zero(int zero, float symmetric_scale, float negative_range) {
  if (zero == 0) return symmetric_scale;
  return scale_with(std::clamp(zero + kSymmetricSteps, 1, 254), symmetric_scale, negative_range);
}

void choose_zero_points(const Targets& targets, const NegativeRanges& negative_ranges,
                        Table& table) {
  for (const Group& group : find_groups(targets)) {
    const int below =
        group.is_padded ? kSymmetricSteps : best_steps_below(group, negative_ranges, table);
    if (below == kSymmetricSteps) continue;
    for (const std::string& name : group.names) {
      table.zeros[name] = below - kSymmetricSteps;
      std::vector<float>& scales = table.scales.at(name);
      std::ranges::transform(scales, negative_ranges.at(name), scales.begin(),
                             [&](float scale, float low) { return scale_with(below, scale, low); });
    }
  }
}

}  // namespace besra::quantize
