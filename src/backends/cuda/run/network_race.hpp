#pragma once

#include "backends/cuda/run/network.hpp"

namespace besra::cuda {

/// Times a network that is being loaded under two choices of tactics, on a blank input.
class NetworkRace {
 public:
  NetworkRace(Gpu& gpu, LoadedNetwork& network, const Stream& stream)
      : gpu_(gpu), network_(network), stream_(stream) {}

  /// Only by more than the noise.
  bool is_faster(const Tactics& challenger, const Tactics& holder);

 private:
  struct Runner {
    Tactics tactics;
    std::vector<std::shared_ptr<const DeviceMemory>> weights;
    LaunchGraph graph;
  };

  Runner prepare(const Tactics& tactics);
  /// The share of `holder`'s time that `challenger` saves.
  double gain(const Runner& challenger, const Runner& holder) const;

  Gpu& gpu_;
  LoadedNetwork& network_;
  const Stream& stream_;
  std::optional<Runner> holder_;
};

}  // namespace besra::cuda
