#pragma once

// The accumulators of mma.sync and wgmma. A fragment is 16 pixels by 8 filters, of which lane l
// holds columns 2 (l % 4) and the next, in rows l / 4 and l / 4 + 8. The filters are packed in such
// an order (filter_of_column() on the host) that a lane's columns in up to kRunFragments
// neighbouring fragments are consecutive channels, so it stores 16 bytes at a time straight from
// its registers.

#include "backends/cuda/conv/kernels/epilogue.cuh"

namespace besra::cuda {

using Sum = Own::Sum;

/// Epilogue::finish() for complete sums. `norm_factor` is that of the pixel's layer norm.
template <int kRun>
void finish_sums(const Epilogue& epilogue, const Sum (&sums)[kRun], const unsigned* residual,
                 int pixel, int filter, const float* bias, Watch& watch, int watched = 1,
                 float norm_factor = 1) {
  float values[kRun];
  Own::scale(values, sums, bias, norm_factor);
  epilogue.finish(values, residual, pixel, filter, bias, watch, watched);
}

template <int kFragments>
struct FragmentRow {
  using Sums = Sum[kFragments][4];
  static constexpr int kResidualWords = Residual::words_for(2);  ///< Of each fragment's half.

  /// Calls visit(the run's length, its first fragment, its first filter) for this lane's runs.
  template <class Visit>
  static void for_each_run(const Visit& visit) {
    constexpr int kWhole = kFragments / kRunFragments * kRunFragments;
    const int quarter = threadIdx.x % 4;
#pragma unroll
    for (int first = 0; first < kWhole; first += kRunFragments) {
      visit(Constant<2 * kRunFragments>{}, first, 8 * first + 2 * kRunFragments * quarter);
    }
    constexpr int kRest = kFragments - kWhole;
    const auto visit_rest = [&](auto run) {
      constexpr int kLength = run.kIs / 2;
      constexpr int kFirst = kFragments - kRest % (2 * kLength);
      if constexpr ((kRest & kLength) != 0) visit(run, kFirst, 8 * kFirst + run.kIs * quarter);
    };
    visit_rest(Constant<8>{});
    visit_rest(Constant<4>{});
    visit_rest(Constant<2>{});
  }

  /// Sets both rows to the bias, which lies in the order of the filters. Scaled sums start at 0.
  static void start(Sums& sums, const float* bias) {
    for_each_run([&](auto run, int first, int filter) {
#pragma unroll
      for (int pair = 0; pair < run.kIs / 2; ++pair) {
        const auto both = *reinterpret_cast<const Words<2>*>(bias + filter + 2 * pair);
#pragma unroll
        for (int index = 0; index < 4; ++index) {
          sums[first + pair][index] = Own::kAddsBiasLast ? 0 : __uint_as_float(both.at[index % 2]);
        }
      }
    });
  }

  template <int kRun>
  static void gather(Sum (&values)[kRun], const Sums& sums, int half, int first) {
#pragma unroll
    for (int index = 0; index < kRun; ++index) {
      values[index] = sums[first + index / 2][2 * half + index % 2];
    }
  }

  void fetch(const Epilogue& epilogue, int first_filter) {
    if constexpr (kHasResidual) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        for_each_run([&](auto run, int first, int filter) {
          epilogue.fetch<run.kIs>(residual[half] + first * kResidualWords, pixels[half],
                                  first_filter + filter);
        });
      }
    }
  }

  /// `watches` are those of the two rows.
  void finish(const Sums& sums, const Epilogue& epilogue, int first_filter, const float* constants,
              Watch* watches) const {
    if constexpr (kFilters % kTileFilters == 0) {
      __builtin_assume(0 <= first_filter && first_filter <= kFilters - 8 * kFragments);
    }
    for_each_run([&](auto run, int first, int filter) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Sum gathered[run.kIs];
        gather(gathered, sums, half, first);
        finish_sums(epilogue, gathered, residual[half] + first * kResidualWords, pixels[half],
                    first_filter + filter, constants + filter, watches[half], first == 0 ? 1 : 0,
                    kNormalizes ? norm_factors[half] : 1);
      }
    });
  }

  int pixels[2];  ///< Of this lane's two rows; below 0 for none.
  float norm_factors[2];
  unsigned residual[2][kFragments * kResidualWords] = {};
};

}  // namespace besra::cuda
