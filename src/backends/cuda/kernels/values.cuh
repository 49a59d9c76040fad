#pragma once

// Short vectors in registers, and their way from and to memory.

#include "backends/cuda/kernels/ptx.cuh"
#include "backends/cuda/kernels/watch.cuh"

namespace besra::cuda {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
/// Only a way to store a float: nothing computes in it.
struct f16 {
  u16 bits;
};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

constexpr u32 kWholeWarp = 0xffffffffU;

inline float infinity() { return __int_as_float(0x7f800000); }

/// The addresses that a generated kernel takes.
template <int kCount>
struct Operands {
  char* at[kCount];
};

/// A vector of one lane stands for any number of equal lanes.
template <class T, int kLanes>
struct Vec {
  T lanes[kLanes];
  __forceinline__ T operator[](int lane) const { return lanes[kLanes == 1 ? 0 : lane]; }
};

/// The vector of function(lane).
template <class T, int kLanes, class Function>
__forceinline__ Vec<T, kLanes> each(const Function& function) {
  Vec<T, kLanes> result;
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) result.lanes[lane] = static_cast<T>(function(lane));
  return result;
}

template <class T, int kLanes>
__forceinline__ Vec<T, kLanes> splat(T value) {
  return each<T, kLanes>([&](int) { return value; });
}

/// Unlike `?:`, it works out both addresses, which leaves the compiler no reason to branch.
template <class T>
__forceinline__ T* either(bool is_first, T* first, T* second) {
  T* chosen;
  asm("{ .reg .pred p; setp.ne.s32 p, %1, 0; selp.b64 %0, %2, %3, p; }"
      : "=l"(chosen)
      : "r"(int{is_first}), "l"(first), "l"(second));
  __builtin_assume(__isGlobal(chosen));
  return chosen;
}

/// What one instruction loads or stores.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Chunk {
  T items[kCount];
};

/// The compiler moves no more than four bytes at once, unless they are packed in words.
template <class Stored, int kChunk>
constexpr bool kIsInWords = (kSame<Stored, i8> || kSame<Stored, u8>) && kChunk % 4 == 0;

/// Reads lanes that lie `kStride` apart, `kChunk` at a time. A `watch` sees the halves.
template <class T, int kLanes, int kChunk, u32 kStride, class Stored>
__forceinline__ Vec<T, kLanes> load(const Stored* from, Watch* watch = nullptr) {
  Vec<T, kLanes> result;
#pragma unroll
  for (int first = 0; first < kLanes; first += kChunk) {
    const Stored* source = from + first * kStride;
    T* to = result.lanes + first;
    if constexpr (kIsInWords<Stored, kChunk>) {
      const auto words = *reinterpret_cast<const Chunk<u32, kChunk / 4>*>(source);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) to[i] = static_cast<Stored>(words.items[i / 4] >> i % 4 * 8);
    } else if constexpr (!kSame<Stored, f16>) {
      const auto chunk = *reinterpret_cast<const Chunk<Stored, kChunk>*>(source);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) to[i] = chunk.items[i];
    } else if constexpr (kChunk == 1) {
      const u16 bits = source->bits;
      to[0] = half_bits_to_float(bits);
      if (watch != nullptr) watch->see_halves(bits);
    } else {
      const auto pairs = *reinterpret_cast<const Chunk<u32, kChunk / 2>*>(source);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) to[i] = half_bits_to_float(pairs.items[i / 2] >> i % 2 * 16);
      if (watch == nullptr) continue;
#pragma unroll
      for (const u32 pair : pairs.items) watch->see_halves(pair);
    }
  }
  return result;
}

/// Writes `kCount` elements: the lanes, then zeros.
template <int kCount, int kChunk, u32 kStride, class Stored, class T, int kLanes>
__forceinline__ void store(Stored* to, const Vec<T, kLanes>& value) {
  const auto item = [&](int lane) { return lane < kLanes ? value[lane] : T{}; };
#pragma unroll
  for (int first = 0; first < kCount; first += kChunk) {
    Stored* target = to + first * kStride;
    if constexpr (kIsInWords<Stored, kChunk>) {
      Chunk<u32, kChunk / 4> words;
      const auto byte = [&](int i) -> u32 { return static_cast<Stored>(item(first + i)); };
#pragma unroll
      for (int i = 0; i < kChunk; i += 4) {
        words.items[i / 4] = __byte_perm(__byte_perm(byte(i), byte(i + 1), 0x40),
                                         __byte_perm(byte(i + 2), byte(i + 3), 0x40), 0x5410);
      }
      *reinterpret_cast<Chunk<u32, kChunk / 4>*>(target) = words;
    } else if constexpr (!kSame<Stored, f16>) {
      Chunk<Stored, kChunk> chunk;
#pragma unroll
      for (int i = 0; i < kChunk; ++i) chunk.items[i] = item(first + i);
      *reinterpret_cast<Chunk<Stored, kChunk>*>(target) = chunk;
    } else if constexpr (kChunk == 1) {
      target->bits = float_to_half_bits(item(first));
    } else {
      Chunk<u32, kChunk / 2> pairs;
#pragma unroll
      for (int i = 0; i < kChunk; i += 2) {
        pairs.items[i / 2] = pack_halves(item(first + i), item(first + i + 1));
      }
      *reinterpret_cast<Chunk<u32, kChunk / 2>*>(target) = pairs;
    }
  }
}

}  // namespace besra::cuda
