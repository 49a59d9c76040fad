#pragma once

#include "backends/cpu/program.hpp"

namespace besra::cpu {

/// A detector's network that computes the class scores first, and then the branches for boxes,
/// angles, keypoints and masks' weights only where a candidate passed. What decode() reads is the
/// same as after a full run.
class LazyNetwork {
 public:
  /// `machine` and `pool` must outlive it.
  LazyNetwork(const Graph& graph, const Decoding& decoding, const Machine& machine,
              ThreadPool& pool, WeightCache& weights);

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
           const Selection& selection);
  /// Of the convolutions that are left for last.
  int64_t lazy_layers() const { return std::ssize(layers_); }

 private:
  struct Layer {
    op::Window window;
    int64_t height = 0;
    int64_t width = 0;
    int source = -1;                   ///< The lazy layer that it reads, if any.
    std::vector<std::uint8_t> wanted;  ///< By pixel.
  };

  void mark_candidates(std::span<const Tensor> outputs, const Selection& selection);
  static void mark_inputs(const Layer& layer, Layer& source);

  Decoding scoring_;  ///< Without the boxes.
  int first_lazy_ = 0;
  std::vector<Layer> layers_;
  std::vector<std::vector<int>> level_layers_;  ///< The layers that each level's fields are in.
  std::unique_ptr<CpuProgram> program_;
};

}  // namespace besra::cpu
