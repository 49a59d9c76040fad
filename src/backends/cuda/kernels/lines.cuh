#pragma once

// Kernels in which a group of threads works along one line of a tensor. `Io` gives:
//   kLines, kSteps  how many lines there are, and how many vectors each has
//   kElements       the elements that one result depends on
//   kLanes          of a vector; they run along the line if kAlong, else across neighbouring lines
//   kThreads        of a block; kGroup of them share a line
//   input(line, step), output(line, step, vector)

#include "backends/cuda/kernels/math.cuh"

namespace besra::cuda {

template <class Io>
class LineGroup {
 public:
  /// Results for each line that the lanes touch.
  static constexpr int kResults = Io::kAlong ? 1 : Io::kLanes;
  static constexpr u32 kOwnSteps = (Io::kSteps + Io::kGroup - 1) / Io::kGroup;
  /// Whether a thread's share of a line fits in its registers.
  static constexpr bool kHolds = kOwnSteps <= 8;

  explicit LineGroup(const Io& io) : io_(io) {
    const u32 line = blockIdx.x * kLinesInBlock +
                     (Io::kAlong ? threadIdx.x / Io::kGroup : threadIdx.x % kLinesInBlock);
    // Spare threads repeat the last line, since they must take part in the exchanges.
    is_spare_ = line >= Io::kLines;
    line_ = is_spare_ ? Io::kLines - 1 : line;
    member_ = threadIdx.x / kSpacing % Io::kGroup;
  }

  /// Reduces term(element, lane) over the line. Every member gets the result.
  template <class Reduction, class T, class Term>
  __forceinline__ Vec<T, kResults> reduce(const Term& term) const {
    auto totals = splat<T, Io::kLanes>(Reduction::template neutral<T>());
    for_own_steps([&](u32, u32 step) {
      const auto x = io_.input(line_, step);
      totals = each<T, Io::kLanes>(
          [&](int lane) { return Reduction()(totals[lane], static_cast<T>(term(x[lane], lane))); });
    });
    return exchange<Reduction>(each<T, kResults>(
        [&](int lane) { return Io::kAlong ? reduce_lanes<Reduction, T>(totals) : totals[lane]; }));
  }

  /// Writes function(vector, step) over the line.
  template <class Function>
  __forceinline__ void transform(const Function& function) const {
    if (is_spare_) return;
    for (u32 step = member_; step < Io::kSteps; step += Io::kGroup) {
      io_.output(line_, step, function(io_.input(line_, step), step));
    }
  }

  /// Calls function(the number among this thread's steps, step) for its share of the line.
  template <class Function>
  __forceinline__ void for_own_steps(const Function& function) const {
    constexpr u32 kWhole = Io::kSteps / Io::kGroup;
#pragma unroll(kHolds ? 8 : 4)
    for (u32 own = 0; own < kWhole; ++own) function(own, member_ + own * Io::kGroup);
    if constexpr (kWhole < kOwnSteps) {
      if (member_ < Io::kSteps % Io::kGroup) function(kWhole, member_ + kWhole * Io::kGroup);
    }
  }

  u32 line() const { return line_; }
  bool is_spare() const { return is_spare_; }

  template <class Result>
  __forceinline__ void write_once(const Result& result) const {
    if (!is_spare_ && member_ == 0) io_.output(line_, 0, result);
  }

  /// Reduces the members' values. Each gets the result.
  template <class Reduction, class T, int kCount>
  __forceinline__ static Vec<T, kCount> exchange(Vec<T, kCount> x) {
#pragma unroll
    for (u32 mask = kSpacing; mask < kSpan && mask < 32; mask *= 2) {
      x = each<T, kCount>(
          [&](int i) { return Reduction()(x[i], __shfl_xor_sync(kWholeWarp, x[i], mask)); });
    }
    if constexpr (kSpan > 32 && Io::kGroup > 1) {
      constexpr u32 kStep = kSpacing > 32 ? kSpacing : 32;
      __shared__ T parts[kCount][Io::kThreads];
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kCount; ++i) parts[i][threadIdx.x] = x[i];
      __syncthreads();
      const u32 first = threadIdx.x / kSpan * kSpan + threadIdx.x % kStep;
      x = each<T, kCount>([&](int i) { return parts[i][first]; });
      for (u32 other = kStep; other < kSpan; other += kStep) {
        x = each<T, kCount>([&](int i) { return Reduction()(x[i], parts[i][first + other]); });
      }
    }
    return x;
  }

 private:
  static constexpr u32 kLinesInBlock = Io::kThreads / Io::kGroup;
  /// From one member to the next, so that neighbouring threads read neighbouring memory.
  static constexpr u32 kSpacing = Io::kAlong ? 1 : kLinesInBlock;
  static constexpr u32 kSpan = kSpacing * Io::kGroup;

  const Io& io_;
  u32 line_;
  u32 member_;
  bool is_spare_;
};

/// Needs Io::Reduction, Io::Total, Io::Element and Io::kDivisor too.
template <class Io>
__forceinline__ void reduce_lines(const Io& io) {
  using Total = typename Io::Total;
  const LineGroup group(io);
  const auto totals =
      group.template reduce<typename Io::Reduction, Total>([](auto x, int) { return x; });
  group.write_once(each<typename Io::Element, LineGroup<Io>::kResults>(
      [&](int lane) { return totals[lane] / static_cast<Total>(Io::kDivisor); }));
}

template <class Io>
__forceinline__ void softmax_lines(const Io& io) {
  const LineGroup group(io);
  const auto highest = group.template reduce<Max, float>([](float x, int) { return x; });
  const auto power = [&](float x, int lane) { return __expf(x - highest[lane]); };
  const auto sum = group.template reduce<Sum, float>(power);
  group.transform([&](const auto& x, u32) {
    return each<float, Io::kLanes>(
        [&](int lane) { return power(x[lane], lane) * (1 / sum[lane]); });
  });
}

/// Needs scale(step), bias(step) and Io::kEpsilon too. It reads a line once if it can hold it.
template <class Io>
__forceinline__ void layer_norm_lines(const Io& io) {
  using Group = LineGroup<Io>;
  const Group group(io);
  Vec<float, Io::kLanes> held[Group::kHolds ? Group::kOwnSteps : 1];
  if constexpr (Group::kHolds) {
    group.for_own_steps([&](u32 own, u32 step) { held[own] = io.input(group.line(), step); });
  }
  const auto input = [&](u32 own, u32 step) {
    return Group::kHolds ? held[own] : io.input(group.line(), step);
  };
  const auto mean_of = [&](const auto& term) {
    float total = 0;
    group.for_own_steps([&](u32 own, u32 step) {
      const auto x = input(own, step);
      total += reduce_lanes<Sum, float>(each<float, Io::kLanes>([&](int l) { return term(x[l]); }));
    });
    return Group::template exchange<Sum>(Vec<float, 1>{total})[0] / Io::kElements;
  };
  const float mean = mean_of([](float x) { return x; });
  // Two passes: the mean of squares less the squared mean would cancel for values far from zero.
  const float variance = mean_of([&](float x) { return (x - mean) * (x - mean); });
  const float factor = rsqrtf(variance + Io::kEpsilon);
  // A branch holds back the loads that follow. That saves registers where a thread has many, and
  // otherwise only costs time, so there spare threads store the last line again.
  if (Group::kOwnSteps > 1 && group.is_spare()) return;
  group.for_own_steps([&](u32 own, u32 step) {
    const auto x = input(own, step);
    const auto scale = io.scale(step);
    const auto bias = io.bias(step);
    io.output(group.line(), step, each<float, Io::kLanes>([&](int lane) {
                return (x[lane] - mean) * factor * scale[lane] + bias[lane];
              }));
  });
}

/// One thread a line, and one lane. Needs Io::Total and Io::Element too.
template <class Io>
__forceinline__ void cum_sum_lines(const Io& io) {
  typename Io::Total total = 0;
  LineGroup(io).transform([&](const auto& x, u32) {
    total += x[0];
    return splat<typename Io::Element, 1>(total);
  });
}

}  // namespace besra::cuda
