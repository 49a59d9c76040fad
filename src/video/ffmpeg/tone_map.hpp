#pragma once

#include "video/ffmpeg/libav.hpp"

namespace besra::video {

/// Brings HDR and wide gamuts to BT.709, as a player does for an ordinary screen.
class ToneMap {
 public:
  /// What it depends on.
  struct Signal {
    AVColorTransferCharacteristic transfer;
    AVColorPrimaries primaries;
    double peak;  ///< In cd/m², for PQ.

    bool operator==(const Signal&) const = default;
  };

  static bool is_hdr(const AVFrame& frame);
  static bool is_needed(const AVFrame& frame);

  explicit ToneMap(const Signal& signal);
  const Signal& signal() const { return signal_; }
  /// From RGB48 to RGB24 of the same size.
  void apply(const AVFrame& from, AVFrame& to) const;

 private:
  static constexpr int kSteps = 4096;
  /// All but `linear_` go by the square root of their argument, for fine steps near black.
  using Table = std::array<float, kSteps>;

  Signal signal_;
  float peak_;  ///< With white as 1.
  std::array<float, 9> to_bt709_;
  Table linear_{};
  Table hlg_gain_{};
  Table compression_{};
  std::array<std::uint8_t, kSteps> encoded_{};
};

}  // namespace besra::video
