#pragma once

#include "backends/cuda/pipeline/decoder.hpp"
#include "backends/cuda/pipeline/host_results.hpp"
#include "backends/cuda/pipeline/preprocess.hpp"
#include "backends/cuda/pipeline/staging.hpp"
#include "backends/cuda/run/network.hpp"
#include "backends/cuda/sparse/sparse_head.hpp"
#include "image/placed_image.hpp"

namespace besra::cuda {

NetworkPlan plan_detection(const DetectionGraph& source, PlanOptions options);

/// One CUDA graph from pixels to detections, with room for some number of images.
class Batch {
 public:
  /// `source` must outlive this. `plan` is from plan_detection(), or is the survey of such a one.
  Batch(Gpu& gpu, const DetectionGraph& source, NetworkPlan plan, Tuning tuning,
        const Stream& stream, const LoadedNetwork* twin = nullptr);

  LoadedNetwork& network() { return network_; }
  /// As that of LoadedNetwork.
  bool switch_to_tuned(const Stream& stream);

  /// Without `results`, read() gives the detections.
  void enqueue(std::span<const DeviceImage> images, const TextValues& text,
               const Selection& selection, const std::optional<Destination>& results,
               const AlarmReport& alarms, const Stream& stream);
  /// As that of HostResults.
  void allocate(std::span<Detections> results) const { on_host_.allocate(results); }
  /// Once the run has ended. Returns false if it must be repeated, with the room that was made.
  /// The images whose alarms were reported get no detections.
  bool read(std::span<Detections> results, std::span<const std::string> labels,
            HostThreads& threads);

 private:
  struct ResultPlaces {
    FindingTable table;
    std::optional<ResultArrays> arrays;  ///< None where the table is the destination.
  };

  ResultPlaces place_results(const std::optional<Destination>& results, const Selection& selection,
                             int64_t images, const Stream& stream);
  const LaunchGraph& graph_for(const Selection& selection);
  LaunchGraph make_graph(const Selection& selection);
  void write_side_inputs(int image, const Placement& placement, const Stream& stream) const;
  void write_text(int image, const TextValues& text, const Stream& stream) const;

  Kernels& kernels_;
  const DetectionGraph& source_;
  LoadedNetwork network_;
  const Decoding& decoding_;  ///< Of the plan's outputs.
  SparseHead sparse_head_;
  Decoder decoder_;
  DeviceMemory findings_;
  HostResults on_host_;
  std::map<bool, LaunchGraph> graphs_;  ///< By uses_matrix_nms().
  std::vector<Placement> placements_;   ///< Of the last image in each place.
  std::vector<TextValues> texts_;       ///< The same.
};

}  // namespace besra::cuda
