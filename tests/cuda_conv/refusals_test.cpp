// A GPU that has no room for clusters, as a small MIG slice or an MPS client may. The driver's
// table of functions is altered to play one.
#include "backends/cuda/conv/launchers/family.hpp"
#include "backends/cuda/tuning/tuner.hpp"
#include "cuda_conv/problems.hpp"
#include "support/files.hpp"
#include "support/gpu.hpp"

namespace besra::cuda::test {
namespace {

class ConvRefusals : public besra::test::GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped()) return;
    if (device().largest_cluster == 1) GTEST_SKIP() << "needs a GPU with clusters";
    real_ = driver();
    refusals = 0;
    // So many channels on so few pixels are best split over a cluster.
    problem_.input_shape = {1, 4, 4, 2048};
    problem_.input.pixel_stride = 2048;
    problem_.filters = problem_.output.pixel_stride = 16;
    ASSERT_TRUE(has_cluster(likeliest_tactics(problem_, device()).front()));
  }
  void TearDown() override {
    if (real_) table() = *real_;
  }

  static Driver& table() { return const_cast<Driver&>(driver()); }
  static const DeviceInfo& device() { return Device::current().info(); }

  static void refuse_launches() {
    table().cuGraphKernelNodeSetAttribute = [](CUgraphNode, CUkernelNodeAttrID,
                                               const CUkernelNodeAttrValue*) {
      ++refusals;
      return CUDA_ERROR_INVALID_CLUSTER_SIZE;
    };
  }
  static void refuse_when_asked() {
    table().cuOccupancyMaxActiveClusters = [](int* clusters, CUfunction, const CUlaunchConfig*) {
      ++refusals;
      *clusters = 0;
      return CUDA_SUCCESS;
    };
  }

  bool has_cluster(const ConvTactic& tactic) const {
    return conv_kernel(problem_, tactic).cluster.count() > 1;
  }
  void expect_no_cluster(double seconds) {
    Kernels kernels;
    const ConvTactic tactic =
        tune_layers(std::array{TunedSteps{problem_}}, {.seconds = seconds}, known_, kernels)
            .at(0)
            .value();
    EXPECT_FALSE(has_cluster(tactic)) << to_string(tactic);
    EXPECT_NE(tactic.family, ConvTactic::kPlain);
    EXPECT_GT(refusals, 0);
  }
  conv::Choice clustered() const { return {likeliest_tactics(problem_, device()).front(), 1, 20}; }

  static inline std::atomic<int> refusals = 0;
  ConvProblem problem_ = problem_named("deep");
  conv::ModelChoices known_;

 private:
  std::optional<Driver> real_;
  besra::test::TempFolder cache_;
  ScopedVariable variable_{"BESRA_CACHE_DIR", cache_.path()};
};

TEST_F(ConvRefusals, FollowTheLimitThatTheDeviceGives) {
  table().cuOccupancyMaxPotentialClusterSize = [](int* blocks, CUfunction, const CUlaunchConfig*) {
    *blocks = 2;
    return CUDA_SUCCESS;
  };
  int64_t largest = 0;
  for (const conv::Candidate& candidate : conv::all_candidates(problem_, Device::open(0)->info())) {
    largest = std::max(largest, conv_kernel(problem_, candidate.tactic).cluster.count());
  }
  EXPECT_EQ(largest, 2);
}

TEST_F(ConvRefusals, DoNotEndTheTuning) {
  refuse_launches();
  expect_no_cluster(1e-9);
}

TEST_F(ConvRefusals, ReplaceAGuess) {
  refuse_when_asked();
  expect_no_cluster(0);
}

TEST_F(ConvRefusals, ReplaceACachedChoice) {
  conv::save_choice(problem_, device(), clustered());
  refuse_when_asked();
  expect_no_cluster(0);
}

TEST_F(ConvRefusals, ReplaceAnEnginesChoice) {
  known_.keep(problem_, clustered());
  refuse_when_asked();
  expect_no_cluster(1e-9);
}

}  // namespace
}  // namespace besra::cuda::test
