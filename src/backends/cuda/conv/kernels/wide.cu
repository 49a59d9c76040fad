// Implicit GEMM on mma.sync for wide layers, which keeps the tensor cores busy. A warp reads the
// next step's fragments while it multiplies, across barriers too, and the copies for later stages
// are spread among the multiplications.
//
// The weights of a chunk come in parts of kPartSteps steps, with one barrier for each part. So
// large tiles fit in Turing's 64 KiB too.

#include "backends/cuda/conv/kernels/patches.cuh"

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

#if __CUDA_ARCH__ >= 800
constexpr bool kHasAsyncCopy = true;
#else
constexpr bool kHasAsyncCopy = false;
#endif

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
      words = {};
      asm volatile(
          "{ .reg .pred p; setp.ne.s32 p, %4, 0; @p ld.global.v4.b32 {%0,%1,%2,%3}, [%5]; }"
          : "+r"(words.at[0]), "+r"(words.at[1]), "+r"(words.at[2]), "+r"(words.at[3])
          : "r"(int{copy.is_wanted && copy.bytes > 0}), "l"(copy.from));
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
    if constexpr (!kHasAsyncCopy) start_copies(0, 0);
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

  /// `fragments` are the first of this step, and then of the next.
  void multiply(Sums& sums, Fragments& fragments, unsigned step) {
#pragma unroll
    for (int depth = 0; depth < kDepthSteps; ++depth) {
      if (depth % kPartSteps == kPartSteps - 1) {
        end_part(step, depth / kPartSteps);
      } else if constexpr (kHasAsyncCopy) {
        start_copies(step, depth / kPartSteps, depth % kPartSteps, kCopySteps);
      }
      Fragments next;
      read(next, step, depth + 1);
#pragma unroll
      for (int m = 0; m < kFragmentsM; ++m) {
#pragma unroll
        for (int n = 0; n < kFragmentsN; ++n) {
          multiply_tiles(sums[m][n], fragments.a[m], fragments.b[n]);
        }
      }
      fragments = next;
    }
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

  /// Calls visit(pass, stage, copy) for this thread's copies during a part of a step.
  template <class Visit>
  void for_each_copy(unsigned step, int part, const Visit& visit) const {
    const unsigned patch_step = step + kPatchStages - 1;
    const PatchCopies patch = copies_for(patch_step);
#pragma unroll
    for (int pass = 0; pass < kPatchPasses; ++pass) {
      if (part * kPatchPasses + pass >= PatchCopies::kPasses) continue;
      Copy copy = patch[part * kPatchPasses + pass];
      copy.is_wanted &= patch.takes_part() && patch_step < steps;
      visit(pass, patch_of(patch_step), copy);
    }
    // Past the last tile these fill a stage that nobody reads.
    const unsigned ahead = step * kParts + part + kStages - 1;
    const int own = 16 * threadIdx.x;
    const char* from = as_base(weights_ + (ahead % kAllParts * kPartBytes + own));
#pragma unroll
    for (int pass = 0; pass < kWeightPasses; ++pass) {
      const int offset = 16 * kThreads * pass;
      const bool is_wanted = offset + 16 * kThreads <= kPartBytes || offset + own < kPartBytes;
      visit(kPatchPasses + pass, weights_of(ahead),
            Copy{is_wanted, own, offset, from + offset, 16});
    }
  }

  /// Starts one of `shares` shares of a part's copies.
  void start_copies(unsigned step, int part, int share = 0, int shares = 1) {
    for_each_copy(step, part, [&](int pass, unsigned char* stage, const Copy& copy) {
      if (pass * shares / kPartPasses == share) transfers_[pass].start(stage, copy);
    });
  }

  /// The part's last fragments are in registers, so its stage is free from here on.
  void end_part(unsigned step, int part) {
    if constexpr (!kHasAsyncCopy) {
      for_each_copy(step, part, [&](int pass, unsigned char* stage, const Copy& copy) {
        transfers_[pass].finish(stage, copy);
      });
      // After the barrier, the assembler would delay these loads until they are needed.
      start_copies(step + (part + 1) / kParts, (part + 1) % kParts);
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
