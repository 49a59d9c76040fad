#include "quantize/search.hpp"

#include <numeric>

#include "core/log.hpp"

namespace besra::quantize {
namespace {

/// In Movement::loss(). Layers go back to float until the rest lose no more than this.
constexpr double kAcceptableLoss = 0.0005;
/// Of the layers' arithmetic. More in float would leave little reason for INT8.
constexpr double kMostFloatShare = 0.25;
/// Beside a convolutional backbone, linear layers are so small that most would fit in that share.
/// So one must hurt this many times as much for its cost as the mean of the layers still in INT8.
constexpr double kLeastLinearHarm = 2;

/// A convolution, or all linear layers of one input. Those are decided together, since Q, K and V
/// become one product only if they have one precision.
struct Candidate {
  Chosen layers;
  double noise = 0;
  double loss = 0;
};

std::vector<Candidate> find_candidates(const Chosen& layers, const Search& search) {
  constexpr double kLeastNoise = 1e-12;
  std::vector<Candidate> candidates;
  std::map<std::string_view, std::size_t> by_input;
  for (const Target* layer : layers) {
    std::size_t index = candidates.size();
    if (layer->is_linear) index = by_input.emplace(layer->channels[0].stored, index).first->second;
    if (index == candidates.size()) candidates.emplace_back();
    candidates[index].layers.push_back(layer);
    candidates[index].noise += std::max(search.noise_of(*layer), kLeastNoise);
  }
  return candidates;
}

struct TriedGroup {
  std::span<Candidate> members;
  double loss = 0;
};

double total_noise(std::span<const Candidate> members) {
  double sum = 0;
  for (const Candidate& member : members) sum += member.noise;
  return sum;
}

TriedGroup try_group(std::span<Candidate> members, const Search& search) {
  Chosen layers;
  for (const Candidate& member : members) {
    layers.insert(layers.end(), member.layers.begin(), member.layers.end());
  }
  const double loss = search.loss_of(layers);
  const double noise = total_noise(members);
  for (Candidate& member : members) member.loss = loss * member.noise / noise;
  return {members, loss};
}

/// Small causes add up in a loss, so a group's is about the sum of its members'.
void estimate_losses(std::span<Candidate> candidates, const Search& search) {
  const std::size_t size = candidates.size();
  auto trials = static_cast<std::size_t>(search.trials);
  const std::size_t count = trials >= size ? size : std::max<std::size_t>(trials / 3, 1);
  std::vector<TriedGroup> groups;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t first = i * size / count;
    groups.push_back(try_group(candidates.subspan(first, (i + 1) * size / count - first), search));
  }
  for (trials -= std::min(count, trials); trials >= 2; trials -= 2) {
    std::erase_if(groups, [](const TriedGroup& group) { return group.members.size() < 2; });
    if (groups.empty()) return;
    const auto worst = std::ranges::max_element(groups, {}, &TriedGroup::loss);
    const std::span<Candidate> members = worst->members;
    *worst = try_group(members.first(members.size() / 2), search);
    groups.push_back(try_group(members.subspan(members.size() / 2), search));
  }
}

}  // namespace

int affordable_trials(double flops) {
  constexpr double kSearchFlops = 1e13;  // A minute or two of one core.
  constexpr double kFewestTrials = 24;
  constexpr double kMostTrials = 128;
  return static_cast<int>(std::clamp(kSearchFlops / flops, kFewestTrials, kMostTrials));
}

Chosen choose_float_layers(const Chosen& layers, const Search& search) {
  const double whole = search.loss_of(layers);
  if (whole <= kAcceptableLoss) return {};
  std::vector<Candidate> candidates = find_candidates(layers, search);
  log_at(LogLevel::kInfo, "looking among {} layers for those that INT8 hurts, in up to {} trials",
         layers.size(), std::min<int64_t>(search.trials, std::ssize(candidates)));
  estimate_losses(candidates, search);

  // A layer takes time to move its data, however little it computes.
  const double all_flops = flops_of(layers);
  const double overhead = all_flops / static_cast<double>(layers.size());
  const auto cost_of = [&](const Candidate& candidate) {
    return flops_of(candidate.layers) + overhead * static_cast<double>(candidate.layers.size());
  };
  const auto harm_of = [&](const Candidate& candidate) {
    return candidate.loss / cost_of(candidate);
  };
  std::ranges::stable_sort(candidates, std::greater(), harm_of);
  double sum = 0;
  double cost_left = 0;
  for (const Candidate& candidate : candidates) {
    sum += candidate.loss;
    cost_left += cost_of(candidate);
  }
  double left = sum;
  double room = kMostFloatShare * all_flops;
  Chosen in_float;
  for (const Candidate& candidate : candidates) {
    const double flops = flops_of(candidate.layers);
    if (whole * left <= kAcceptableLoss * sum || flops > room) continue;
    if (candidate.layers[0]->is_linear && harm_of(candidate) < kLeastLinearHarm * left / cost_left)
      continue;
    in_float.insert(in_float.end(), candidate.layers.begin(), candidate.layers.end());
    room -= flops;
    left -= candidate.loss;
    cost_left -= cost_of(candidate);
  }
  return in_float;
}

}  // namespace besra::quantize
