// A first layer of stride 2 and its 3x3 max pool of stride 2, on wgmma. A block is one warpgroup,
// which goes down a strip of kColumns columns.
//
// The filters are the A operand, and stay in registers. A row of the input is the B operand as it
// lies in shared memory: a pair of pixels is 16 bytes, and the next column's window starts one pair
// later, as do the next 16 bytes of depth. A thread then has two filters of neighbouring columns,
// so it pools raw sums. The activation, which must be monotonic, is left a quarter of the values.

#include "backends/cuda/chain/kernels/stem_input.cuh"
#include "backends/cuda/conv/kernels/hopper.cuh"
#include "backends/cuda/conv/kernels/layer.cuh"

namespace besra::cuda {

constexpr int kThreads = 128;
constexpr int kFragments = kColumns / 8;
constexpr int kSteps = First::kWindowHeight * kRowSteps;
constexpr int kRowBytes = 32 * kQuads;
/// A pooled row needs a chunk of four new rows of the input, and rows of the two chunks before.
/// The fourth chunk in the ring is for the warps that are ahead.
constexpr int kRingRows = 16;
/// Neighbouring strips share a pooled column, which only one of them has whole.
constexpr int kStripStep = kColumns / 2 - 1;
constexpr long long kPooledRows = 1LL * First::kBatch * kStrips * kOutputHeight;

using Math = Arithmetic<First, 2>;
using Chunk = PatchShare<4, kQuads, kThreads>;
using Sums = float[kFragments][4];
using Row = float[kFragments][2];  ///< Pooled columns 4 f + lane % 4, of two filters.

inline float lowest() { return __int_as_float(0xff800000); }

class Convolver {
 public:
  explicit Convolver(const char* packed) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const auto words = reinterpret_cast<const Words<4>*>(packed)[step * kThreads + threadIdx.x];
#pragma unroll
      for (int word = 0; word < 4; ++word) weights_[step][word] = words.at[word];
    }
  }

  /// Starts a row of sums from the ring's rows from `top` on.
  void start(Sums& sums, unsigned top) const {
    begin_multiplications();
    const unsigned ring = shared_address(dynamic_shared()) / 16 % 0x4000 + kFirstPair + (1 << 16);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const unsigned row = (top + step / kRowSteps) % kRingRows;
      const unsigned pairs = ring + row * (kRowBytes / 16) + step % kRowSteps * 2;
      if (step == 0) {
        start_row(sums, weights_[step], pairs, 8);
      } else {
        add_to_row(sums, weights_[step], pairs, 8);
      }
    }
    commit_multiplications();
  }

  /// Calls take(fragment, filter, the largest sum) for each pooled column of a row that has ended.
  /// Its first `columns` columns exist.
  template <class Take>
  static void pool(Sums& sums, int columns, const Take& take) {
    pin_all(sums);
    constexpr int kFewestColumns = First::kOutputWidth - (kStrips - 1) * 2 * kStripStep;
    const int quarter = threadIdx.x % 4;
    const auto sum_at = [&](int fragment, int index) {
      const int column = 8 * fragment + index % 2;
      const bool is_outside = fragment < 0 || fragment >= kFragments ||
                              (column + 6 >= kFewestColumns && column + 2 * quarter >= columns);
      return is_outside ? lowest() : sums[fragment][index];
    };
    // The window's third column is a neighbour's: the one before if there is padding.
    constexpr int kSide = kSecondPadX == 1 ? -1 : 1;
    const bool lends_other = quarter == (kSide < 0 ? 3 : 0);
#pragma unroll
    for (int index = 0; index < 2 * kFragments; ++index) {
      const int fragment = index / 2;
      const int even = index % 2 * 2;
      const float lent = lends_other ? sum_at(fragment + kSide, even + kSecondPadX)
                                     : sum_at(fragment, even + kSecondPadX);
      const float third = __shfl_sync(~0U, lent, (quarter + kSide) & 3, 4);
      take(fragment, index % 2,
           fmaxf(fmaxf(sum_at(fragment, even), sum_at(fragment, even + 1)), third));
    }
  }

 private:
  static void pin_all(Sums& sums) {
#pragma unroll
    for (int index = 0; index < 4 * kFragments; ++index) pin(sums[index / 4][index % 4]);
  }

  unsigned weights_[kSteps][4];
};

class Finisher {
 public:
  Finisher(const char* packed, char* output)
      : filter_(threadIdx.x / 4 * 2), output_(output + filter_ * First::kOutputBytes) {
    const auto* rows = reinterpret_cast<const Words<2>*>(packed + 16 * kSteps * kThreads);
#pragma unroll
    for (int row = 0; row < Math::kRows; ++row) constants_[row] = rows[32 * row + filter_ / 2];
  }

  /// Stores one fragment of the strip's row that starts at `pixel`.
  void store(const float (&sums)[2], int fragment, int pixel, int strip) const {
    constexpr int kPixelBytes = Second::kOutputStride * First::kOutputBytes;
    constexpr int kFewestColumns = kOutputWidth - (kStrips - 1) * kStripStep;
    const auto* bias = reinterpret_cast<const float*>(constants_);
    float values[2];
    Watch unused;
    Math::scale(values, sums, bias);
    if constexpr (!Math::kAddsBiasLast) {
      values[0] += __uint_as_float(constants_[0].at[0]);
      values[1] += __uint_as_float(constants_[0].at[1]);
    }
    Math::finish(values, nullptr, bias, unused, 0);
    const int quarter = threadIdx.x % 4;
    const int column = 4 * fragment + quarter;
    const bool is_cut = kSecondPadX == 1
                            ? fragment == 0 && quarter == 0 && strip > 0
                            : fragment == kFragments - 1 && quarter == 3 && strip < kStrips - 1;
    if (is_cut || (First::kFilters < 64 && filter_ >= First::kFilters) ||
        (4 * fragment + 3 >= kFewestColumns && column >= kOutputWidth - strip * kStripStep)) {
      return;
    }
    char* to = output_ + 1LL * (pixel + quarter) * kPixelBytes + 4 * fragment * kPixelBytes;
    if constexpr (First::kOutputBytes == 1) {
      *reinterpret_cast<unsigned short*>(to) = pack_bytes(values[0], values[1], 0);
    } else {
      *reinterpret_cast<unsigned*>(to) = pack_halves(values[0], values[1]);
    }
  }

 private:
  int filter_;
  char* output_;
  Words<2> constants_[Math::kRows];
};

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    chain_stem_pool(const char* input, char* output, const char* packed, int* alarms) {
  const Convolver convolver(packed);
  const Finisher finisher(packed, output);
  await_inputs();
  release_dependents();

  // Each block has an equal share of the pooled rows of all strips.
  const auto end = static_cast<unsigned>(kPooledRows * (blockIdx.x + 1) / kBlocks);
  unsigned ring_row = 0;
#pragma unroll 1
  for (auto done = static_cast<unsigned>(kPooledRows * blockIdx.x / kBlocks); done < end;) {
    const int image = done / (kOutputHeight * kStrips);
    const int strip = done / kOutputHeight % kStrips;
    const int first = done % kOutputHeight;
    const int last = min(first + end - done, unsigned{kOutputHeight}) - 1;
    done += last + 1 - first;
    const int columns = First::kOutputWidth - strip * 2 * kStripStep;

    // Pooled row y adds the rows bottom(y) - 1 and bottom(y) to the bottom one of y - 1.
    const auto bottom = [](int y) { return 2 * y - kSecondPadY + 2; };
    const auto fetch = [&](Chunk& chunk, int y) {
      chunk.fetch(input, threadIdx.x, image,
                  2 * bottom(y) - First::kPadY + First::kWindowHeight - 4,
                  4 * strip * kStripStep - divide_up(First::kPadX, 4) * 4);
    };
    Watch watch;
    const auto append = [&](const Chunk& chunk) {
      chunk.for_each(threadIdx.x, [&](const Quad& quad, int row, int place) {
        quad.store<4>(dynamic_shared() + (ring_row % kRingRows + row) * kRowBytes + 32 * place);
#pragma unroll
        for (int half = 0; half < 16; half += 2) watch.see_halves(quad.pair<4>(half, half + 1));
      });
      ring_row += 4;
    };

    Chunk next;
    {
      Chunk earlier;
      fetch(earlier, first - 2);
      fetch(next, first - 1);
      __syncthreads();
      append(earlier);
      append(next);
    }
    // wgmma reads the rows through the async proxy.
    publish_barriers();
    fetch(next, first);
    Row largest = {};
#pragma unroll 1
    for (int y = first - 1; y <= last; ++y) {
      __syncthreads();
      // All else is done while the tensor cores work. Of the row before the first, only the bottom
      // is of use, and the upper sums come from what the ring happens to hold.
      Sums upper, lower;
      convolver.start(upper, ring_row - First::kWindowHeight - 2);
      convolver.start(lower, ring_row - First::kWindowHeight);
      if (y < last) {
        append(next);
        publish_barriers();
        if (y + 1 < last) fetch(next, y + 2);
      }
      await_multiplications<1>();
      if (y >= first) {
        Convolver::pool(upper, columns, [&](int at, int filter, float sum) {
          largest[at][filter] = fmaxf(largest[at][filter], sum);
        });
      }
      await_multiplications<0>();
      const int pixel = (image * kOutputHeight + y) * kOutputWidth + strip * kStripStep;
      float pooled[2];
      const auto finish = [&](int at, int filter, float sum) {
        pooled[filter] = fmaxf(largest[at][filter], sum);
        largest[at][filter] = sum;
        if (filter == 1 && y >= first) finisher.store(pooled, at, pixel, strip);
      };
      if (static_cast<unsigned>(bottom(y)) < First::kOutputHeight) {
        Convolver::pool(lower, columns, finish);
      } else {
#pragma unroll
        for (int index = 0; index < 2 * kFragments; ++index) finish(index / 2, index % 2, lowest());
      }
    }
    if (watch.is_alarmed()) alarms[image / kImagesInAlarm] = 1;
  }
}

}  // namespace besra::cuda
