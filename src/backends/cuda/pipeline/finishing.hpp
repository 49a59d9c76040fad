#pragma once

// The launches after NMS. They give findings their keypoints and masks, and fill the result arrays.

#include <variant>

#include "backends/cuda/pipeline/array_layout.hpp"
#include "backends/cuda/pipeline/parameters.cuh"
#include "detect/stages.hpp"

namespace besra::cuda {

/// Where a run's detections go: to the caller, or to a table in which they wait to be merged.
using Destination = std::variant<DeviceDetections, FindingTable>;

/// The part that starts at image number `first`.
Destination from_image(const Destination& destination, std::size_t first);
FindingTable from_image(const FindingTable& table, std::size_t first);

/// Throws kInvalidArgument unless kernels can write all the arrays for so many images.
void check_arrays(const DeviceDetections& results, std::size_t images);
ResultArrays arrays_of(const DeviceDetections& results);

/// The places that an image gets at first where the selection sets no limit.
constexpr int kUsualCapacity = 1024;
/// The places for an image's findings: `room`, or fewer if the selection cannot fill them.
int capacity_for(const Decoding& decoding, const Selection& selection, int64_t room);

/// What findings need for arrays with those parts. Masks are measured to drop the empty ones too.
ResultParts parts_needed(const Decoding& decoding, const Selection& selection,
                         const ResultArrays& arrays);
/// A table without the values of masks, which add_mask_values() then gives to any part of it.
FindingTable add_table(ArrayLayout& layout, int64_t images, int capacity, const ResultParts& parts);
void add_mask_values(ArrayLayout& layout, FindingTable& table, int64_t images,
                     const Decoding& decoding);

/// One of this folder's kernels, which round as the host does.
KernelSource pipeline_kernel(const std::string& name);

template <class Argument>
Launch pipeline_launch(const std::string& name, Dim3 grid, int threads, const Argument& argument) {
  return {.kernel = pipeline_kernel(name),
          .grid = grid,
          .block = {threads},
          .arguments = Arguments::of(argument),
          .programmatic = true};
}

/// The blocks for each image of a kernel whose blocks go round its work: `most`, or as many as fill
/// the GPU.
int64_t blocks_for(int64_t most, int64_t images, int threads);

/// All that the two functions below may launch for the decoding.
std::vector<KernelSource> finishing_kernels(const Decoding& decoding);
/// They follow a decoder's run, and fill those of the table's arrays that it leaves.
std::vector<Launch> extras_launches(const Decoding& decoding, const Selection& selection,
                                    const DecoderArguments& head, const FindingTable& table,
                                    int64_t images);
std::vector<Launch> result_launches(ResultArguments arguments, int64_t images);

}  // namespace besra::cuda
