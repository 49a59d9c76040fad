// Leaves out the findings that are dropped for their masks, and gives each of the others a slot and
// room for its pixels. A block takes an image.

#include "backends/cuda/pipeline/findings.cuh"
#include "backends/cuda/pipeline/prefix_sum.cuh"

namespace besra::cuda {

extern "C" __global__ void __launch_bounds__(kResultThreads)
    place_masks(const __grid_constant__ ResultArguments arguments) {
  __shared__ u64 first_byte;
  await_inputs();
  release_dependents();
  const FindingTable& table = arguments.table;
  const ResultArrays& arrays = arguments.arrays;
  const Finding* findings = table.findings + u64{blockIdx.x} * table.capacity;
  Slot* slots = table.slots + u64{blockIdx.x} * table.capacity;
  Tally& tally = table.tallies[blockIdx.x];
  const int count = tally.count;
  if (count <= 0) return;

  u32 kept = 0;
  u64 patches = 0;
  u64 pixels = 0;
  for (int first = 0; first < count; first += kResultThreads) {
    const int i = first + threadIdx.x;
    const int finding = i >= count ? -1 : arguments.has_slots ? slots[i].finding : i;
    const bool is_kept = finding >= 0 && !findings[finding].is_dropped;
    const PixelRect mask = is_kept ? findings[finding].mask : PixelRect{};
    const u64 area = static_cast<u64>(mask.width) * mask.height;
    const u32 place = add_up_block<u32>(is_kept, kept);
    const u64 first_patch = add_up_block<u64>(patches_of(mask), patches);
    const i64 offset = add_up_block<u64>(area, pixels);
    if (is_kept)
      slots[place] = {finding, first_patch, offset + area <= arrays.mask_capacity ? offset : -1};
  }
  if (threadIdx.x == 0) tally.count = kept;
  if (!arrays.is_for_host()) return;

  const u64 bytes = patches * kPatchBytes;
  if (threadIdx.x == 0) first_byte = atomicAdd(arrays.mask_bytes_taken, bytes);
  __syncthreads();
  for (u32 i = threadIdx.x; i < kept; i += kResultThreads) {
    const i64 offset = first_byte + slots[i].first_patch * kPatchBytes;
    slots[i].mask_offset = first_byte + bytes <= arrays.mask_capacity ? offset : -1;
  }
}

}  // namespace besra::cuda
