#include <malloc.h>

#include <atomic>
#include <fstream>
#include <future>
#include <random>
#include <thread>

#include "besra/detector.hpp"
#include "manager/events.hpp"
#include "support/cell_detector.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

constexpr int kThreads = 8;

class Managing : public testing::Test {
 protected:
  Managing() {
    for (int i = 0; i < kThreads; ++i)
      test::paint_cell(pictures_.emplace_back(96 + 6 * i, 64 + 4 * i), i % 3, i % 2, 0);
  }

  void expect_own(const Detections& found, int picture) const {
    ASSERT_EQ(found.size(), 1);
    EXPECT_EQ(found.width, pictures_[picture].width());
    EXPECT_NEAR(found[0].box.x1, picture % 3 * found.width / 3.0, 0.01);
  }

  test::TempFolder folder_;
  fs::path model_ = test::write_cell_detector(folder_);
  std::vector<Image> pictures_;
};

TEST_F(Managing, ServesImagesAndTensorsByName) {
  Manager manager;
  manager.load("cells", model_);
  EXPECT_THAT(manager.models(), ElementsAre("cells"));
  EXPECT_THAT(manager.info("cells").labels, ElementsAre("red", "green"));
  expect_own(manager.detect("cells", pictures_[2]), 2);
  EXPECT_THAT(manager.run("cells", {std::vector<Frame>{{pictures_[0]}, {pictures_[1]}}})[0].shape(),
              ElementsAre(2, 7, 2, 3));
  manager.unload("cells");
  EXPECT_THAT([&] { manager.detect("cells", pictures_[0]); }, test::fails_with("no model 'cells'"));
}

TEST_F(Managing, ATaskKeepsATemporaryImage) {
  Manager manager;
  manager.load_async("cells", model_);
  std::promise<Detections> found;
  manager.detect_async("cells", Image(pictures_[1]), {},
                       {.on_end = [&](const Event& event) { found.set_value(event.detections); }});
  const Image in_its_memory(pictures_[1].width(), pictures_[1].height());
  expect_own(found.get_future().get(), 1);
}

TEST_F(Managing, EveryTaskEndsOnceWhateverEightThreadsAndTheListenerDo) {
  test::EventLog log;
  std::mutex mutex;
  std::vector<TaskStamp> submitted;
  std::atomic<int> detected = 0;
  // A name that is taken or gone, a full queue and a closing manager all make no task.
  const auto attempt = [&](const std::function<TaskStamp()>& call) -> TaskStamp {
    try {
      const TaskStamp stamp = call();
      const std::lock_guard lock(mutex);
      if (stamp != 0) submitted.push_back(stamp);
      return stamp;
    } catch (const Error& error) {
      EXPECT_THAT(error.code(), testing::AnyOf(ErrorCode::kInvalidArgument, ErrorCode::kQueueFull,
                                               ErrorCode::kCancelled, ErrorCode::kTimedOut))
          << error.what();
      return 0;
    }
  };
  std::function<void(int, unsigned)> act;
  {
    Manager manager({log.listener(), 16});
    act = [&](int picture, unsigned choice) {
      const std::string name = std::array{"a", "b", "c"}[choice % 3];
      const auto on_end = [&, picture, choice](const Event& event) {
        if (event.kind == Event::Kind::kDone) {
          expect_own(event.detections, picture);
          ++detected;
        }
        if (choice > 1000) act(picture, choice / 997);
      };
      const TaskOptions task{choice % 7 == 0 ? 1ms : 0ms, on_end};
      const TaskStamp stamp = attempt([&]() -> TaskStamp {
        switch (choice / 3 % 16) {
          case 0:
            return manager.unload_async(name, on_end);
          case 1:
          case 2:
            return manager.load_async(name, model_, {.threads = 2}, {2, 100us * (choice % 2)},
                                      task);
          case 3:
            manager.load(name, model_, {.threads = 1});
            return 0;
          case 4:
          case 5:
            expect_own(manager.detect(name, pictures_[picture], {}, task.timeout), picture);
            return 0;
          default:
            return manager.detect_async(name, pictures_[picture], {}, task);
        }
      });
      if (choice % 5 == 0) manager.cancel(stamp);
    };
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int i = 0; i < kThreads; ++i) {
      threads.emplace_back([&, i] {
        std::mt19937 random(i);
        for (int step = 0; step < 150 || detected < 200; ++step) {
          act(i, random());
          std::this_thread::sleep_for(200us);
        }
      });
    }
  }
  std::vector<TaskStamp> ended;
  for (const Event& event : log.all()) ended.push_back(event.stamp);
  std::ranges::sort(ended);
  std::ranges::sort(submitted);
  EXPECT_EQ(ended, submitted);
}

TEST_F(Managing, ThreadsOnOneDetectorAndOnClonesGetTheirOwnResults) {
  std::optional<Detector> parent(std::in_place, model_);
  const Detector shared = parent->clone();
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, i, own = parent->clone()] {
      for (int step = 0; step < 40; ++step)
        expect_own((step % 2 == 0 ? shared : own).detect(pictures_[i]), i);
    });
  }
  parent.reset();
}

TEST_F(Managing, MemoryIsFlatOverAThousandLoads) {
  const auto in_use = [] {
    long pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return std::pair(::mallinfo2().uordblks, pages * ::getpagesize());
  };
  const fs::path broken =
      folder_.write("broken.cfg", "[net]\nwidth=8\nheight=8\n[convolutional]\n");
  folder_.write("broken.weights", std::string(24, '\0'));
  Manager manager;
  const auto cycle = [&](int count) {
    for (int i = 0; i < count; ++i) {
      manager.load("m", model_, {.threads = 2});
      expect_own(manager.detect("m", pictures_[1]), 1);
      manager.unload("m");
      EXPECT_THROW(manager.load("m", broken), Error);
    }
  };
  cycle(50);
  const auto [heap, resident] = in_use();
  cycle(1000);
  EXPECT_LT(in_use().first, heap + 32'000);  // Less than the smallest allocation a cycle.
  EXPECT_LT(in_use().second, resident + 4'000'000);
}

}  // namespace
}  // namespace besra
