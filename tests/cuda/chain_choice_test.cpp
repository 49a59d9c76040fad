#include "backends/cuda/tuning/chain_choice.hpp"

#include <numeric>
#include <random>
#include <set>

#include "backends/cuda/driver/cards.hpp"
#include "backends/cuda/run/network.hpp"
#include "backends/cuda/tuning/polish.hpp"
#include "besra/log.hpp"
#include "cuda/chains.hpp"
#include "reference/reference.hpp"
#include "support/files.hpp"
#include "support/gpu.hpp"
#include "support/scoped_variable.hpp"
#include "support/tensors.hpp"

namespace besra::cuda {
namespace {

/// Below 0 if two of the sets meet.
double packed_weight(std::span<const std::vector<int>> sets, std::span<const double> weights,
                     std::span<const int> taken) {
  std::set<int> items;
  double sum = 0;
  for (const int set : taken) {
    sum += weights[set];
    for (const int item : sets[set]) {
      if (!items.insert(item).second) return -1;
    }
  }
  return sum;
}

TEST(PackingSets, FindsTheHeaviestDisjointOnes) {
  constexpr int kSets = 10;
  std::minstd_rand random(3);
  for (int trial = 0; trial < 40; ++trial) {
    std::vector<std::vector<int>> sets(kSets);
    std::vector<double> weights;
    for (std::vector<int>& set : sets) {
      set = {static_cast<int>(random() % 12)};
      do {
        set.push_back(set.back() + 1 + static_cast<int>(random() % 2));
      } while (random() % 2 == 0);
      weights.push_back(static_cast<double>(1 + random() % 50));
    }
    double best = 0;
    for (int mask = 0; mask < 1 << kSets; ++mask) {
      std::vector<int> taken;
      for (int set = 0; set < kSets; ++set) {
        if ((mask >> set & 1) != 0) taken.push_back(set);
      }
      best = std::max(best, packed_weight(sets, weights, taken));
    }
    ASSERT_EQ(packed_weight(sets, weights, pack_sets(sets, weights)), best) << trial;
  }
}

/// Layers that each read one of the last few maps, and may add another.
test::ChainSketch tangle(unsigned seed, int layers) {
  std::minstd_rand random(seed);
  test::ChainSketch s;
  std::vector maps{s.map(8, 8, 16)};
  const auto recent = [&] {
    return maps[maps.size() - 1 - random() % std::min<int>(3, maps.size())];
  };
  while (std::ssize(maps) <= layers) {
    const ValueId input = recent();
    const int size = random() % 2 == 0 ? 3 : 1;
    maps.push_back(s.layer(
        input, {.filters = 16, .size = size, .residual = random() % 3 == 0 ? recent() : kNoValue}));
  }
  s.end(maps.back());
  return s;
}

void expect_safe(const NetworkPlan& plan, std::span<const PlannedChain> chains,
                 const LaunchPlan& launches, const MemoryPlan& memory) {
  const auto count = static_cast<int>(launches.launches.size());
  std::vector<std::set<int>> before(count);
  std::map<int, std::set<int>> users;
  std::map<int, int> writers;
  for (int launch = 0; launch < count; ++launch) {
    for (const int earlier : launches.after[launch]) {
      ASSERT_LT(earlier, launch);
      before[launch].insert(earlier);
      before[launch].insert(before[earlier].begin(), before[earlier].end());
    }
    const PlannedLaunch& own = launches.launches[launch];
    std::set<int> inside;
    for (std::size_t layer = 0; layer < own.steps.size(); ++layer) {
      for (const Touch& touch : plan.touches[own.steps[layer]]) {
        if (touch.writes) inside.insert(touch.buffer);
        if (touch.writes && (own.chain < 0 || chains[own.chain].problem.layers[layer].is_stored)) {
          writers[touch.buffer] = launch;
        } else if (inside.contains(touch.buffer)) {
          continue;
        } else if (!plan.buffers[touch.buffer].from_start) {
          ASSERT_TRUE(writers.contains(touch.buffer) &&
                      before[launch].contains(writers[touch.buffer]));
        }
        users[touch.buffer].insert(launch);
      }
    }
  }
  const auto all_before = [&](const std::set<int>& first, const std::set<int>& second) {
    return std::ranges::all_of(
        second, [&](int later) { return std::ranges::includes(before[later], first); });
  };
  for (const auto& [a, users_of_a] : users) {
    for (const auto& [b, users_of_b] : users) {
      if (a >= b || memory.offsets[a] + plan.buffers[a].bytes <= memory.offsets[b] ||
          memory.offsets[b] + plan.buffers[b].bytes <= memory.offsets[a]) {
        continue;
      }
      ASSERT_TRUE(all_before(users_of_a, users_of_b) || all_before(users_of_b, users_of_a));
    }
  }
}

TEST(PlanningChains, KeepsEveryWaitAndSharesNoMemoryThatIsInUse) {
  const DeviceInfo device = card_named("h100");
  std::size_t joined = 0;
  for (unsigned seed = 1; seed <= 20; ++seed) {
    SCOPED_TRACE(seed);
    const NetworkPlan plan = plan_network(tangle(seed, 16).graph, {.device = device});
    const std::vector<PlannedChain> chains = list_chains(plan, device);
    std::minstd_rand random(seed);
    std::vector<std::vector<int>> sets;
    std::vector<double> weights;
    for (const PlannedChain& chain : chains) {
      sets.push_back(chain.steps);
      weights.push_back(static_cast<double>(1 + random() % 100));
    }
    const LaunchPlan launches = plan_launches(plan, chains, pack_sets(sets, weights));
    joined += plan.steps.size() - launches.launches.size();
    expect_safe(plan, chains, launches, plan_arena(plan, chains, launches));
    expect_safe(plan, chains, launches, plan_arena(plan, chains));
  }
  EXPECT_GT(joined, 40);
}

TEST(PlanningChains, LetsAShortBranchGiveWayForOneImage) {
  test::ChainSketch s;
  const ValueId map = s.map(8, 8, 16);
  s.show(s.layer(map, {16}));
  s.show(s.layer(s.layer(s.layer(map, {24, 3}), {16}), {16}));
  for (const int images : {1, 2}) {
    const LaunchPlan plan = plan_launches(plan_network(s.graph, {.images = images}), {}, {});
    EXPECT_EQ(std::ranges::count(plan.launches, true, &PlannedLaunch::has_slack),
              images == 1 ? 1 : 0);
  }
}

class ChainTuning : public test::GpuTest {
 protected:
  ~ChainTuning() override { set_log_callback({}); }

  test::TempFolder cache_;
  test::ScopedVariable folder_{"BESRA_CACHE_DIR", cache_.path()};
};

TEST_F(ChainTuning, KeepsWhatMakesTheNetworkFasterAndCachesIt) {
  const NetworkPlan plan = plan_network(tangle(1, 1).graph, {});
  const auto step = std::ranges::find_if(
      plan.steps, [](const Step& one) { return std::holds_alternative<ConvStep>(one.work); });
  ProblemSearch search{std::get<ConvStep>(step->work).problem, 1};
  const DeviceInfo& device = Device::current().info();
  const std::vector<conv::Candidate> candidates = candidates_of(search.problem, device);
  for (const float microseconds : {2.0F, 2.1F, 2.2F, 9.0F}) {
    search.timed.push_back({candidates.at(search.timed.size()).tactic, microseconds});
  }
  search.best = search.timed[0];
  const auto is_faster = [&](const Tactics& challenger, const Tactics& /*holder*/) {
    EXPECT_NE(challenger[0], candidates[3].tactic);
    return challenger[0] == candidates[2].tactic;
  };
  polish(std::array{&search}, std::array{ProblemUse{&search, {0}}},
         {.seconds = 1000, .is_faster = is_faster}, Stopwatch());
  EXPECT_EQ(search.tactic(), candidates[2].tactic);
  EXPECT_EQ(conv::load_choice(search.problem, device), search.best);
}

TEST_F(ChainTuning, GivesTheReferencesResultsAndTheSameLaunchesFromItsCache) {
  const test::ScopedVariable seconds("BESRA_TUNING_SECONDS", "6");
  const test::ChainSketch sketch = tangle(5, 3);
  std::atomic<int> trials = 0;
  set_log_callback([&](LogLevel level, std::string_view message) {
    EXPECT_NE(level, LogLevel::kWarning) << message;
    if (message.ends_with(" us") || message.starts_with("the network")) ++trials;
  });
  const auto load = [&] {
    Gpu gpu{Device::current().shared_from_this()};
    const Stream stream;
    const LoadedNetwork network(gpu, plan_network(sketch.graph, gpu.plan_options(1)),
                                Tuning::kMeasure, stream);
    stream.upload(network.address(network.graph().inputs()[0]), bytes_in(sketch.inputs[0]));
    LaunchOrder order;
    network.add_to(order);
    const LaunchGraph graph(gpu.kernels, order.launches, order.after);
    graph.run(stream);
    EXPECT_LT(test::relative_error(network.download(0, 0, stream),
                                   reference::run(sketch.graph, sketch.inputs)[0]),
              2e-3);
    std::vector<std::string> launches(order.launches.size());
    for (int i = 0; i < std::ssize(launches); ++i) launches[i] = network.describe(i);
    return launches;
  };
  const std::vector<std::string> tuned = load();
  EXPECT_GT(trials.exchange(0), 0);
  EXPECT_EQ(load(), tuned);
  EXPECT_EQ(trials, 0);
}

}  // namespace
}  // namespace besra::cuda
