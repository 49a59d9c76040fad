#pragma once

#include <vector>

#include "backends/cuda/pipeline/parameter_block.hpp"
#include "backends/cuda/pipeline/parameters.cuh"
#include "backends/cuda/pipeline/selection_passes.hpp"
#include "detect/stages.hpp"

namespace besra::cuda {

/// Thresholds, decodes and suppresses a batch on the device, and holds each call's parameters.
class Decoder {
 public:
  /// `outputs` has the addresses of the graph's outputs for each image that there is room for.
  /// `decoding` must outlive this. `doubts_nans` is as in CallParameters.
  Decoder(Kernels& kernels, const Decoding& decoding,
          const std::vector<std::vector<Address>>& outputs, bool doubts_nans, const Stream& stream);

  Address image_parameters() const;
  const DecoderArguments& arguments() const { return passes_.front().arguments; }
  /// They list the boxes whose scores pass, and read no field that the scores do not need.
  std::vector<Launch> search_launches() const;
  /// To follow those, one after the other. They read only the listed boxes, and hold for all
  /// selections of which uses_matrix_nms() says the same.
  std::vector<Launch> selection_launches(const Selection& selection);

  /// Sets the next run's parameters. It fills the tallies and the findings of `results`.
  void prepare(std::span<const ImageParameters> images, const Selection& selection,
               const FindingTable& results, const AlarmReport& alarms, const Stream& stream);

 private:
  /// The device's side of a SelectionPass.
  struct Pass {
    ParameterBlock block;
    DecoderArguments arguments;
    CallParameters call{};
    DeviceMemory kept;  ///< What it hands to the next pass.
  };

  void place_levels(const std::vector<std::vector<Address>>& outputs);
  void reserve_passes(std::size_t count);
  void set_selection(Pass& pass, const SelectionPass& wanted) const;
  void set_handover(Pass& pass, const Selection& selection, const Stream& stream) const;
  void reserve_keys(bool multi_label, const Stream& stream);
  std::size_t thresholds_offset(int table) const;

  Kernels& kernels_;
  const Decoding& decoding_;
  int64_t room_;  ///< For images.
  std::vector<PlacedLevel> levels_;
  int64_t blocks_ = 0;
  int64_t boxes_ = 0;
  int64_t labelled_boxes_ = 0;
  DecoderArguments arguments_{};  ///< What those of all passes have in common.
  CallParameters call_{};         ///< Likewise.
  const CalibrationCurve* curves_ = nullptr;
  std::vector<Pass> passes_;
  std::vector<DeviceMemory> fixed_memory_;
  DeviceMemory keys_;
};

}  // namespace besra::cuda
