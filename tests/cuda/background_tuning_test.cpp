// Input sizes that a call meets first are tuned while the calls go on.
#include <atomic>
#include <thread>

#include "backends/registry/registry.hpp"
#include "besra/log.hpp"
#include "cuda/comparisons.hpp"
#include "cuda/samples.hpp"
#include "support/crowd_detector.hpp"
#include "support/gpu.hpp"
#include "support/scoped_variable.hpp"

namespace besra::cuda {
namespace {

/// Two convolutions, and a box for each of the 12 cells.
DetectionGraph small_detector(int scale = 1) {
  test::Sketch s;
  const ValueId features = s.conv(s.input({1, 6 * scale, 8 * scale, 3}), 32, 3, 2 * scale);
  s.show(s.conv(features, 8));
  DetectionGraph source{.graph = s.graph,
                        .input_roles = {InputRole::kImageChannelsLast},
                        .preprocess = {.size = {8 * scale, 6 * scale}},
                        .input_size = {8 * scale, 6 * scale},
                        .decoding = {.classes = 1}};
  source.decoding.add({.rows = 3,
                       .columns = 4,
                       .stride_x = 2,
                       .stride_y = 2,
                       .classes = {0, 4, 0, 8, 1, Field::kSigmoid},
                       .boxes = {0, 0, 0, 8, 1, Field::kSigmoid},
                       .box_coding = {.form = BoxCoding::kDistances}});
  return source;
}

class Retunings : public test::GpuTest {
 protected:
  Retunings() {
    set_log_callback([this](LogLevel level, std::string_view message) {
      EXPECT_NE(level, LogLevel::kWarning) << message;
      EXPECT_EQ(std::this_thread::get_id(), caller_) << message;
      if (message.ends_with("in the background has ended")) ++ended_;
    });
  }
  ~Retunings() override { set_log_callback({}); }

  static std::unique_ptr<Backend> loaded(std::unique_ptr<Backend> backend) {
    backend->finish_loading();
    return backend;
  }

  /// In the order of the cells, since rounding may change that of the scores.
  Detections detect(Pipeline& pipeline) const {
    const PlacedImage placed = place(source_.preprocess, Frame{picture_});
    Detections found;
    StageTimes times;
    pipeline.detect({&placed, 1}, {.score = 0, .nms = NmsMode::kNone}, {&found, 1}, times);
    std::ranges::sort(found.items, {}, [](const Detection& one) {
      return std::pair(std::lround((one.box.y1 + one.box.y2) / 4),
                       std::lround((one.box.x1 + one.box.x2) / 4));
    });
    return found;
  }

  /// After this, plans load at once, and all further kernels are the tuner's.
  void compile_guesses(Backend& backend) const {
    const test::ScopedVariable no_time("BESRA_TUNING_SECONDS", "0");
    backend.compile(source_);
  }

  /// Gives a pipeline whose tuner has begun to compile.
  std::unique_ptr<Pipeline> in_mid_tuning(Backend& backend) const {
    compile_guesses(backend);
    const auto kernels = [&] {
      return std::distance(fs::directory_iterator(cache_ / "cuda" / "kernels"), {});
    };
    const auto before = kernels();
    const test::ScopedVariable endless("BESRA_TUNING_SECONDS", "86400");
    std::unique_ptr<Pipeline> pipeline = backend.compile(source_);
    while (kernels() == before && ended_ == 0 && !HasFailure()) detect(*pipeline);
    EXPECT_EQ(ended_, 0);
    return pipeline;
  }

  const std::thread::id caller_ = std::this_thread::get_id();
  std::atomic<int> ended_ = 0;
  const DetectionGraph source_ = small_detector();
  const Image picture_ = test::noise_picture(8, 6);
  test::TempFolder cache_;
  test::ScopedVariable cache_variable_{"BESRA_CACHE_DIR", cache_.path()};
  test::ScopedVariable seconds_variable_{"BESRA_TUNING_SECONDS", "1"};
};

TEST_F(Retunings, LeaveEveryCallOfEveryCloneRightAndAreCached) {
  const auto backend = loaded(make_backend({.device = "cuda"}));
  const auto clone = loaded(backend->clone());
  compile_guesses(*backend);
  const std::array pipelines{backend->compile(source_), clone->compile(source_)};
  // On a busy machine, the clone may have come so late that it found the tuning done.
  const int tunings = backend->caches().empty() ? 2 : 1;
  const Detections first = detect(*pipelines[0]);
  ASSERT_EQ(first.size(), 12);
  while (ended_ < tunings && !HasFailure()) {
    for (const auto& pipeline : pipelines)
      test::expect_same(detect(*pipeline), first, 0.01F, 2e-3F);
  }
  const Caches tuned = backend->caches();
  ASSERT_EQ(tuned.size(), 1);

  // Only choices that stand are a back end's own, so the next one has them from the disk.
  const auto next = loaded(make_backend({.device = "cuda"}));
  test::expect_same(detect(*next->compile(source_)), detect(*pipelines[0]), 0, 0);
  ASSERT_EQ(next->caches().size(), 1);
  EXPECT_EQ(std::ranges::count(next->caches().begin()->second.text(), '\n'), 2);
}

TEST_F(Retunings, ReachAllThePartsOfABatchInTheSameCall) {
  const DetectionGraph large = small_detector(64);
  const auto backend = loaded(make_backend({.device = "cuda"}));
  const auto pipeline = backend->compile(large);
  const std::vector images(32, place(large.preprocess, Frame{picture_}));
  std::vector<Detections> found(images.size());
  StageTimes times;
  while (ended_ == 0 && !HasFailure()) {
    pipeline->detect(images, {.score = 0, .nms = NmsMode::kNone}, found, times);
    EXPECT_EQ(found.front().size(), 12);
    for (const Detections& each : found) test::expect_same(each, found.front(), 0, 0);
  }
}

TEST_F(Retunings, StopWithTheirPlanAndLeaveTheSearchOpen) {
  in_mid_tuning(*loaded(make_backend({.device = "cuda"})));
  const auto next = loaded(make_backend({.device = "cuda"}));
  EXPECT_EQ(detect(*next->compile(source_)).size(), 12);
  EXPECT_TRUE(next->caches().empty());
}

using RetuningsDeathTest = Retunings;

TEST_F(RetuningsDeathTest, StopAtExit) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_while_tuning = [&] {
    const auto backend = loaded(make_backend({.device = "cuda"}));
    const auto pipeline = in_mid_tuning(*backend);
    std::error_code ignored;
    fs::remove_all(cache_.path(), ignored);
    std::exit(0);
  };
  EXPECT_EXIT(exit_while_tuning(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace besra::cuda
