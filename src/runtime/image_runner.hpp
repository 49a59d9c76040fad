#pragma once

#include <memory>
#include <mutex>
#include <set>

#include "formats/open.hpp"
#include "plan/backend.hpp"
#include "runtime/call_times.hpp"
#include "runtime/graph_cache.hpp"
#include "runtime/prompt_encoder.hpp"

namespace besra {

class Detector;
class Tiling;
struct TiledImage;

/// What a Detector does: runs a model on images, compiling it for each input size it needs.
class ImageRunner {
 public:
  explicit ImageRunner(OpenedModel opened);
  /// A clone.
  ImageRunner(const ImageRunner& other);
  ImageRunner& operator=(const ImageRunner&) = delete;

  static const ImageRunner& of(const Detector& detector);

  const Model& model() const { return shared_->model; }
  DetectorInfo info() const;
  /// See guard_outputs().
  const OutputGuard& guard() const { return shared_->guard; }
  const Backend& backend() const { return *backend_; }
  std::vector<Detections> detect(std::span<const ImageView> images, const DetectOptions& options);
  std::vector<Detections> detect(std::span<const Frame> frames, const DetectOptions& options);
  std::vector<Detections> detect_encoded(std::span<const std::span<const std::byte>> files,
                                         const DetectOptions& options);
  void enqueue(std::span<const ImageView> images, const DeviceDetections& results, void* stream,
               const DetectOptions& options);
  CallTimes& times() { return times_; }
  void release_buffers();

 private:
  /// What a plan depends on.
  struct Key {
    Size size;
    Interpolation interpolation;
    std::string signature;  ///< Of the prompts.
    bool operator==(const Key&) const = default;
  };
  /// A call's prompts. Null for a model that takes none.
  using Text = std::shared_ptr<const EncodedPrompts>;
  struct Shared {
    std::string name;
    Model model;
    std::shared_ptr<const DetectionGraph> lifted;  ///< From resolve(), while the model loads.
    std::optional<PromptEncoder> prompts;
    InputOptions fixed;
    int threads = 1;
    std::optional<Levels> levels;
    OutputGuard guard;
    GraphCache<Key, DetectionGraph> graphs;
  };
  struct Plan {
    std::shared_ptr<const DetectionGraph> graph;
    std::unique_ptr<Pipeline> pipeline;
    std::set<std::size_t> warm_batches;
  };

  /// How a call cuts its images, and merges what it finds in them.
  struct Tiles {
    Size size;
    float overlap;
    bool by_class;
    int limit;
  };

  /// Compiles now if the input size is known, so that errors and the wait come with loading.
  void prepare();
  /// Calls `visit` for each run of neighbours that need the same plan, with the place of its first
  /// image. It and the next five need the mutex.
  void for_each_group(
      std::span<const PlacedImage> images, const Text& text,
      const std::function<void(Plan&, std::span<const PlacedImage>, std::size_t)>& visit);
  std::vector<Detections> detect_locked(std::span<const Frame> frames,
                                        const DetectOptions& options);
  std::vector<Detections> detect_whole(std::span<const Frame> frames, const DetectOptions& options);
  Detections detect_in_tiles(const Frame& frame, const Tiles& tiles, const DetectOptions& options);
  /// For a frame in the device's memory.
  TiledImage tiled_image(const Frame& frame, const Tiling& tiling, const Tiles& tiles,
                         const Text& text);
  Plan& plan_for(Size size, Interpolation interpolation, const Text& text);
  std::shared_ptr<const DetectionGraph> graph_for(Size size, Interpolation interpolation,
                                                  const Text& text) const;
  Text text_for(const DetectOptions& options) const;
  /// For the default prompts, or else for examples.
  Text usual_text() const;
  std::vector<PlacedImage> placed(std::span<const Frame> frames) const;
  Selection selection_for(const DetectOptions& options) const;
  std::optional<Tiles> tiles_for(const DetectOptions& options) const;
  Tiling tiling_of(const Frame& frame, const Tiles& tiles) const;
  std::span<const std::string> labels_for(const Text& text) const;

  std::shared_ptr<Shared> shared_;
  std::mutex mutex_;
  std::unique_ptr<Backend> backend_;
  RecentCache<Key, Plan> plans_;
  std::set<std::size_t> warm_tilings_;  ///< By the number of views that a device has merged.
  CallTimes times_;
};

}  // namespace besra
