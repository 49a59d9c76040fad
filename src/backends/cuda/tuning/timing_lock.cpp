#include "backends/cuda/tuning/timing_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "core/file.hpp"
#include "core/stopwatch.hpp"

namespace besra::cuda::conv {

TimingLock::TimingLock()
    : descriptor_(::open((cache_folder() / "cuda" / "timing.lock").c_str(),
                         O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  constexpr double kPatienceMs = 2000;
  const Stopwatch waited;
  while (::flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         waited.milliseconds() < kPatienceMs) {
    std::this_thread::sleep_for(std::chrono::microseconds(300));
  }
}

TimingLock::~TimingLock() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

}  // namespace besra::cuda::conv
