#include "quantize/search.hpp"

#include <cmath>

#include "core/log.hpp"
#include "quantize/movement.hpp"

namespace besra::quantize {
namespace {

/// In Movement::loss(). Layers that together lose no more than this are not looked into.
constexpr double kNegligibleLoss = 0.001;
/// Each 1% of time must take this many percent off the loss.
constexpr double kLossPerTime = 4;
/// A processor does about this many 8-bit operations while it moves a byte: more on a GPU, and
/// fewer on a CPU.
constexpr double kFlopsPerByte = 256;
/// What a layer costs however small it is, as a share of the mean layer's time.
constexpr double kOverhead = 0.25;

/// Layers that share an input. They are decided together, since one of them alone in float would
/// still read rounded numbers, from a second copy of the map. Q, K and V also become one product
/// only if they have one precision.
struct Candidate {
  Chosen layers;
  double noise = 0;
  double loss = 0;
  double time = 0;  ///< As a share of all layers'. Float about doubles it.
};

/// In units of the time to move a byte. Each map is written once and read once.
double time_of(const Target& layer) {
  return layer.flops / kFlopsPerByte + 2 * layer.stored_elements;
}

std::vector<Candidate> find_candidates(const Chosen& layers, const Search& search) {
  constexpr double kLeastNoise = 1e-12;
  double all_time = 0;
  for (const Target* layer : layers) all_time += time_of(*layer);
  const double overhead = kOverhead / static_cast<double>(layers.size());
  std::vector<Candidate> candidates;
  for (Chosen& group : group_by_inputs(layers)) {
    Candidate& candidate = candidates.emplace_back(Candidate{std::move(group)});
    for (const Target* layer : candidate.layers) {
      candidate.noise += std::max(search.noise_of(*layer), kLeastNoise);
      candidate.time += (time_of(*layer) / all_time + overhead) / (1 + kOverhead);
    }
  }
  return candidates;
}

double total(std::span<const Candidate> members, double Candidate::* field) {
  double sum = 0;
  for (const Candidate& member : members) sum += member.*field;
  return sum;
}

Chosen layers_of(std::span<const Candidate> members) {
  Chosen layers;
  for (const Candidate& member : members) {
    layers.insert(layers.end(), member.layers.begin(), member.layers.end());
  }
  return layers;
}

struct TriedGroup {
  std::span<Candidate> members;
  double loss = 0;
};

TriedGroup try_group(std::span<Candidate> members, const Search& search) {
  const double loss = search.loss_of(layers_of(members));
  const double noise = total(members, &Candidate::noise);
  for (Candidate& member : members) member.loss = loss * member.noise / noise;
  return {members, loss};
}

/// Small causes add up in a loss, so a group's is about the sum of its members'.
void estimate_losses(std::span<Candidate> candidates, double whole, const Search& search) {
  const std::size_t size = candidates.size();
  auto trials = static_cast<std::size_t>(search.trials);
  // If the loss is spread evenly, this many groups each have half of a negligible one.
  const auto enough = static_cast<std::size_t>(std::ceil(2 * whole / kNegligibleLoss));
  const std::size_t count = std::min({size, enough, std::max<std::size_t>(trials / 3, 1)});
  std::vector<TriedGroup> groups;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t first = i * size / count;
    groups.push_back(try_group(candidates.subspan(first, (i + 1) * size / count - first), search));
  }
  for (trials -= std::min(count, trials); trials >= 2; trials -= 2) {
    std::erase_if(groups, [](const TriedGroup& group) {
      return group.members.size() < 2 || group.loss <= kNegligibleLoss;
    });
    if (groups.empty()) return;
    const auto worst = std::ranges::max_element(groups, {}, &TriedGroup::loss);
    const std::span<Candidate> members = worst->members;
    *worst = try_group(members.first(members.size() / 2), search);
    groups.push_back(try_group(members.subspan(members.size() / 2), search));
  }
}

/// What the search makes least. With kFarLoss added, a loss that is small already has little to
/// give.
double penalty(double loss, double float_time) {
  return std::log(kFarLoss + loss) + kLossPerTime * float_time;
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
  if (whole <= kNegligibleLoss) return {};
  std::vector<Candidate> candidates = find_candidates(layers, search);
  log_at(LogLevel::kInfo, "looking among {} layers for those that INT8 hurts", layers.size());
  estimate_losses(candidates, whole, search);
  const double sum = total(candidates, &Candidate::loss);
  if (sum == 0) return {};

  std::ranges::stable_sort(candidates, std::greater(), [](const Candidate& candidate) {
    return candidate.loss / candidate.time;
  });
  std::size_t best = 0;
  double lowest = penalty(whole, 0);
  double loss = whole;
  double float_time = 0;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    loss -= candidates[i].loss * whole / sum;
    float_time += candidates[i].time;
    const double now = penalty(loss, float_time);
    if (now < lowest) std::tie(lowest, best) = std::pair(now, i + 1);
  }
  return layers_of(std::span(candidates).first(best));
}

}  // namespace besra::quantize
