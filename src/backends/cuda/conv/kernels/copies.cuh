#pragma once

// How the implicit GEMMs on mma.sync bring their patches and weights to shared memory.

#include "backends/cuda/conv/kernels/patches.cuh"

namespace besra::cuda {

/// One thread's piece of a stage: `bytes` bytes, then zeros.
struct Copy {
  bool is_wanted;
  int own_offset;   ///< From the start of the stage.
  int pass_offset;  ///< From there; a constant.
  const char* from;
  int bytes;
};

/// The copies that bring one chunk of a tile's patch. The threads form a box of pieces, columns and
/// rows that is stepped over the patch in passes, so that most of each address is a constant.
struct PatchCopies {
  static constexpr int kPieces = kInputBytes * kChunkChannels / kPieceBytes;
  static constexpr int kRowPasses = divide_up(kPatchRows, kLoadRows);
  static constexpr int kColumnPasses = divide_up(kPatchColumns, kLoadColumns);
  static constexpr int kPasses = divide_up(kPieces, kLoadPieces) * kColumnPasses * kRowPasses;

  PatchCopies(Input input, const Role& role, const Tile& tile, int chunk)
      : y(tile.y * kStrideY - kPadY + own_row * kRowStep),
        x(tile.x * kStrideX - kPadX + own_column * kColumnStep + (kPaired ? own_piece : 0)),
        channel(kPaired ? 0
                        : (role.rank * kChunks + chunk) * kChunkChannels +
                              own_piece * (kPieceBytes / kInputBytes)),
        corner(
            as_base(input.address((static_cast<long long>(tile.image) * kHeight + y) * kWidth + x,
                                  role.group * kChannels + channel))) {}

  bool takes_part() const {
    return kLoadPieces * kLoadColumns * kLoadRows == kThreads || own_row < kLoadRows;
  }

  Copy operator[](int pass) const {
    const int piece = pass / (kRowPasses * kColumnPasses) * kLoadPieces;
    const int column = pass / kRowPasses % kColumnPasses * kLoadColumns;
    const int row = pass % kRowPasses * kLoadRows;
    const bool is_wanted =
        (piece + kLoadPieces <= kPieces || piece + own_piece < kPieces) &&
        (column + kLoadColumns <= kPatchColumns || column + own_column < kPatchColumns) &&
        (row + kLoadRows <= kPatchRows || row + own_row < kPatchRows);
    const int bytes =
        kChannels == kRanks * kChunks * kChunkChannels
            ? kPieceBytes
            : min(max(kInputBytes * (kChannels - channel) - piece * kPieceBytes, 0), kPieceBytes);
    const StackedRow<kStackedRows * kStrideY, kHeight> place(y + row * kRowStep);
    const bool exists = place.exists & (static_cast<unsigned>(x + column * kColumnStep) < kWidth);
    const long long pixels =
        static_cast<long long>(row * kRowStep - place.gaps) * kWidth + column * kColumnStep;
    const int phase = column % kColumnStride;
    return {is_wanted,
            own_row * kRowBytes + column_offset(own_column + phase) + own_piece * kPieceBytes,
            row * kRowBytes + column_offset(column - phase) + piece * kPieceBytes,
            corner + pixels * kInputStride * kInputBytes + piece * kPieceBytes, exists ? bytes : 0};
  }

  int own_piece = threadIdx.x % kLoadPieces;
  int own_column = threadIdx.x / kLoadPieces % kLoadColumns;
  int own_row = threadIdx.x / (kLoadPieces * kLoadColumns);
  int y, x, channel;
  const char* corner;
};

#if __CUDA_ARCH__ >= 800
constexpr bool kHasAsyncCopy = true;
#else
constexpr bool kHasAsyncCopy = false;
#endif

/// A load that costs no branch, so that many can be under way. It is of all the bytes or of none.
template <int kBytes>
auto fetch_piece(const Copy& copy) {
  Words<divide_up(kBytes, 4)> words = {};
  const int flag = copy.is_wanted && copy.bytes > 0;
  if constexpr (kBytes == 16) {
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %4, 0; @p ld.global.v4.b32 {%0,%1,%2,%3}, [%5]; }"
                 : "+r"(words.at[0]), "+r"(words.at[1]), "+r"(words.at[2]), "+r"(words.at[3])
                 : "r"(flag), "l"(copy.from));
  } else if constexpr (kBytes == 8) {
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %2, 0; @p ld.global.v2.b32 {%0,%1}, [%3]; }"
                 : "+r"(words.at[0]), "+r"(words.at[1])
                 : "r"(flag), "l"(copy.from));
  } else {
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %1, 0; @p ld.global.b32 %0, [%2]; }"
                 : "+r"(words.at[0])
                 : "r"(flag), "l"(copy.from));
  }
  return words;
}

/// Without cp.async, several pieces are loaded before the first is stored, to wait only once.
inline void load_patch_through_registers(unsigned char* patch, const PatchCopies& copies) {
  constexpr int kAtOnce = 8;
  using Piece = Words<divide_up(kPieceBytes, 4)>;
#pragma unroll
  for (int first = 0; first < PatchCopies::kPasses; first += kAtOnce) {
    const int count = smaller(kAtOnce, PatchCopies::kPasses - first);
    Piece pieces[kAtOnce];
#pragma unroll
    for (int index = 0; index < count; ++index) {
      pieces[index] = fetch_piece<kPieceBytes>(copies[first + index]);
    }
#pragma unroll
    for (int index = 0; index < count; ++index) {
      const Copy copy = copies[first + index];
      if (kChannels * kInputBytes % kPieceBytes != 0) keep_bytes(pieces[index].at, copy.bytes);
      if (copy.is_wanted) {
        *reinterpret_cast<Piece*>(patch + copy.own_offset + copy.pass_offset) = pieces[index];
      }
    }
  }
}

inline void load_patch(unsigned char* patch, const PatchCopies& copies) {
  if (!copies.takes_part()) return;
  if constexpr (!kHasAsyncCopy && kPieceBytes >= 4) {
    load_patch_through_registers(patch, copies);
  } else {
#pragma unroll
    for (int pass = 0; pass < PatchCopies::kPasses; ++pass) {
      const Copy copy = copies[pass];
      if (!copy.is_wanted) continue;
      start_copy<kPieceBytes>(patch + copy.own_offset + copy.pass_offset, copy.from, copy.bytes);
    }
  }
}

template <int kBytes>
void load_weights(unsigned char* to, const char* from) {
#pragma unroll 8
  for (int offset = 16 * threadIdx.x; offset < kBytes; offset += 16 * kThreads) {
    start_copy<16>(to + offset, from + offset, 16);
  }
}

}  // namespace besra::cuda
