#include "backends/cuda/tuning/tuner.hpp"

#include "backends/cuda/conv/tuning/trial.hpp"
#include "backends/cuda/tuning/choices.hpp"
#include "besra/log.hpp"
#include "cuda_conv/problems.hpp"
#include "support/files.hpp"
#include "support/gpu.hpp"
#include "support/tensors.hpp"

namespace besra::cuda::test {
namespace {

class ConvTuner : public besra::test::GpuTest {
 protected:
  ConvTuner() {
    set_log_callback([this](LogLevel level, std::string_view message) {
      EXPECT_NE(level, LogLevel::kWarning) << message;
      if (message.ends_with(" us")) ++trials_;
    });
  }
  ~ConvTuner() override { set_log_callback({}); }

  /// How many candidates it times.
  int trials_of(const TuningOptions& options) {
    trials_ = 0;
    conv::ModelChoices known;
    known.adopt(caches, Device::current().info());
    Kernels kernels;
    tactics = tune_layers(problems, options, known, kernels);
    made = known.to_caches(Device::current().info());
    return trials_;
  }

  const std::vector<TunedSteps> problems{
      {problem_named("narrowest")}, {problem_named("framed")}, {problem_named("narrowest")}};
  std::vector<std::optional<ConvTactic>> tactics;
  Caches caches, made;  ///< An engine's, before and after.

 private:
  besra::test::TempFolder cache_;
  ScopedVariable variable_{"BESRA_CACHE_DIR", cache_.path()};
  int trials_ = 0;
};

TEST_F(ConvTuner, ChecksOneCandidateHoweverShortTheTimeAndThenTrustsItsCache) {
  EXPECT_EQ(trials_of({.seconds = 1e-9}), 2);
  const auto first = tactics;
  EXPECT_EQ(first[0], first[2]);
  EXPECT_EQ(trials_of({.seconds = 1e-9}), 0);
  EXPECT_EQ(tactics, first);
}

TEST_F(ConvTuner, SearchesAgainOnlyIfGivenMoreTime) {
  trials_of({.seconds = 1e-9});
  EXPECT_GE(trials_of({.seconds = 1}), 2);
  const auto tuned = tactics;
  EXPECT_EQ(trials_of({.seconds = 0}), 0);
  EXPECT_EQ(tactics, tuned);
}

TEST_F(ConvTuner, TakesAnEnginesChoicesWithoutTrials) {
  trials_of({.seconds = 1e-9});
  caches = made;
  fs::remove_all(cache_folder());
  EXPECT_EQ(trials_of({.seconds = 1}), 0);
}

TEST_F(ConvTuner, GuessesWithoutTimeOrWorkspaceAndCachesNoGuess) {
  const DeviceInfo& device = Device::current().info();
  for (const TuningOptions& options :
       {TuningOptions{.seconds = 0}, TuningOptions{.workspace_limit = 4096, .seconds = 1}}) {
    EXPECT_EQ(trials_of(options), 0);
    EXPECT_EQ(tactics[1], likeliest_tactics(problem_named("framed"), device).front());
    EXPECT_FALSE(conv::load_choice(problems[1].problem, device));
  }
}

TEST_F(ConvTuner, RejectsAResultThatDiffersFromThePlainOne) {
  Kernels kernels;
  conv::TrialBench bench(kernels);
  for (const char* name : {"narrowest", "int8_narrow"}) {
    const ConvProblem& problem = problem_named(name);
    const ConvTactic tactic = likeliest_tactics(problem, Device::current().info()).front();
    const conv::TrialWeights weights(problem);
    EXPECT_TRUE(bench.run(problem, tactic, weights.pack(problem, tactic), weights.plain)) << name;
    weights.bias.values<float>().back() += 0.02F;
    EXPECT_FALSE(bench.run(problem, tactic, weights.pack(problem, tactic), weights.plain)) << name;
  }
}

}  // namespace
}  // namespace besra::cuda::test
