// Makes every PixelList of a head. A block takes one list and one image: it marks the cells that
// pass in a bitmap, widens the marks by the list's radius, and appends the marked pixels.

#include "backends/cuda/kernels/ptx.cuh"
#include "backends/cuda/pipeline/parameters.cuh"
#include "backends/cuda/sparse/pixel_list.cuh"

namespace besra::cuda {

/// Calls mark(cell) for each of the level's cells at which the decoder may read sparse fields.
template <class Mark>
void for_each_passing_cell(const DecoderArguments& head, const PlacedLevel& placed, unsigned image,
                           const Mark& mark) {
  const Level& level = placed.level;
  const unsigned anchors = level.anchors;
  const unsigned boxes = level.size();
  if (const Field field = level.objectness; field.exists()) {
    // The search comes later, and makes this same test. A NaN passes it.
    const float bound = raw_threshold(level, field, head.call->lowest_score);
    const float* values = head.outputs[image * head.output_count + field.output];
#pragma unroll 4
    for (unsigned box = threadIdx.x; box < boxes; box += kListThreads) {
      if (!(values[field.at(box % anchors, box / anchors, 0)] <= bound)) mark(box / anchors);
    }
    return;
  }
  const unsigned* listed = head.listed + 1ULL * image * head.boxes;
  const unsigned count = head.listed_counts[image];
  const unsigned first_box = placed.first_box;
  constexpr int kLoads = 8;
  for (unsigned first = threadIdx.x; first < count; first += kLoads * kListThreads) {
    unsigned loaded[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const unsigned at = first + i * kListThreads;
      loaded[i] = at < count ? listed[at] - first_box : boxes;
    }
#pragma unroll
    for (const unsigned box : loaded) {
      if (box < boxes) mark(box / anchors);
    }
  }
}

/// One word of the widened bitmap.
inline unsigned widened(const unsigned* marks, const PixelList& list, int index) {
  const int words = list.row_words();
  const int y = index / words;
  const int word = index % words;
  const unsigned existing = ~0U >> max(32 * (word + 1) - list.columns, 0);
  if (list.radius > 32) return existing;
  unsigned left = 0, own = 0, right = 0;
  for (int row = max(y - list.radius, 0); row <= min(y + list.radius, list.rows - 1); ++row) {
    const unsigned* at = marks + row * words + word;
    own |= at[0];
    if (word > 0) left |= at[-1];
    if (word + 1 < words) right |= at[1];
  }
  unsigned result = own;
  for (int shift = 1; shift <= list.radius; ++shift) {
    result |= static_cast<unsigned>((1ULL * own << 32 | left) << shift >> 32) |
              static_cast<unsigned>((1ULL * right << 32 | own) >> shift);
  }
  return result & existing;
}

extern "C" __global__ void __launch_bounds__(kListThreads)
    list_pixels(const __grid_constant__ DecoderArguments head, PixelList* lists) {
  extern __shared__ unsigned marks[];
  __shared__ unsigned block_count, block_first;
  PixelList& shared_list = lists[blockIdx.x];
  const PixelList list{shared_list.rows,        shared_list.columns,   shared_list.radius,
                       shared_list.first_level, shared_list.end_level, shared_list.pixels};
  const unsigned image = blockIdx.y;
  const int words = list.row_words();
  for (int index = threadIdx.x; index < list.rows * words; index += kListThreads) marks[index] = 0;
  if (threadIdx.x == 0) block_count = 0;
  const bool is_spare = image >= head.call->images;
  __syncthreads();
  await_inputs();
  release_dependents();

  for (int number = list.first_level; !is_spare && number < list.end_level; ++number) {
    const PlacedLevel& placed = head.levels[number];
    if (placed.level.rows != list.rows || placed.level.columns != list.columns) continue;
    for_each_passing_cell(head, placed, image, [&](unsigned cell) {
      const unsigned x = cell % list.columns;
      atomicOr(marks + cell / list.columns * words + x / 32, 1U << x % 32);
    });
  }
  __syncthreads();

  unsigned count = 0;
  for (int index = threadIdx.x; index < list.rows * words; index += kListThreads) {
    count += __popc(widened(marks, list, index));
  }
  const unsigned place = count == 0 ? 0 : atomicAdd(&block_count, count);
  __syncthreads();
  if (threadIdx.x == 0) {
    const unsigned long long before = atomicAdd(&shared_list.progress, 1ULL << 32 | block_count);
    block_first = static_cast<unsigned>(before);
    if (before >> 32 == gridDim.y - 1) {
      shared_list.count = block_first + block_count;
      shared_list.progress = 0;
    }
  }
  __syncthreads();

  unsigned* to = list.pixels + block_first + place;
  for (int index = threadIdx.x; count > 0 && index < list.rows * words; index += kListThreads) {
    const unsigned first = (image * list.rows + index / words) * list.columns + index % words * 32;
    for (unsigned bits = widened(marks, list, index); bits != 0; bits &= bits - 1) {
      *to++ = first + __ffs(bits) - 1;
    }
  }
}

}  // namespace besra::cuda
