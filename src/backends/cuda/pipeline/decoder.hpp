#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/pipeline/parameter_block.hpp"
#include "backends/cuda/pipeline/parameters.cuh"
#include "backends/cuda/pipeline/selection_passes.hpp"
#include "besra/detection.hpp"
#include "detect/stages.hpp"

namespace besra::cuda {

/// All that a decoder may launch.
std::vector<KernelSource> decoder_kernels();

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

  /// Sets the next run's parameters. Without `results`, the detections are for read().
  void prepare(std::span<const ImageParameters> images, const Selection& selection,
               const std::optional<DeviceDetections>& results, const AlarmReport& alarms,
               const Stream& stream);

  // These need the run to have ended.
  /// Makes more room if some image had too little, in which case the run must be repeated.
  bool grow_if_full();
  Candidates read(int image) const;
  std::span<const float> read_extras(int image) const;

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
  void set_results(CallParameters& call, const Selection& selection,
                   const std::optional<DeviceDetections>& results);
  void reserve_keys(bool multi_label, const Stream& stream);
  void reserve_results(int capacity);
  std::size_t thresholds_offset(int table) const;
  int extras() const { return levels_.empty() ? 0 : levels_.front().level.extras(); }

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
  CallParameters last_{};    ///< Of the last run's last pass.
  bool wants_more_ = false;  ///< The call allows more detections than there is room for.
  std::vector<DeviceMemory> fixed_memory_;
  DeviceMemory keys_;
  int host_capacity_ = 0;
  PinnedMemory host_results_;
};

}  // namespace besra::cuda
