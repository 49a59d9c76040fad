// Draws the masks that have room. The warps share out the patches of all an image's masks evenly,
// however their sizes differ. blockIdx.y is the image.

#include "backends/cuda/pipeline/mask_patch.cuh"

namespace besra::cuda {

extern "C" __global__ void __launch_bounds__(kResultThreads)
    draw_masks(const __grid_constant__ ResultArguments arguments) {
  await_inputs();
  const FindingTable& table = arguments.table;
  const ResultArrays& arrays = arguments.arrays;
  const u64 first = u64{blockIdx.y} * table.capacity;
  const Slot* slots = table.slots + first;
  const int count = min(table.tallies[blockIdx.y].count, arrays.capacity);
  if (count <= 0) return;
  const auto mask_of = [&](const Slot& slot) { return table.findings[first + slot.finding].mask; };

  const u64 patches = slots[count - 1].first_patch + patches_of(mask_of(slots[count - 1]));
  const u32 warps = gridDim.x * kResultThreads / 32;
  const u32 warp = threadIdx.x / 32 * gridDim.x + blockIdx.x;
  const u64 share = (patches + warps - 1) / warps;
  u64 next = warp * share;
  const u64 end = min(next + share, patches);
  if (next >= end) return;
  // The last slot that starts at or before it.
  int place = 0;
  for (int step = 1 << (31 - __clz(count)); step > 0; step /= 2) {
    if (place + step < count && slots[place + step].first_patch <= next) place += step;
  }

  const int lane = threadIdx.x % 32;
  for (; next < end && slots[place].mask_offset >= 0; ++place) {
    const Slot slot = slots[place];
    const PixelRect mask = mask_of(slot);
    const int columns = patches_along(mask.width);
    for (; next < min(end, slot.first_patch + patches_of(mask)); ++next) {
      const int patch = next - slot.first_patch;
      const int x = patch % columns * kPatchSide;
      const int y = patch / columns * kPatchSide;
      u32 bits = 0;
      for (int piece = slot.finding; piece >= 0; piece = table.pieces[first + piece].next) {
        bits |= draw_patch(table.pieces[first + piece], mask.left + x, mask.top + y);
      }
      u8* pixels = arrays.mask_pixels + slot.mask_offset;
      if (arrays.is_for_host()) {
        reinterpret_cast<u32*>(pixels)[patch * kPatchSide + lane] = bits;
        continue;
      }
      pixels += blockIdx.y * arrays.mask_capacity + static_cast<i64>(y) * mask.width + x + lane;
      for (int row = 0; row < min(kPatchSide, mask.height - y); ++row, pixels += mask.width) {
        const u32 of_row = __shfl_sync(kWholeWarp, bits, row);
        if (x + lane < mask.width) *pixels = of_row >> lane & 1;
      }
    }
  }
}

}  // namespace besra::cuda
