#include "core/thread_pool.hpp"

#include <sched.h>

#include <atomic>
#include <ctime>
#include <latch>
#include <thread>

#include "core/cgroup.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

using namespace std::chrono_literals;

TEST(ThreadPool, RunsEachTaskOnceAndNeverTwoOnOneWorker) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    std::vector<std::atomic<int>> running(threads);
    for (int round = 0; round < 2000; ++round) {
      std::vector<int> calls(round % 41);
      pool.parallel_for(std::ssize(calls), [&](int64_t index, int worker) {
        calls[index] += ++running.at(worker);
        --running[worker];
      });
      ASSERT_THAT(calls, testing::Each(1));
    }
  }
}

TEST(ThreadPool, SleepsWhenIdleAndWakesAgain) {
  ThreadPool pool(3);
  for (int round = 0; round < 2; ++round) {
    std::latch all_at_once(3);
    pool.parallel_for(3, [&](int64_t, int) { all_at_once.arrive_and_wait(); });
    std::this_thread::sleep_for(50ms);
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(200ms);
    EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 100);
  }
}

TEST(ThreadPool, RefusesAWrongCount) {
  EXPECT_THAT([] { ThreadPool{-1}; }, fails_with("thread count"));
  EXPECT_THAT([] { ThreadPool{1 << 20}; }, fails_with("thread count"));
}

TEST(ThreadPool, KeepsToTheAffinityMask) {
  std::thread([] {
    cpu_set_t one{};
    CPU_SET(::sched_getcpu(), &one);
    ASSERT_EQ(::sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(ThreadPool(0).size(), 1);
  }).join();
}

TEST(Quota, IsTheLeastOfAGroupAndItsAncestors) {
  const TempFolder root;
  EXPECT_EQ(cgroup_cores(root.path()), std::nullopt);
  root.write("proc/self/cgroup", "0::/pods/web\n");
  root.write("sys/fs/cgroup/pods/web/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_cores(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/pods/cpu.max", "350000 100000\n");
  EXPECT_EQ(cgroup_cores(root.path()), 3);
  root.write("sys/fs/cgroup/pods/web/cpu.max", "50000 100000\n");
  EXPECT_EQ(cgroup_cores(root.path()), 1);
}

TEST(Quota, IsFoundUnderVersion1InAContainer) {
  const TempFolder root;
  root.write("proc/self/cgroup", "5:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cgroup_cores(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(cgroup_cores(root.path()), 2);
}

}  // namespace
}  // namespace besra::test
