#include "backends/cuda/pipeline/tile_merger.hpp"

#include <limits>

#include "backends/cuda/pipeline/host_results.hpp"
#include "backends/cuda/pipeline/merge.cuh"
#include "core/stopwatch.hpp"

namespace besra::cuda {
namespace {

/// The memory of one image's merge. The views' runs leave their findings in it, with all that their
/// masks need, since only the merge tells which masks are wanted.
struct Merge {
  Merge(const TiledImage& image, const Selection& selection, const ResultParts& parts, int64_t room)
      : image(image), parts(parts) {
    for (const TiledImage::Group& group : image.groups) {
      capacity = std::max(capacity, capacity_for(group.graph->decoding, selection, room));
    }
  }

  int64_t places() const { return int64_t{image.grid.views()} * capacity; }
  bool can_be_numbered() const { return places() <= std::numeric_limits<int>::max(); }

  void add_arrays(ArrayLayout& layout) {
    arguments = {.grid = image.grid,
                 .table = add_table(layout, image.grid.views(), capacity, parts),
                 .by_class = image.by_class,
                 .is_rotated = parts.has_rotated_boxes,
                 .limit = image.limit};
    layout.add(arguments.entries, places());
    layout.add(arguments.counts, 1);
    layout.add(arguments.keys, places());
    layout.add(arguments.in_turn, places());
    layout.add(arguments.turns, places());
    layout.add(arguments.objects, places());
    layout.add(arguments.merged, 1);
    tables.clear();
    std::size_t first = 0;
    for (const auto& [source, pipeline, views] : image.groups) {
      FindingTable& table = tables.emplace_back(from_image(arguments.table, first));
      first += views.size();
      add_mask_values(layout, table, std::ssize(views), source->decoding);
      const Field& maps = source->decoding.prototypes.field;
      if (!parts.has_masks || !maps.exists()) continue;
      table.prototype_floats = source->graph.type(source->graph.outputs()[maps.output]).size();
      layout.add(table.prototypes, std::ssize(views) * table.prototype_floats);
    }
  }

  std::vector<Launch> launches(const ResultArrays& arrays) const {
    const Dim3 warp_each{blocks_for(ceil_div(32 * places(), kMergeThreads), 1, kMergeThreads)};
    const int groups =
        image.by_class ? std::max(image.groups.front().graph->decoding.classes, 1) : 1;
    std::vector<Launch> result{
        pipeline_launch("list_sightings", {image.grid.views()}, kMergeThreads, arguments),
        pipeline_launch("order_sightings", warp_each, kMergeThreads, arguments),
        pipeline_launch("join_sightings", {blocks_for(groups, 1, 8 * kMergeThreads)}, kMergeThreads,
                        arguments),
        pipeline_launch("rank_objects", warp_each, kMergeThreads, arguments)};
    // From here on, all the views' places are those of one image.
    FindingTable merged = arguments.table;
    merged.capacity = static_cast<int>(places());
    merged.tallies = arguments.merged;
    std::ranges::move(result_launches({merged, arrays, true}, 1), std::back_inserter(result));
    return result;
  }

  const TiledImage& image;
  ResultParts parts;
  int capacity = 1;  ///< Of a view.
  MergeArguments arguments{};
  std::vector<FindingTable> tables;  ///< By group.
};

class CudaTileMerger : public TileMerger {
 public:
  CudaTileMerger(Gpu& gpu, const RunQueue& queue, Staging& staging)
      : gpu_(gpu), stream_(queue.stream), staging_(staging), order_(gpu, queue) {}

  ImageView upload(const ImageView& image) override {
    const Device::Scope scope(*gpu_.device);
    // A call that ended in an error may have left its upload under way.
    stream_.synchronize();
    return staging_.keep(image, stream_);
  }

  std::optional<Detections> detect(const TiledImage& image, const Selection& selection,
                                   std::span<const std::string> labels,
                                   StageTimes& times) override {
    const Device::Scope scope(*gpu_.device);
    Stopwatch stopwatch;
    Detections result;
    do {
      Merge merge(image, selection, parts_of(image.groups.front().graph->decoding),
                  on_host_.room());
      if (!can_spare_memory(merge)) return std::nullopt;
      const int64_t most =
          image.limit > 0 ? std::min<int64_t>(image.limit, merge.places()) : merge.places();
      run(merge, selection, on_host_.prepare(merge.parts, 1, static_cast<int>(most), stream_),
          stream_, /*waits=*/true);
      order_.finish();
    } while (on_host_.grow_if_full());
    times.network += stopwatch.lap();
    on_host_.read({&result, 1}, labels, staging_.workers());
    times.postprocess += stopwatch.lap();
    return result;
  }

  void enqueue(const TiledImage& image, const Selection& selection, const DeviceDetections& results,
               void* stream) override {
    const Device::Scope scope(*gpu_.device);
    check_arrays(results, 1);
    const ResultArrays arrays = arrays_of(results);
    Merge merge(image, selection,
                parts_needed(image.groups.front().graph->decoding, selection, arrays),
                std::max({results.capacity, selection.max_detections, kUsualCapacity}));
    require(merge.can_be_numbered(), ErrorCode::kLimitExceeded,
            "{} views of up to {} detections are too many to merge: choose larger tiles",
            image.grid.views(), merge.capacity);
    run(merge, selection, arrays, Stream(static_cast<CUstream>(stream)), /*waits=*/false);
  }

 private:
  bool can_spare_memory(Merge& merge) const {
    if (!merge.can_be_numbered()) return false;
    ArrayLayout layout;
    merge.add_arrays(layout);
    return layout.bytes() <= memory_.size() || layout.bytes() <= gpu_.device->free_bytes() / 4;
  }

  void run(Merge& merge, const Selection& selection, const ResultArrays& arrays,
           const Stream& stream, bool waits) {
    order_.add(stream, [&] {
      lay_out(memory_, stream, [&](ArrayLayout& layout) { merge.add_arrays(layout); });
      stream.fill(reinterpret_cast<Address>(merge.arguments.counts), 0,
                  sizeof(MergeArguments::Counts));
    });
    for (std::size_t i = 0; i < merge.tables.size(); ++i) {
      const TiledImage::Group& group = merge.image.groups[i];
      static_cast<DevicePipeline*>(group.pipeline)
          ->enqueue_to(merge.tables[i], group.views, selection, stream, waits);
    }
    const std::vector<Launch> launches = merge.launches(arrays);
    gpu_.kernels.prepare(launches);
    order_.add(stream, [&] {
      for (const Launch& launch : launches) gpu_.kernels.launch(launch, stream);
    });
  }

  Gpu& gpu_;
  Stream stream_;
  Staging& staging_;
  DeviceMemory memory_;
  HostResults on_host_;
  RunOrder order_;
};

}  // namespace

std::unique_ptr<TileMerger> make_tile_merger(Gpu& gpu, const RunQueue& queue, Staging& staging) {
  const Device::Scope scope(*gpu.device);
  return std::make_unique<CudaTileMerger>(gpu, queue, staging);
}

}  // namespace besra::cuda
