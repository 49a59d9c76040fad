#pragma once

#include "backends/cpu/program.hpp"

namespace besra::cpu {

/// A pipeline around a LazyNetwork. `machine` and `pool` must outlive it.
std::unique_ptr<Pipeline> make_lazy_pipeline(const DetectionGraph& source, const Machine& machine,
                                             ThreadPool& pool, WeightCache& weights);

/// A detector's network that computes its objectness, or else its class scores, first, and the
/// other branches only where those passed. What decode() reads is the same as after a full run.
class LazyNetwork {
 public:
  /// `machine` and `pool` must outlive it.
  LazyNetwork(const Graph& graph, const Decoding& decoding, const Machine& machine,
              ThreadPool& pool, WeightCache& weights);

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
           const Selection& selection);
  /// Of the convolutions that are left for last.
  int64_t lazy_convolutions() const { return std::ssize(convs_); }

 private:
  struct LazyConv {
    op::Window window;
    int64_t height = 0;
    int64_t width = 0;
    int source = -1;                   ///< The lazy conv that it reads, if any.
    std::vector<std::uint8_t> wanted;  ///< By pixel.
  };

  void mark_candidates(std::span<const Tensor> outputs, const Selection& selection);
  static void mark_inputs(const LazyConv& conv, LazyConv& source);

  std::vector<Level> levels_;
  Decoding scoring_;  ///< Without the boxes, and with no cells in levels that have an objectness.
  int first_lazy_ = 0;
  std::vector<LazyConv> convs_;
  std::vector<std::vector<int>> level_convs_;  ///< The convs that each level's fields are in.
  std::unique_ptr<CpuProgram> program_;
};

}  // namespace besra::cpu
