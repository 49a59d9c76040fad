#pragma once

// The stages of shared memory between the TMA and wgmma. The kernel's constants say where the
// barriers lie (kBarriersOffset), and how many warpgroups read a stage (kConsumerWarpgroups).

#include "backends/cuda/conv/kernels/hopper.cuh"

namespace besra::cuda {

inline unsigned shared_at(int offset) { return shared_address(dynamic_shared()) + offset; }
inline unsigned barrier_at(int index) { return shared_at(kBarriersOffset + 8 * index); }

/// A place in a ring of stages that a producer fills and a consumer empties. It advances by
/// counting, since a division would take longer than a part's multiplications.
template <int kStages, int kFirstBarrier, bool kIsShared>
struct Ring {
  static constexpr int kEnd = kFirstBarrier + 2 * kStages;

  /// A stage is empty once each warp of a consumer has released it, in every block that it serves.
  static void initialize(bool empties) {
    constexpr int kReleases = (kIsShared ? 8 : 4) * kConsumerWarpgroups;
#pragma unroll
    for (int index = kFirstBarrier; index < kEnd; index += 2) {
      barrier_initialize(barrier_at(index + empties), empties ? kReleases : 1);
    }
  }
  static void release(unsigned empty) {
    const int lane = threadIdx.x % 32;
    if constexpr (kIsShared) {
      if (lane < 2) barrier_arrive_at_rank(empty, lane);
    } else {
      if (lane == 0) barrier_arrive(empty);
    }
  }

  explicit Ring(unsigned item) : stage(item % kStages), parity(item / kStages % 2) {}
  unsigned full() const { return barrier_at(kFirstBarrier) + 16 * stage; }
  unsigned empty() const { return full() + 8; }

  /// Returns the barrier that the stage's copies complete on.
  unsigned acquire(int bytes, bool may_be_in_use) const {
    if (may_be_in_use) barrier_wait(empty(), parity ^ 1);
    barrier_expect(full(), bytes);
    return full();
  }
  void await() const { barrier_wait(full(), parity); }
  void advance() {
    const bool wraps = stage == kStages - 1;
    stage = wraps ? 0 : stage + 1;
    parity ^= wraps;
  }
  /// Keeps the block alive for as long as the other one may arrive at its barriers.
  void drain() {
#pragma unroll 1
    for (int index = 0; kIsShared && index < kStages; ++index, advance()) {
      barrier_wait(empty(), parity ^ 1);
    }
  }

  unsigned stage, parity;
};

}  // namespace besra::cuda
