#pragma once

#include "backends/cuda/chain/chain.hpp"
#include "backends/cuda/conv/launchers/family.hpp"

namespace besra::cuda::chain {

using conv::Candidate;

/// A kernel for some kinds of chain, with the host's side of it.
struct Family {
  ConvTactic::Family id;
  /// Every load asks this of hundreds of chains, so it looks only at their form.
  bool (*takes)(const ChainProblem&, const DeviceInfo&);
  /// For a chain that it takes. The estimates are weighed against those of the single layers.
  std::vector<Candidate> (*candidates)(const ChainProblem&, const DeviceInfo&);
  std::vector<std::byte> (*pack)(const ChainProblem&, const ConvTactic&,
                                 std::span<const LayerConstants>);
  Launch (*kernel)(const ChainProblem&, const ConvTactic&);
  Arguments (*arguments)(const ChainProblem&, const ConvTactic&, const ChainAddresses&, ConvOrder);
  /// Whether its kernel finds residuals and outputs through Arithmetic's types. Otherwise it is
  /// offered only layers for which has_plain_pixels() holds.
  bool maps_pixels = false;
};

extern const Family kTailFamily;
extern const Family kStemFamily;
extern const Family kStemPoolFamily;
extern const Family kTilesFamily;

std::vector<Candidate> all_candidates(const ChainProblem& problem, const DeviceInfo& device);

}  // namespace besra::cuda::chain
