// The part of ImageRunner that looks at an image in tiles.
#include "core/stopwatch.hpp"
#include "detect/cluster.hpp"
#include "plan/tile_merger.hpp"
#include "runtime/image_runner.hpp"

namespace besra {
namespace {

std::vector<Frame> views_of(const Frame& frame, const Tiling& tiling) {
  std::vector<Frame> views;
  for (const Rect& view : tiling.views()) views.push_back({frame.image, view, frame.preprocess});
  return views;
}

}  // namespace

std::optional<ImageRunner::Tiles> ImageRunner::tiles_for(const DetectOptions& options) const {
  const Head& head = model().head;
  const std::optional<Size> tile = tile_of(head, options);
  require(tile || !options.tile_overlap, ErrorCode::kInvalidArgument,
          "a tile overlap needs a tile size");
  if (!tile) return std::nullopt;
  require(!head.clustering || !has_margins(*head.clustering), ErrorCode::kInvalidArgument,
          "tiles cannot go with a DeepStream config's roi-top-offset or roi-bottom-offset");
  const Tiles tiles{*tile,
                    options.tile_overlap.value_or(head.stated.tile_overlap.value_or(kTileOverlap)),
                    selection_for(options).nms != NmsMode::kAgnostic,
                    options.max_detections.value_or(head.stated.max_detections.value_or(0))};
  check_tiles(tiles.size, tiles.overlap);
  return tiles;
}

Tiling ImageRunner::tiling_of(const Frame& frame, const Tiles& tiles) const {
  placed({&frame, 1});  // Checks the image and its crop.
  const std::optional<Rect> crop = with_defaults(frame, shared_->fixed).crop;
  return {crop.value_or(Rect{0, 0, frame.image.width, frame.image.height}), tiles.size,
          tiles.overlap};
}

TiledImage ImageRunner::tiled_image(const Frame& frame, const Tiling& tiling, const Tiles& tiles,
                                    const Text& text) {
  // The tiles have one size, so there are at most two plans, and the cache keeps both.
  TiledImage tiled{tiling.grid(), {}, tiles.by_class, tiles.limit};
  for_each_group(placed(views_of(frame, tiling)), text, [&](Plan& plan, auto views, std::size_t) {
    tiled.groups.push_back({plan.graph.get(), plan.pipeline.get(), {views.begin(), views.end()}});
  });
  return tiled;
}

Detections ImageRunner::detect_in_tiles(const Frame& frame, const Tiles& tiles,
                                        const DetectOptions& options) {
  const Tiling tiling = tiling_of(frame, tiles);
  const auto merge_on_host = [&] {
    return tiling.merge(detect_whole(views_of(frame, tiling), options), tiles.by_class,
                        tiles.limit);
  };
  TileMerger* merger = backend_->tile_merger();
  if (merger == nullptr || model().head.clustering || tiling.views().size() == 1)
    return merge_on_host();

  // Only the area goes to the device. Its view may start a pixel early, for the sake of its chroma.
  Stopwatch stopwatch;
  const Rect area = tiling.views().front();
  const ImageView view = placed({&frame, 1}).front().view;
  const Frame on_device{view.on_device ? view : merger->upload(view), {}, frame.preprocess};
  const Rect within{view.width - area.width, view.height - area.height, area.width, area.height};
  StageTimes stages{.preprocess = stopwatch.milliseconds()};

  const Text text = text_for(options);
  TiledImage tiled = tiled_image(on_device, {within, tiles.size, tiles.overlap}, tiles, text);
  tiled.grid = tiling.grid();
  std::optional<Detections> result = with_context(shared_->name, [&] {
    return merger->detect(tiled, selection_for(options), labels_for(text), stages);
  });
  if (!result) return merge_on_host();
  result->width = frame.image.width;
  result->height = frame.image.height;
  if (!warm_tilings_.insert(tiling.views().size()).second)
    times_.add(stages, stopwatch.milliseconds());
  return *std::move(result);
}

}  // namespace besra
