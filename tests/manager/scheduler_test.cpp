#include "manager/scheduler.hpp"

#include <semaphore>

#include "manager/events.hpp"
#include "support/tensors.hpp"

namespace besra::manager {
namespace {

using namespace std::chrono_literals;
using enum Event::Kind;
using test::fails_with;
using testing::ElementsAre;

constexpr int kBadImage = -1;
constexpr int kLosesTheDevice = -2;

/// Lets a test decide when each run ends.
struct Gate {
  std::counting_semaphore<> started{0};
  std::counting_semaphore<> may_end{0};
  std::vector<std::size_t> batches;
};

/// Answers each image with its width.
class GatedInstance : public Instance {
 public:
  explicit GatedInstance(Gate& gate) : gate_(gate) {}
  const ModelInfo& info() const override { return info_; }
  std::unique_ptr<Instance> clone() const override {
    return std::make_unique<GatedInstance>(gate_);
  }
  void run(std::span<const Input>, std::vector<Tensor>&) override { ADD_FAILURE(); }

  std::vector<Detections> detect(std::span<const Frame> frames, const DetectOptions&) override {
    gate_.batches.push_back(frames.size());
    gate_.started.release();
    gate_.may_end.acquire();
    std::vector<Detections> results;
    for (const Frame& frame : frames) {
      require(frame.image.width != kBadImage, "a bad image");
      require(frame.image.width != kLosesTheDevice, ErrorCode::kDeviceLost, "the device is gone");
      results.push_back({.width = frame.image.width});
    }
    return results;
  }

 private:
  Gate& gate_;
  ModelInfo info_{.detector = DetectorInfo{.max_batch = 3}};
};

class Scheduling : public testing::Test {
 protected:
  void load(ServingOptions serving = {}) {
    scheduler_.call("m", Load{[&] { return std::make_unique<GatedInstance>(gate_); }, serving});
  }
  TaskStamp submit(int width, TaskOptions task = {}, DetectOptions options = {}) {
    return scheduler_.submit("m", Detect{{{.width = width}}, std::move(options)}, std::move(task));
  }
  /// Loads, and keeps the one instance busy.
  TaskStamp occupy(int width = 1, TaskOptions task = {}) {
    load();
    const TaskStamp stamp = submit(width, std::move(task));
    gate_.started.acquire();
    return stamp;
  }
  void open_gate() { gate_.may_end.release(100); }

  Gate gate_;
  test::EventLog log_;
  Scheduler scheduler_{{log_.listener(), 6}};
};

TEST_F(Scheduling, WaitingImagesWithEqualOptionsRunTogether) {
  occupy();
  const std::array stamps{submit(2), submit(3, {}, {.score = 0.5F}), submit(4), submit(5),
                          submit(6)};
  open_gate();
  for (int i = 0; i < 5; ++i) EXPECT_EQ(log_.await(stamps[i]).detections.width, i + 2);
  EXPECT_THAT(gate_.batches, ElementsAre(1, 3, 1, 1));
}

TEST_F(Scheduling, ABatchWaitsToFillUntilTheModelIsUnloaded) {
  load({.batch_delay = 1h});
  open_gate();
  const std::array stamps{submit(1), submit(2), submit(3), submit(4)};
  log_.await(stamps[2]);
  scheduler_.call("m", Unload{});
  EXPECT_EQ(log_.await(stamps[3]).kind, kDone);
  EXPECT_THAT(gate_.batches, ElementsAre(3, 1));
}

TEST_F(Scheduling, ABadImageFailsAlone) {
  occupy();
  const TaskStamp bad = submit(kBadImage);
  const TaskStamp good = submit(2);
  open_gate();
  EXPECT_STREQ(log_.await(bad).error->what(), "model 'm': a bad image");
  EXPECT_EQ(log_.await(good).kind, kDone);
}

TEST_F(Scheduling, WaitingTasksTimeOutAndCancelWhileAnotherRuns) {
  const TaskStamp running = occupy();
  EXPECT_EQ(log_.await(submit(2, {.timeout = 1ms})).kind, kTimedOut);
  EXPECT_THAT([&] { scheduler_.call("m", Detect{}, 1ms); }, fails_with("not done within 1 ms"));
  const TaskStamp waiting = submit(3);
  EXPECT_TRUE(scheduler_.cancel(waiting));
  EXPECT_FALSE(scheduler_.cancel(waiting));
  EXPECT_FALSE(scheduler_.cancel(running));
  EXPECT_EQ(log_.await(waiting).error->code(), ErrorCode::kCancelled);
  open_gate();
  EXPECT_EQ(log_.await(running).kind, kDone);
}

TEST_F(Scheduling, TheQueueIsBounded) {
  occupy();
  for (int i = 0; i < 6; ++i) submit(2);
  EXPECT_THAT([&] { submit(2); }, fails_with("queue is full"));
  open_gate();
}

TEST_F(Scheduling, ALostDeviceEndsEveryTaskAndUnloadsTheModel) {
  const TaskStamp running = occupy(kLosesTheDevice);
  const TaskStamp waiting = submit(2);
  open_gate();
  EXPECT_EQ(log_.await(0).kind, kDeviceLost);
  for (const TaskStamp stamp : {running, waiting})
    EXPECT_EQ(log_.await(stamp).error->code(), ErrorCode::kDeviceLost);
  EXPECT_THAT(scheduler_.models(), ElementsAre());
  load();
  EXPECT_EQ(log_.await(submit(2)).kind, kDone);
}

TEST_F(Scheduling, TasksWaitForALoadAndShareItsFailure) {
  const auto failing = [&]() -> std::unique_ptr<Instance> {
    gate_.may_end.acquire();
    fail(ErrorCode::kIo, "no such file");
  };
  const TaskStamp loading = scheduler_.submit("m", Load{failing}, {});
  const TaskStamp waiting = submit(1);
  EXPECT_THAT([&] { load(); }, fails_with("already"));
  open_gate();
  for (const TaskStamp stamp : {loading, waiting})
    EXPECT_EQ(log_.await(stamp).error->code(), ErrorCode::kIo);
  EXPECT_THAT([&] { submit(1); }, fails_with("no model 'm'"));
}

TEST_F(Scheduling, StoppingCancelsWhatWaitsAndFinishesWhatRuns) {
  const TaskStamp running = occupy();
  const TaskStamp waiting = submit(2, {.on_end = [&](const Event&) { open_gate(); }});
  scheduler_.stop();
  ASSERT_EQ(log_.all().size(), 2);
  EXPECT_EQ(log_.await(waiting).error->code(), ErrorCode::kCancelled);
  EXPECT_EQ(log_.await(running).kind, kDone);
}

}  // namespace
}  // namespace besra::manager
