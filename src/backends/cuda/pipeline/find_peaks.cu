// The keypoints of heat maps, as find_peaks() gives them on the host. A block takes one map, and a
// warp a patch of its resized pixels, which it goes down with a lane for each column.

#include "backends/cuda/kernels/select.cuh"
#include "backends/cuda/pipeline/extras.cuh"

namespace besra::cuda {

/// The key of the first highest pixel of this lane's column, or 0.
template <class Cell>
__forceinline__ u64 highest_in_patch(const HeatMapAxis& across, const HeatMapAxis& down, int left,
                                     int top, const Cell& cell) {
  const int lane = threadIdx.x % 32;
  const int x = min(left + lane, across.pixels() - 1);
  const CubicTaps column = across.taps(x);
  const CubicTaps own_row = down.taps(top + lane);
  // Four rows of cells from `first` on, resized along x.
  float widened[4] = {};
  int first = __shfl_sync(kWholeWarp, own_row.first, 0) - 4;
  float best = -infinity();
  int best_y = -1;
  for (int row = 0; row < min(kPatchSide, down.pixels() - top); ++row) {
    const int wanted = __shfl_sync(kWholeWarp, own_row.first, row);
    for (first = max(first, wanted - 4); first < wanted; ++first) {
      float next = 0;
#pragma unroll
      for (int tap = 0; tap < 4; ++tap) {
        next +=
            column.weights[tap] * cell(down.within(first + 4), across.within(column.first + tap));
      }
#pragma unroll
      for (int tap = 0; tap < 4; ++tap) widened[tap] = tap < 3 ? widened[tap + 1] : next;
    }
    float value = 0;
#pragma unroll
    for (int tap = 0; tap < 4; ++tap) {
      value += __shfl_sync(kWholeWarp, own_row.weights[tap], row) * widened[tap];
    }
    if (value > best) {
      best = value;
      best_y = top + row;
    }
  }
  return best_y < 0 ? 0 : make_key(rank_of(best), best_y * across.pixels() + x);
}

extern "C" __global__ void __launch_bounds__(kResultThreads)
    find_peaks(const __grid_constant__ ExtrasArguments arguments) {
  __shared__ u64 highest;
  await_inputs();
  release_dependents();
  const ImageFindings findings(arguments);
  const MapLayout& maps = arguments.maps;
  const u32 each = arguments.table.keypoint_count;
  for (u32 i = blockIdx.x; i < findings.count() * each; i += gridDim.x) {
    if (threadIdx.x == 0) highest = 0;
    __syncthreads();
    const Candidate own = findings[i / each].candidate;
    const HeatMapAxis across(own.outline.x1, own.outline.x2, maps.columns, maps.density_x);
    const HeatMapAxis down(own.outline.y1, own.outline.y2, maps.rows, maps.density_y);
    const auto reader = findings.reader_of(own);
    const int first_cell = i % each * maps.rows * maps.columns;
    const auto cell = [&](int row, int column) {
      return reader.mask_value(first_cell + row * maps.columns + column);
    };
    const int columns = patches_along(across.pixels());
    u64 key = 0;
    for (int patch = threadIdx.x / 32; patch < columns * patches_along(down.pixels());
         patch += kResultThreads / 32) {
      key = max(key, highest_in_patch(across, down, patch % columns * kPatchSide,
                                      patch / columns * kPatchSide, cell));
    }
    for (u32 distance = 1; distance < 32; distance *= 2) {
      key = max(key, __shfl_xor_sync(kWholeWarp, key, distance));
    }
    if (threadIdx.x % 32 == 0) atomicMax(&highest, key);
    __syncthreads();
    if (threadIdx.x != 0) continue;
    const int pixel = highest == 0 ? 0 : index_of(highest);
    const ToSource& way = findings.image().to_source;
    float* point = findings.keypoint(i / each, i % each);
    point[0] = way.x(across.centre_of(pixel % across.pixels()));
    point[1] = way.y(down.centre_of(pixel / across.pixels()));
    point[2] = 1;
  }
}

}  // namespace besra::cuda
