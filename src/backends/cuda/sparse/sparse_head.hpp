#pragma once

#include "backends/cuda/conv/launchers/gather.hpp"
#include "backends/cuda/pipeline/decoder.hpp"
#include "backends/cuda/run/network.hpp"
#include "backends/cuda/sparse/pixel_list.cuh"

namespace besra::cuda {

/// plan_network() for a detector, whose head is sparse if that pays.
NetworkPlan plan_with_sparse_head(const DetectionGraph& source, PlanOptions options);

/// Runs the layers that a detector's plan has left out, around the cells that pass.
class SparseHead {
 public:
  /// `decoding` is that of the network's plan.
  SparseHead(Gpu& gpu, const LoadedNetwork& network, const Decoding& decoding,
             const Stream& stream);

  /// Adds the decoder's search and the sparse layers after all that `order` has. Layers that an
  /// objectness leads to come before the search, which reads their class scores.
  void add_with_search(LaunchOrder& order, const Decoder& decoder) const;

 private:
  /// The layers of one launch.
  struct Group {
    ConvProblem problem;
    std::vector<GatheredLayer> layers{};
  };

  /// Returns the number of each layer's list.
  std::vector<int> make_lists(const NetworkPlan& plan, const Decoding& decoding,
                              const Stream& stream);
  void load_weights(Gpu& gpu, const NetworkPlan& plan, const Stream& stream);
  void add_top_k_cut(LaunchOrder& order, const Decoder& decoder) const;
  void add_layers(LaunchOrder& order, const Decoder& decoder) const;

  int64_t images_;
  bool has_objectness_;
  Address alarms_;
  unsigned cut_room_ = 0;    ///< The most keys of an image that a cut to the top-k may leave.
  DeviceMemory cut_memory_;  ///< The histograms, and then room for those.
  std::vector<PixelList> lists_;
  DeviceMemory list_memory_;                                  ///< The lists, and then their pixels.
  std::vector<std::shared_ptr<const DeviceMemory>> weights_;  ///< By layer.
  std::vector<Group> groups_;
  std::vector<std::vector<int>> after_;  ///< The groups that each waits for.
};

}  // namespace besra::cuda
