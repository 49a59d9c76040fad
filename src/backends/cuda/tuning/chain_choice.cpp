#include "backends/cuda/tuning/chain_choice.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "backends/cuda/driver/device.hpp"

namespace besra::cuda {
namespace {

/// What a launch costs in a network beyond its time in a trial, where its code is in the cache.
constexpr double kColdMicroseconds = 0.25;
constexpr double kDoubtOfEstimate = 1.1;
/// A stand-in for a time of 0, which would mean that the layer is not run.
constexpr double kLeastMicroseconds = 1e-3;
/// Of the partial choices that pack_sets() keeps.
constexpr std::size_t kMostPackings = 256;

/// For the layers that are generated kernels, and so are never timed.
double generated_time(const ChainLayer& layer, const DeviceInfo& device) {
  constexpr double kLaunchMicroseconds = 1.3;
  const ConvProblem& problem = layer.problem;
  const double bytes = 1.0 * element_count(problem.input_shape) * size_of(problem.input.dtype) +
                       1.0 * element_count(problem.output_shape()) * size_of(problem.output.dtype);
  return kLaunchMicroseconds +
         1.1 * device.memory_cycles(bytes) / conv::cycles_per_microsecond(device);
}

/// Follows each set from one item to the next, so that a network's branches come one after another.
std::map<int, int> number_depth_first(std::span<const std::vector<int>> sets) {
  std::map<int, std::set<int>> next;
  for (const std::vector<int>& set : sets) {
    for (std::size_t i = 0; i < set.size(); ++i) {
      next[set[i]].insert(set[std::min(i + 1, set.size() - 1)]);
    }
  }
  std::map<int, int> places;
  for (const auto& [root, unused] : next) {
    for (std::vector stack{root}; !stack.empty();) {
      const int item = stack.back();
      stack.pop_back();
      if (places.emplace(item, static_cast<int>(places.size())).second)
        stack.insert(stack.end(), next[item].begin(), next[item].end());
    }
  }
  return places;
}

}  // namespace

double settled_time(const ProblemSearch& chain) {
  if (chain.tactic().family == ConvTactic::kPlain) return INFINITY;
  return chain.microseconds() * (chain.best ? 1 : kDoubtOfEstimate);
}

std::vector<double> choose_chains(std::span<const ProblemUse> uses, const ChainTime& time_of) {
  std::map<int, std::size_t> use_of_step;
  std::vector<double> result(uses.size());
  for (std::size_t index = 0; index < uses.size(); ++index) {
    if (is_chain(uses[index].search->problem)) continue;
    result[index] = std::max(kLeastMicroseconds, uses[index].search->microseconds());
    for (const int step : uses[index].steps) use_of_step[step] = index;
  }
  std::vector<std::size_t> gaining;
  std::vector<std::vector<int>> sets;
  std::vector<double> savings;
  for (std::size_t index = 0; index < uses.size(); ++index) {
    const auto& [search, steps] = uses[index];
    const auto* chain = std::get_if<ChainProblem>(&search->problem);
    if (chain == nullptr) continue;
    double saving = kColdMicroseconds * (chain->size() - 1) - time_of(*search);
    for (int layer = 0; layer < chain->size(); ++layer) {
      const auto own = use_of_step.find(steps[layer]);
      saving += own != use_of_step.end()
                    ? result[own->second]
                    : generated_time(chain->layers[layer], Device::current().info());
    }
    if (!(saving > 0)) continue;
    gaining.push_back(index);
    sets.push_back(steps);
    savings.push_back(saving);
  }
  for (const int taken : pack_sets(sets, savings)) {
    result[gaining[taken]] = savings[taken];
    for (const int step : sets[taken]) {
      if (use_of_step.contains(step)) result[use_of_step[step]] = 0;
    }
  }
  return result;
}

Tactics tactics_of(std::span<const ProblemUse> uses) {
  const std::vector<double> chosen = choose_chains(uses);
  Tactics tactics(uses.size());
  for (std::size_t index = 0; index < uses.size(); ++index) {
    if (chosen[index] > 0) tactics[index] = uses[index].search->tactic();
  }
  return tactics;
}

std::vector<int> pack_sets(std::span<const std::vector<int>> sets,
                           std::span<const double> weights) {
  struct Packing {
    double weight = 0;
    std::vector<int> taken;
  };
  std::vector<int> order(sets.size());
  std::iota(order.begin(), order.end(), 0);
  const std::map<int, int> places = number_depth_first(sets);
  std::ranges::stable_sort(order, {}, [&](int set) { return places.at(sets[set].front()); });
  std::map<int, int> last_with;
  for (const int set : order) {
    for (const int item : sets[set]) last_with[item] = set;
  }

  // The best packing for each choice of the items that later sets could want.
  std::map<std::set<int>, Packing> packings{{{}, {}}};
  for (const int set : order) {
    std::map<std::set<int>, Packing> next;
    const auto keep = [&](std::set<int> items, Packing packing) {
      std::erase_if(items, [&](int item) { return last_with[item] == set; });
      const auto [place, is_new] = next.try_emplace(std::move(items));
      if (is_new || packing.weight > place->second.weight) place->second = std::move(packing);
    };
    for (const auto& [items, packing] : packings) {
      keep(items, packing);
      std::set<int> more = items;
      more.insert(sets[set].begin(), sets[set].end());
      if (more.size() < items.size() + sets[set].size()) continue;
      Packing larger = packing;
      larger.weight += weights[set];
      larger.taken.push_back(set);
      keep(std::move(more), std::move(larger));
    }
    while (next.size() > kMostPackings) {
      next.erase(std::ranges::min_element(next, {},
                                          [](const auto& entry) { return entry.second.weight; }));
    }
    packings = std::move(next);
  }
  return packings.begin()->second.taken;
}

}  // namespace besra::cuda
