#pragma once

// Hopper's barriers in shared memory, its tensor memory accelerator (TMA) and its warpgroup
// multiplication. An `unsigned` address is one in shared memory.

#include "backends/cuda/conv/kernels/instructions.cuh"

namespace besra::cuda {

struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

inline void barrier_initialize(unsigned barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

/// Lets the TMA and wgmma see what this thread has written to shared memory.
inline void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
/// Lets the TMA see the barriers that this thread has initialised.
inline void publish_barriers() { fence_async_proxy(); }

inline void barrier_arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// The same for the cluster's other blocks, which may use them after the cluster's next barrier.
inline void publish_barriers_to_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/// At the barrier that lies at this place in the cluster's block `rank`.
inline void barrier_arrive_at_rank(unsigned barrier, int rank) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
      "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

/// Arrives, and keeps the phase open until copies have brought `bytes` too.
inline void barrier_expect(unsigned barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

/// Waits for the end of the latest phase of this parity. On a new barrier, 1 has ended already.
inline void barrier_wait(unsigned barrier, unsigned parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

/// True in one lane of a converged warp.
inline bool is_elected() {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

inline void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

inline void load_bytes(unsigned to, const char* from, int bytes, unsigned barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

inline void load_box(unsigned to, const TensorMap& map, int channel, int x, int y, int image,
                     unsigned barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2,%3,%4,%5}], [%6];" ::"r"(to),
      "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(barrier)
      : "memory");
}

/// Multicasts to both blocks of a cluster of two, at the same places in each.
inline void load_rows_for_pair(unsigned to, const TensorMap& map, int channel, int x,
                               unsigned barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2,%3,%4,%4}], [%5], %6;" ::"r"(to),
      "l"(&map), "r"(channel), "r"(x), "r"(0), "r"(barrier), "h"(static_cast<unsigned short>(3))
      : "memory");
}

/// Loads one tap, at (dx, dy), of each window from the one whose corner is at (x, y) on.
inline void load_tap(unsigned to, const TensorMap& map, int channel, int x, int y, int image,
                     unsigned short dx, unsigned short dy, unsigned barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2,%3,%4,%5}], [%6], {%7,%8};" ::"r"(to),
      "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(barrier), "h"(dx), "h"(dy)
      : "memory");
}

/// The upper half of a matrix descriptor: the distance between groups of eight rows, and the
/// swizzle.
constexpr unsigned describe_rows(int group_bytes, int swizzle_bytes) {
  const unsigned mode = swizzle_bytes == 128 ? 1 : swizzle_bytes == 64 ? 2 : 3;
  return group_bytes / 16 | mode << 30;
}
/// The lower half, to which a sixteenth of an offset can be added.
inline unsigned describe_start(unsigned address) { return (address & 0x3ffff) / 16 | 1 << 16; }

/// Orders the registers' earlier uses before the multiplications that follow.
inline void begin_multiplications() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void commit_multiplications() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int kPending>
void await_multiplications() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving a use of an accumulator across a fence or a wait.
inline void pin(float& accumulator) { asm volatile("" : "+f"(accumulator)::"memory"); }
inline void pin(int& accumulator) { asm volatile("" : "+r"(accumulator)::"memory"); }

template <int kCount>
void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

}  // namespace besra::cuda
