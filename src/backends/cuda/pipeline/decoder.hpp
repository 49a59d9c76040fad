#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/pipeline/parameter_block.hpp"
#include "backends/cuda/pipeline/parameters.cuh"
#include "besra/detection.hpp"
#include "detect/stages.hpp"

namespace besra::cuda {

/// In the order of Decoder::launches().
std::vector<KernelSource> decoder_kernels();

/// Thresholds, decodes and suppresses a batch on the device, and holds each call's parameters.
class Decoder {
 public:
  /// `outputs` has the addresses of the graph's outputs for each image that there is room for.
  /// `decoding` must outlive this. `doubts_nans` is as in CallParameters.
  Decoder(Kernels& kernels, const Decoding& decoding,
          const std::vector<std::vector<Address>>& outputs, bool doubts_nans, const Stream& stream);

  Address image_parameters() const;
  /// To follow the network, one after the other. There are none if the host must decode.
  std::vector<Launch> launches() const;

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
  void place_levels();
  void set_thresholds(const Selection& selection);
  void reserve_keys(bool multi_label, const Stream& stream);
  void reserve_results(int capacity);
  std::size_t thresholds_offset(int table) const;
  int extras() const { return levels_.empty() ? 0 : levels_.front().level.extras(); }

  const Decoding& decoding_;
  int64_t room_;  ///< For images.
  std::vector<PlacedLevel> levels_;
  int64_t blocks_ = 0;
  int64_t boxes_ = 0;
  int64_t labelled_boxes_ = 0;
  ParameterBlock block_;
  DecoderArguments arguments_{};
  CallParameters call_{};
  bool wants_more_ = false;  ///< The call allows more detections than there is room for.
  std::vector<DeviceMemory> fixed_memory_;
  DeviceMemory keys_;
  int host_capacity_ = 0;
  PinnedMemory host_results_;
};

}  // namespace besra::cuda
