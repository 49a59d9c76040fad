// What needs no GPU: the candidates, their compilation, the search among them and the cache.

#include <set>
#include <thread>

#include "backends/cuda/conv/tuning/trial.hpp"
#include "backends/cuda/driver/compiler.hpp"
#include "backends/cuda/tuning/choices.hpp"
#include "backends/cuda/tuning/explorer.hpp"
#include "backends/cuda/tuning/tuner.hpp"
#include "cuda_conv/problems.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra::cuda::test {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(ConvCandidates, AreDistinctAndFitEachDevice) {
  DeviceInfo slice = kH100;
  slice.multiprocessors = 16;
  slice.l2_bytes = 5 << 20;
  slice.largest_cluster = 2;
  for (const DeviceInfo& device : {kT4, kA10, kH100, slice}) {
    for (const auto& [name, problem] : sweep()) {
      SCOPED_TRACE(name + " on the " + device.name);
      const std::vector<ConvTactic> tactics = likeliest_tactics(problem, device);
      std::set<std::string> distinct;
      for (const ConvTactic& tactic : tactics) {
        const Launch launch = conv_kernel(problem, tactic);
        EXPECT_TRUE(distinct.insert(to_string(tactic)).second) << to_string(tactic);
        EXPECT_LE(launch.shared_bytes, device.shared_bytes_per_block);
        EXPECT_LE(launch.block.count(), 1024);
        EXPECT_LE(launch.grid.y, 65535);
        EXPECT_LE(launch.cluster.count(), device.largest_cluster);
        EXPECT_TRUE(tactic.family != ConvTactic::kWgmma || device.has_wgmma);
      }
    }
  }
}

TEST(ConvCandidates, WithOneKeyPackTheSameBytes) {
  for (const char* name : {"bottleneck", "stem", "head", "depthwise_tail", "fp32", "int8"}) {
    const ConvProblem& problem = problem_named(name);
    const conv::TrialWeights weights(problem);
    std::map<std::string, std::vector<std::byte>> packings;
    const std::vector<ConvTactic> tactics = likeliest_tactics(problem, kH100);
    for (const ConvTactic& tactic : tactics) {
      const std::vector<std::byte> packed = weights.pack(problem, tactic);
      const auto first = packings.try_emplace(conv_packing_key(problem, tactic), packed).first;
      EXPECT_TRUE(first->second == packed) << name << ": " << to_string(tactic);
    }
    EXPECT_LT(packings.size(), tactics.size()) << name;
  }
}

TEST(ConvCandidates, WithOtherScalesHaveAnotherKey) {
  ConvProblem problem = problem_named("int8");
  problem.conv.integers = conv::TrialWeights(problem).integers;
  const ConvTactic tactic = likeliest_tactics(problem, kH100).front();
  const std::string before = conv_packing_key(problem, tactic);
  problem.conv.integers.output.scales.back() *= 2;
  EXPECT_NE(conv_packing_key(problem, tactic), before);
}

TEST(ConvIntegers, AreTakenOnlyOnTheFastKernelsAndWherePaddingIsZero) {
  const auto inputs = [](int64_t channels) {
    return std::vector<TensorType>{{DType::kI8, {1, 8, 8, channels}},
                                   {DType::kI8, {16, channels, 1, 1}}};
  };
  EXPECT_TRUE(takes_integers({}, inputs(32)));
  EXPECT_FALSE(takes_integers({}, inputs(3)));
  EXPECT_TRUE(takes_integers({.integers = {.input_zero = -128}}, inputs(32)));
  const op::Window padded{.pad_after = {0, 1}};
  EXPECT_FALSE(takes_integers({.window = padded, .integers = {.input_zero = -128}}, inputs(32)));
  EXPECT_TRUE(
      takes_integers({.window = padded, .integers = {.output = {DType::kI8, 5}}}, inputs(32)));
}

struct Compiled {
  const char* problem;
  ConvTactic::Family family;
  DeviceInfo device;
};

TEST(ConvKernelSources, CompileWithoutWarningsOrSpills) {
  const Compiled cases[] = {{"fp32", ConvTactic::kDirect, kT4},
                            {"fp32_to_fp16", ConvTactic::kDirect, kH100},
                            {"depthwise", ConvTactic::kDepthwise, kT4},
                            {"depthwise_tail", ConvTactic::kDepthwise, kH100},
                            {"bottleneck", ConvTactic::kMma, kT4},
                            {"stem", ConvTactic::kMma, kA10},
                            {"unaligned", ConvTactic::kMma, kA10},
                            {"deep", ConvTactic::kMma, kH100},
                            {"bottleneck", ConvTactic::kWgmma, kH100},
                            {"head", ConvTactic::kWgmma, kH100},
                            {"framed", ConvTactic::kWgmma, kH100},
                            {"int8", ConvTactic::kWgmma, kH100},
                            {"int8_odd", ConvTactic::kMma, kT4},
                            {"int8_head", ConvTactic::kMma, kA10},
                            {"channel_tail", ConvTactic::kWgmma, kH100},
                            {"whole", ConvTactic::kWgmma, kH100},
                            {"normalized", ConvTactic::kWgmma, kH100},
                            {"bottleneck", ConvTactic::kWide, kT4},
                            {"stacked", ConvTactic::kWide, kA10},
                            {"int8", ConvTactic::kWide, kT4},
                            {"scaled", ConvTactic::kMma, kT4},
                            {"linear", ConvTactic::kMma, kT4},
                            {"whole_to_int8", ConvTactic::kMma, kT4},
                            {"whole_stem", ConvTactic::kMma, kA10}};
  for (const auto& [name, family, device] : cases) {
    const ConvProblem& problem = problem_named(name);
    std::vector<conv::Candidate> candidates = conv::all_candidates(problem, device);
    std::erase_if(candidates,
                  [wanted = family](const auto& one) { return one.tactic.family != wanted; });
    ASSERT_FALSE(candidates.empty()) << name;
    const ConvTactic tactic = std::ranges::min(candidates, {}, &conv::Candidate::cycles).tactic;
    SCOPED_TRACE(fmt::format("{}: {} on the {}", name, to_string(tactic), device.name));
    const std::string log =
        compile_kernel(conv_kernel(problem, tactic).kernel, device.capability).log;
    EXPECT_THAT(log, HasSubstr(" 0 bytes spill stores"));
    EXPECT_THAT(log, Not(HasSubstr("warning")));
    EXPECT_THAT(log, Not(HasSubstr("Performance Loss")));
  }
  const Launch plain = conv_kernel(problem_named("stem"), {ConvTactic::kPlain});
  EXPECT_THAT(compile_kernel(plain.kernel, kT4.capability).log, Not(HasSubstr("warning")));
}

TEST(ConvExplorer, FindsTheBestDespiteEstimatesThatMisjudgeAParameter) {
  std::vector<conv::Candidate> candidates;
  for (int index = 0; index < 6 * 6 * 6; ++index) {
    const std::vector parameters{1 << index % 6, 1 << index / 6 % 6, 1 << index / 36};
    const int cycles = 10000 + 100 * (index % 6) + 700 * (index / 6 % 6 + index / 36);
    candidates.push_back({{ConvTactic::kMma, parameters}, static_cast<double>(cycles)});
  }
  // The first parameter is thought to cost a little, and in truth saves a lot.
  const auto true_time = [](const ConvTactic& tactic) {
    const std::vector<int>& at = tactic.parameters;
    return 7 - 0.4 * std::log2(at[0]) + 0.4 * std::log2(at[1] * at[2]);
  };
  conv::Explorer explorer(candidates, kH100);
  double best = INFINITY;
  while (explorer.attempts() < 6) {
    const int attempt = explorer.start_next();
    explorer.finish(attempt, true_time(explorer.tactic(attempt)));
    best = std::min(best, true_time(explorer.tactic(attempt)));
  }
  EXPECT_EQ(explorer.tactic(0), candidates.front().tactic);
  EXPECT_DOUBLE_EQ(best, 5);
  EXPECT_NEAR(explorer.best_time(), 5, 1e-9);
}

TEST(ConvExplorer, GoesOnPastFailuresUntilNothingIsLeft) {
  conv::Explorer explorer({{{ConvTactic::kMma, {1}}, 100}, {{ConvTactic::kDirect, {1}}, 9000}},
                          kH100);
  explorer.finish(explorer.start_next(), std::nullopt);
  ASSERT_TRUE(explorer.has_more());
  EXPECT_EQ(explorer.tactic(explorer.start_next()).family, ConvTactic::kDirect);
  EXPECT_FALSE(explorer.has_more());
}

TEST(ConvChoices, AreKeptForOneProblemOnOneDeviceUntilDamaged) {
  const besra::test::TempFolder cache;
  const ScopedVariable variable("BESRA_CACHE_DIR", cache.path());
  const ConvProblem& problem = problem_named("bottleneck");
  const conv::Choice choice{likeliest_tactics(problem, kH100).front(), 3.5F, 20};
  EXPECT_FALSE(conv::load_choice(problem, kH100));
  conv::save_choice(problem, kH100, choice);
  EXPECT_EQ(conv::load_choice(problem, kH100), choice);

  EXPECT_FALSE(conv::load_choice(problem, kT4));
  ConvProblem shifted = problem;
  shifted.residual.aligned = false;
  EXPECT_FALSE(conv::load_choice(shifted, kH100));
  for (const auto& entry : fs::recursive_directory_iterator(cache.path())) {
    if (entry.is_regular_file() && entry.file_size() > 4)
      fs::resize_file(entry, entry.file_size() - 4);
  }
  EXPECT_FALSE(conv::load_choice(problem, kH100));
}

TEST(ConvChoices, DoWithoutACacheThatCannotBeWritten) {
  const besra::test::TempFolder folder;
  const ScopedVariable variable("BESRA_CACHE_DIR", folder.write("no folder", ""));
  const ConvProblem& problem = problem_named("bottleneck");
  conv::save_choice(problem, kH100, {likeliest_tactics(problem, kH100).front(), 3.5F, 20});
  EXPECT_FALSE(conv::load_choice(problem, kH100));
}

TEST(ConvChoices, AreWholeWhileOthersWriteThem) {
  const besra::test::TempFolder cache;
  const ScopedVariable variable("BESRA_CACHE_DIR", cache.path());
  const ConvProblem& problem = problem_named("bottleneck");
  const auto tactics = likeliest_tactics(problem, kH100);
  const conv::Choice choices[] = {{tactics[0], 3.5F, 20}, {tactics[1], 12.25F, 300}};
  std::vector<std::jthread> writers;
  for (const conv::Choice& choice : choices) {
    writers.emplace_back([&] {
      for (int i = 0; i < 50; ++i) {
        conv::save_choice(problem, kH100, choice);
        EXPECT_THAT(conv::load_choice(problem, kH100),
                    testing::Optional(testing::AnyOfArray(choices)));
      }
    });
  }
}

TEST(ConvChoices, FromAnEngineAreTakenOnlyIfTheyAreCandidates) {
  const ConvProblem& sound = problem_named("bottleneck");
  const ConvProblem& altered = problem_named("head");
  const conv::Choice choice{likeliest_tactics(sound, kH100)[3], 3.5F, 20};
  conv::ModelChoices built;
  built.keep(sound, choice);
  built.keep(altered, {{ConvTactic::kMma, std::vector(13, 1 << 20)}, 1, 20});

  conv::ModelChoices loaded;
  loaded.adopt(built.to_caches(kH100), kH100);
  EXPECT_EQ(loaded.find(sound, kH100), choice);
  EXPECT_FALSE(loaded.find(altered, kH100));
  conv::ModelChoices elsewhere;
  elsewhere.adopt(built.to_caches(kH100), kA10);
  EXPECT_TRUE(elsewhere.to_caches(kA10).empty());
}

TEST(ConvChoices, ForAnEngineNameNoFileOrFolder) {
  const besra::test::TempFolder cache;
  const ScopedVariable variable("BESRA_CACHE_DIR", cache.path());
  conv::ModelChoices built;
  for (const auto& [name, problem] : std::span(sweep()).first(3)) {
    built.keep(problem, {likeliest_tactics(problem, kH100).front(), 3.5F, 20});
  }
  const Caches caches = built.to_caches(kH100);
  ASSERT_EQ(caches.size(), 1);
  EXPECT_THAT(caches.begin()->first, Not(HasSubstr("/")));
  EXPECT_THAT(std::string(caches.begin()->second.text()),
              testing::MatchesRegex("([0-9a-f]{32}( [0-9.]+)+\n){3}"));
}

TEST(ConvTuningOptions, ReadTheTimeLimitFromTheEnvironment) {
  const ScopedVariable good("BESRA_TUNING_SECONDS", "2.5");
  EXPECT_EQ(TuningOptions().seconds, 2.5);
  for (const char* text : {"soon", "-1", "3s", "nan"}) {
    const ScopedVariable bad("BESRA_TUNING_SECONDS", text);
    EXPECT_THAT([] { return TuningOptions(); }, besra::test::fails_with("BESRA_TUNING_SECONDS"));
  }
}

}  // namespace
}  // namespace besra::cuda::test
