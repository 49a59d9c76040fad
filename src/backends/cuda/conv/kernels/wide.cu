// Implicit GEMM on mma.sync for wide layers, which keeps the tensor cores busy. A warp reads the
// next step's fragments while it multiplies, across barriers too, and the copies for later stages
// are spread among the multiplications.
//
// The weights of a chunk come in parts of kPartSteps steps, with one barrier for each part. So
// large tiles fit in Turing's 64 KiB too.

#include "backends/cuda/conv/kernels/copies.cuh"

namespace besra::cuda {

constexpr int kParts = kDepthSteps / kPartSteps;  ///< Of a chunk.
constexpr int kAllParts = kChunks * kParts;
constexpr int kPartBytes = kPartSteps * kStepWeightBytes;
constexpr int kWeightStages = kKeepsWeights ? kAllParts : kStages;
constexpr int kWeightPasses = kKeepsWeights ? 0 : divide_up(kPartBytes, 16 * kThreads);
/// A patch's copies start in the first parts of a chunk, so that they have ended when it is read.
constexpr int kPatchParts = smaller(kParts, (kPatchStages - 1) * kParts - (kStages - 2));
constexpr int kPatchPasses = divide_up(PatchCopies::kPasses, kPatchParts);  ///< In each of those.
constexpr int kPartPasses = kWeightPasses + kPatchPasses;
/// With two stages, copies are awaited at the end of the part that starts them, so they start
/// early.
constexpr int kCopySteps = kStages > 2 ? kPartSteps - 1 : divide_up(kPartSteps - 1, 3);

/// A copy of 16 bytes that costs no branch. Without cp.async, they wait in registers.
struct Transfer {
  static unsigned target(unsigned char* stage, const Copy& copy) {
    return as_base(shared_address(stage) + copy.own_offset) + copy.pass_offset;
  }

  void start(unsigned char* stage, const Copy& copy) {
    if constexpr (kHasAsyncCopy) {
      // The other channels of the pixel are wanted soon.
      asm volatile(
          "{ .reg .pred p; setp.ne.s32 p, %0, 0;"
          "@p cp.async.cg.shared.global.L2::128B [%1], [%2], 16, %3; }" ::"r"(int{copy.is_wanted}),
          "r"(target(stage, copy)), "l"(copy.from), "r"(copy.bytes));
    } else {
      words = fetch_piece<16>(copy);
    }
  }

  void finish(unsigned char* stage, const Copy& copy) const {
    if (copy.is_wanted) *reinterpret_cast<Words<4>*>(shared_pointer(target(stage, copy))) = words;
  }

  Words<4> words;
};

struct Fragments {
  unsigned a[kFragmentsM][4];
  WeightFragments b;
};

inline void multiply_fragments(Sums& sums, const Fragments& fragments) {
#pragma unroll
  for (int m = 0; m < kFragmentsM; ++m) {
#pragma unroll
    for (int n = 0; n < kFragmentsN; ++n)
      multiply_tiles(sums[m][n], fragments.a[m], fragments.b[n]);
  }
}

/// Steps and parts are counted through all of the block's tiles.
class Pipeline {
 public:
  Pipeline(Input input, const Role& role, const char* weights, bool backwards)
      : input_(input), role_(role), windows_(role), weights_(weights), backwards_(backwards) {}

  /// Fills all stages but one, and waits for the first.
  void start() {
    load_weights<(kKeepsWeights ? kAllParts : 1) * kPartBytes>(weights_of(0), weights_);
    await_inputs();
    release_dependents();
#pragma unroll 1
    for (unsigned part = 0; part < kStages - 1; ++part) {
      if (!kKeepsWeights && part > 0) {
        load_weights<kPartBytes>(weights_of(part), weights_ + part % kAllParts * kPartBytes);
      }
      const unsigned step = part / kParts;
      if (part % kParts == 0 && step < steps) load_patch(patch_of(step), copies_for(step));
      commit_copies();
    }
    if constexpr (!kHasAsyncCopy) start_copies<0>(0);
    await_copies<kStages - 2>();
    __syncthreads();
  }

  /// `depth` may be one past the chunk's last.
  void read(Fragments& fragments, unsigned step, int depth) const {
    const unsigned weights =
        shared_address(weights_of(step * kParts + depth / kPartSteps)) + role_.weight_offset();
    read_weights(fragments.b, shared_pointer(as_base(weights)), depth % kPartSteps);
#pragma unroll
    for (int m = 0; m < kFragmentsM; ++m) {
      windows_.read(fragments.a[m], patch_of(step + depth / kDepthSteps), m, depth % kDepthSteps);
    }
  }

  /// `fragments` are the first of this step, and then of the next. It recurs, because the compiler
  /// gives up on unrolling so long a loop, and the registers then become arrays in memory.
  template <int kDepth = 0>
  __forceinline__ void multiply(Sums& sums, Fragments& fragments, unsigned step) {
    if constexpr (kDepth % kPartSteps == kPartSteps - 1) {
      end_part<kDepth / kPartSteps>(step);
    } else if constexpr (kHasAsyncCopy && kDepth % kPartSteps < kCopySteps) {
      start_copies<kDepth / kPartSteps, kDepth % kPartSteps, kCopySteps>(step);
    }
    Fragments next;
    read(next, step, kDepth + 1);
    multiply_fragments(sums, fragments);
    fragments = next;
    if constexpr (kDepth + 1 < kDepthSteps) multiply<kDepth + 1>(sums, fragments, step);
  }

  const unsigned steps =
      kChunks * (kTiles == kWorkers ? 1 : divide_up(kTiles - blockIdx.y, kWorkers));

 private:
  static unsigned char* patch_of(unsigned step) {
    return dynamic_shared() + step % kPatchStages * kPatchBytes;
  }
  static unsigned char* weights_of(unsigned part) {
    return dynamic_shared() + kWeightsOffset + part % kWeightStages * kPartBytes;
  }
  PatchCopies copies_for(unsigned step) const {
    return {input_, role_, Tile(step / kChunks, backwards_), static_cast<int>(step % kChunks)};
  }

  /// Calls visit(transfer, stage, copy) for this thread's copies during a part of a step, or for
  /// one of kShares shares of them.
  template <int kPart, int kShare = 0, int kShares = 1, class Visit>
  void for_each_copy(unsigned step, const Visit& visit) {
    constexpr int kFirst = divide_up(kShare * kPartPasses, kShares);
    constexpr int kEnd = divide_up((kShare + 1) * kPartPasses, kShares);
    constexpr int kPatchEnd = smaller(kPatchPasses, PatchCopies::kPasses - kPart * kPatchPasses);
    if constexpr (kFirst < kPatchEnd) {
      const unsigned patch_step = step + kPatchStages - 1;
      const PatchCopies patch = copies_for(patch_step);
#pragma unroll
      for (int pass = kFirst; pass < smaller(kEnd, kPatchEnd); ++pass) {
        Copy copy = patch[kPart * kPatchPasses + pass];
        copy.is_wanted &= patch.takes_part() & (patch_step < steps);
        visit(transfers_[pass], patch_of(patch_step), copy);
      }
    }
    // Past the last tile these fill a stage that nobody reads.
    const unsigned ahead = step * kParts + kPart + kStages - 1;
    const int own = 16 * threadIdx.x;
    const char* from = as_base(weights_ + (ahead % kAllParts * kPartBytes + own));
#pragma unroll
    for (int pass = kFirst > kPatchPasses ? kFirst : kPatchPasses; pass < kEnd; ++pass) {
      const int offset = 16 * kThreads * (pass - kPatchPasses);
      const bool is_wanted = offset + 16 * kThreads <= kPartBytes || offset + own < kPartBytes;
      visit(transfers_[pass], weights_of(ahead), Copy{is_wanted, own, offset, from + offset, 16});
    }
  }

  template <int kPart, int kShare = 0, int kShares = 1>
  void start_copies(unsigned step) {
    for_each_copy<kPart, kShare, kShares>(
        step, [](Transfer& transfer, auto... copy) { transfer.start(copy...); });
  }

  /// The part's last fragments are in registers, so its stage is free from here on.
  template <int kPart>
  void end_part(unsigned step) {
    if constexpr (!kHasAsyncCopy) {
      for_each_copy<kPart>(step,
                           [](Transfer& transfer, auto... copy) { transfer.finish(copy...); });
      // After the barrier, the assembler would delay these loads until they are needed.
      start_copies<(kPart + 1) % kParts>(step + (kPart + 1) / kParts);
    }
    commit_copies();
    await_copies<kStages - 2>();
    __syncthreads();
  }

  Input input_;
  Role role_;
  Windows windows_;
  const char* weights_;
  bool backwards_;
  Transfer transfers_[kPartPasses];
};

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    conv_wide(Input input, Output output, Residual residual, const char* packed, int backwards,
              int* alarms) {
  const Role role;
  const Epilogue epilogue{output, residual, alarms, role.group};
  const float* constants =
      reinterpret_cast<const float*>(packed) + blockIdx.x * kTileFilters * kFilterConstants;
  Pipeline pipeline(input, role, packed + kBiasBytes + blockIdx.x * (1LL * kAllParts * kPartBytes),
                    backwards);
  pipeline.start();
#pragma unroll 1
  for (unsigned first = 0; first < pipeline.steps; first += kChunks) {
    const Tile tile(first / kChunks, backwards);
    WholeSums ending;
    if constexpr (kFetchesEarly) ending.fetch(epilogue, role, tile);
    Sums sums;
#pragma unroll
    for (int m = 0; m < kFragmentsM; ++m) Row::start(sums[m], constants + role.warp_filter());
    // They are read again for each tile, which frees their registers for the epilogue.
    Fragments fragments;
    pipeline.read(fragments, first, 0);
#pragma unroll 1
    for (int chunk = 0; chunk < kChunks; ++chunk) pipeline.multiply(sums, fragments, first + chunk);
    if constexpr (!kFetchesEarly) ending.fetch(epilogue, role, tile);
    ending.finish(sums, epilogue, role, constants);
  }
  await_copies<0>();
}

}  // namespace besra::cuda
