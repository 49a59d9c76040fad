#pragma once

// The instructions of the mma.sync kernel, with stand-ins where an older GPU lacks one.

#include "backends/cuda/kernels/ptx.cuh"

namespace besra::cuda {

inline unsigned char* dynamic_shared() {
  extern __shared__ __align__(1024) unsigned char memory[];
  return memory;
}

inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

inline float approximate_tanh(float x) {
  float result;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// Zeroes all but the first `valid` bytes.
template <int kWords>
void keep_bytes(unsigned (&words)[kWords], int valid) {
#pragma unroll
  for (int word = 0; word < kWords; ++word) {
    if (valid < 4 * word + 4) words[word] &= (1U << 8 * max(valid - 4 * word, 0)) - 1;
  }
}

/// Writes kBytes to shared memory: `valid` bytes from global memory, then zeros. Both addresses are
/// multiples of kBytes. The copy may be under way until await_copies().
template <int kBytes>
void start_copy(unsigned char* to, const char* from, int valid) {
  if constexpr (kBytes == 2) {
    *reinterpret_cast<unsigned short*>(to) =
        valid > 0 ? *reinterpret_cast<const unsigned short*>(from) : 0;
  } else {
#if __CUDA_ARCH__ >= 800
    if constexpr (kBytes == 16) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                   "l"(from), "r"(valid));
    } else {
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)),
                   "l"(from), "n"(kBytes), "r"(valid));
    }
#else
    struct alignas(kBytes) Piece {
      unsigned words[kBytes / 4];
    } piece{};
    if (valid > 0) piece = *reinterpret_cast<const Piece*>(from);
    keep_bytes(piece.words, valid);
    *reinterpret_cast<Piece*>(to) = piece;
#endif
  }
}

/// Makes a group of this thread's copies since the last call.
inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all but the newest kPending groups.
template <int kPending>
void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

/// Loads the A operand of multiply_tiles(). Lane l names row l % 16 from column l / 16 * 8 on.
inline void load_fragment(unsigned (&a)[4], const unsigned char* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
               : "r"(shared_address(row)));
}

/// As for FP16, with twice the depth in as many bytes.
inline void multiply_tiles(int (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
#pragma unroll
  for (int part = 0; part < 4; ++part) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+r"(d[part % 2 * 2]), "+r"(d[part % 2 * 2 + 1])
        : "r"(a[part]), "r"(b[part / 2]));
  }
#endif
}

/// Rounds two values to INT8, and shifts them into `upper` from below.
inline unsigned pack_bytes(float low, float high, unsigned upper) {
  unsigned bits;
  asm("{ .reg .s32 low, high; cvt.rni.s32.f32 low, %1; cvt.rni.s32.f32 high, %2;"
      "cvt.pack.sat.s8.s32.b32 %0, high, low, %3; }"
      : "=r"(bits)
      : "f"(low), "f"(high), "r"(upper));
  return bits;
}

/// A store to global memory that costs no branch.
template <int kWords>
void store_if(bool wanted, char* to, const unsigned (&words)[kWords]) {
  const int flag = wanted;
  if constexpr (kWords == 1) {
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"(flag),
                 "l"(to), "r"(words[0]));
  } else if constexpr (kWords == 2) {
    asm volatile(
        "{ .reg .pred p; setp.ne.s32 p, %0, 0; @p st.global.v2.b32 [%1], {%2,%3}; }" ::"r"(flag),
        "l"(to), "r"(words[0]), "r"(words[1]));
  } else {
    asm volatile(
        "{ .reg .pred p; setp.ne.s32 p, %0, 0; @p st.global.v4.b32 [%1], {%2,%3,%4,%5}; }" ::"r"(
            flag),
        "l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
  }
}

// Clusters need compute capability 9.0.

/// Arrives at the cluster's barrier without publishing any writes.
inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}
inline void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }
inline void cluster_synchronize() {
  asm volatile("barrier.cluster.arrive.aligned;" ::: "memory");
  cluster_wait();
}

/// Stores two or four words at the same place in the shared memory of the cluster's block `rank`.
template <int kCount>
void store_to_rank(int rank, void* to, const unsigned (&values)[kCount]) {
  unsigned remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(shared_address(to)), "r"(rank));
  if constexpr (kCount == 2) {
    asm volatile("st.shared::cluster.v2.b32 [%0], {%1,%2};" ::"r"(remote), "r"(values[0]),
                 "r"(values[1]));
  } else {
    asm volatile("st.shared::cluster.v4.b32 [%0], {%1,%2,%3,%4};" ::"r"(remote), "r"(values[0]),
                 "r"(values[1]), "r"(values[2]), "r"(values[3]));
  }
}

}  // namespace besra::cuda
