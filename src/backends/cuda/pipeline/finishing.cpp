#include "backends/cuda/pipeline/finishing.hpp"

#include "backends/cuda/run/gpu.hpp"
#include "plan/backend.hpp"

namespace besra::cuda {
namespace {

template <class T>
void check_array(const T* first, std::size_t count, std::string_view name) {
  if (first == nullptr || count == 0) return;
  const std::string what = fmt::format("the array of {}", name);
  require(reinterpret_cast<Address>(first) % sizeof(T) == 0, ErrorCode::kInvalidArgument,
          "the address of {} is not a multiple of {} bytes", what, sizeof(T));
  check_reachable(first, what);
  check_reachable(first + count - 1, what);
}

MapLayout map_layout(const Decoding& decoding) {
  const RoiMaps& own = decoding.roi_maps;
  if (own.kind == RoiMaps::kNone) {
    const auto& [field, rows, columns, cut_to_box] = decoding.prototypes;
    return {.prototypes = field, .rows = rows, .columns = columns, .covers_input = !cut_to_box};
  }
  return {.rows = own.rows,
          .columns = own.columns,
          .covers_input = own.kind == RoiMaps::kInputMask,
          .in_whole_pixels = own.kind == RoiMaps::kResizedMask,
          .density_x = own.density_x,
          .density_y = own.density_y};
}

bool has_heat_maps(const Decoding& decoding) {
  return decoding.roi_maps.kind == RoiMaps::kHeatMaps;
}

}  // namespace

Destination from_image(const Destination& destination, std::size_t first) {
  using besra::from_image;
  using cuda::from_image;
  return std::visit([&](const auto& all) { return Destination(from_image(all, first)); },
                    destination);
}

FindingTable from_image(const FindingTable& table, std::size_t first) {
  FindingTable part = table;
  const auto skip = [&](auto*& array, std::size_t each) {
    if (array != nullptr) array += first * each;
  };
  const std::size_t places = table.capacity;
  skip(part.tallies, 1);
  skip(part.findings, places);
  skip(part.slots, places);
  skip(part.keypoints, 3 * places * table.keypoint_count);
  skip(part.pieces, places);
  skip(part.mask_values, places * table.mask_channels);
  skip(part.prototypes, table.prototype_floats);
  return part;
}

void check_arrays(const DeviceDetections& results, std::size_t images) {
  const std::size_t places = images * results.capacity;
  check_array(results.counts, images, "counts");
  check_array(results.boxes, 4 * places, "boxes");
  check_array(results.scores, places, "scores");
  check_array(results.class_ids, places, "class ids");
  check_array(results.truncated, images, "truncation flags");
  check_array(results.rotated, 5 * places, "rotated boxes");
  check_array(results.keypoints, 3 * places * results.keypoint_count, "keypoints");
  check_array(results.mask_pixels, images * results.mask_capacity, "mask pixels");
  check_array(results.mask_rects, 4 * places, "mask rectangles");
  check_array(results.mask_offsets, places, "mask offsets");
}

ResultArrays arrays_of(const DeviceDetections& results) {
  return {.capacity = results.capacity,
          .counts = results.counts,
          .boxes = results.boxes,
          .scores = results.scores,
          .class_ids = results.class_ids,
          .truncated = results.truncated,
          .rotated = results.rotated,
          .keypoints = results.keypoints,
          .mask_capacity = results.mask_capacity,
          .mask_pixels = results.mask_pixels,
          .mask_rects = results.mask_rects,
          .mask_offsets = reinterpret_cast<long long*>(results.mask_offsets)};
}

int capacity_for(const Decoding& decoding, const Selection& selection, int64_t room) {
  int64_t candidates = 0;
  for (const Level& level : decoding.levels) {
    candidates += int64_t{level.size()} * (selection.multi_label ? level.class_channels : 1);
  }
  if (selection.max_detections > 0) room = std::min<int64_t>(room, selection.max_detections);
  return static_cast<int>(std::max<int64_t>(std::min(room, candidates), 1));
}

ResultParts parts_needed(const Decoding& decoding, const Selection& selection,
                         const ResultArrays& arrays) {
  ResultParts parts = parts_of(decoding);
  if (arrays.keypoints == nullptr) parts.keypoint_count = 0;
  parts.has_masks &= arrays.mask_rects != nullptr || selection.drops_empty_masks;
  return parts;
}

FindingTable add_table(ArrayLayout& layout, int64_t images, int capacity,
                       const ResultParts& parts) {
  FindingTable table{.capacity = capacity, .keypoint_count = parts.keypoint_count};
  const int64_t places = images * capacity;
  layout.add(table.tallies, images);
  layout.add(table.findings, places);
  layout.add(table.slots, places);
  layout.add(table.keypoints, 3 * places * parts.keypoint_count);
  layout.add(table.pieces, parts.has_masks ? places : 0);
  return table;
}

void add_mask_values(ArrayLayout& layout, FindingTable& table, int64_t images,
                     const Decoding& decoding) {
  if (table.pieces == nullptr) return;
  table.mask_channels = decoding.levels.front().mask_channels;
  layout.add(table.mask_values, images * table.capacity * table.mask_channels);
}

KernelSource pipeline_kernel(const std::string& name) {
  return {name, fmt::format("#include \"backends/cuda/pipeline/{}.cu\"\n", name), true};
}

int64_t blocks_for(int64_t most, int64_t images, int threads) {
  return std::min(most, ceil_div(Device::current().info().resident_threads(), images * threads));
}

std::vector<KernelSource> finishing_kernels(const Decoding& decoding) {
  const ResultParts parts = parts_of(decoding);
  std::vector<KernelSource> sources{pipeline_kernel("write_results")};
  if (parts.keypoint_count > 0) {
    sources.push_back(pipeline_kernel(has_heat_maps(decoding) ? "find_peaks" : "map_keypoints"));
  }
  if (parts.has_masks) {
    for (const char* name : {"measure_masks", "place_masks", "draw_masks"})
      sources.push_back(pipeline_kernel(name));
  }
  return sources;
}

std::vector<Launch> extras_launches(const Decoding& decoding, const Selection& selection,
                                    const DecoderArguments& head, const FindingTable& table,
                                    int64_t images) {
  const ExtrasArguments arguments{head, table, map_layout(decoding), selection.drops_empty_masks};
  std::vector<Launch> launches;
  const auto add = [&](const std::string& name, int64_t blocks) {
    launches.push_back(pipeline_launch(name, {blocks_for(blocks, images, kResultThreads), images},
                                       kResultThreads, arguments));
  };
  const int64_t points = int64_t{table.capacity} * table.keypoint_count;
  if (points > 0 && has_heat_maps(decoding)) {
    add("find_peaks", points);
  } else if (points > 0) {
    add("map_keypoints", ceil_div(points, kResultThreads));
  }
  if (table.pieces != nullptr) add("measure_masks", table.capacity);
  return launches;
}

std::vector<Launch> result_launches(ResultArguments arguments, int64_t images) {
  std::vector<Launch> launches;
  const auto add = [&](const std::string& name, Dim3 grid) {
    launches.push_back(pipeline_launch(name, grid, kResultThreads, arguments));
  };
  if (arguments.table.pieces != nullptr) {
    add("place_masks", {images});
    arguments.has_slots = true;
  }
  const int64_t widest =
      int64_t{arguments.arrays.capacity} * std::max(4, 3 * arguments.table.keypoint_count);
  add("write_results",
      {blocks_for(ceil_div(widest, kResultThreads), images, kResultThreads), images});
  if (arguments.arrays.mask_pixels != nullptr) {
    // Several waves of blocks, since some images have far more to draw than others.
    constexpr int kMostBlocks = 1024;
    add("draw_masks", {blocks_for(kMostBlocks, ceil_div(images, 4), kResultThreads), images});
  }
  return launches;
}

}  // namespace besra::cuda
