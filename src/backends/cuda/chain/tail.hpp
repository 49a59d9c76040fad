#pragma once

// The shape of one instance of kernels/tail.cu.

#include <optional>

#include "backends/cuda/chain/family.hpp"
#include "backends/cuda/conv/launchers/wgmma.hpp"

namespace besra::cuda::chain {

/// The part that each of a chain's layers plays, by its number, or -1.
struct TailRoles {
  /// None if the chain is of another form.
  static std::optional<TailRoles> of(const ChainProblem& problem);

  int shortcut = -1;
  int middle = 1;
  int last = -1;
  int first_inside = 0;            ///< The middle layer's channel that is the head's first filter.
  ChainPiece outside{.count = 0};  ///< The rest of its channels.
};

struct Tail {
  int patches;
  int warpgroups;
  int ping_pong;  ///< Whether each has tiles of its own, which takes resident weights.
  int rotates;    ///< Otherwise, whether they do the tail's products strictly in turn.
  int chunk_bytes;
  int part_taps;
  int input_stages;
  int weight_stages;  ///< 0 if all the weights stay in shared memory.
  int span;           ///< The filters in a chunk of the middle layer.
  int workers;
  int blocks_per_multiprocessor;
};

struct TailLayer {
  conv::Geometry geometry;
  int span = 0;         ///< The filters that are computed at once.
  int chunks = 1;       ///< Of that many.
  int depth_bytes = 0;  ///< Of one product from registers.
  bool feeds = false;   ///< Its results are the next layer's operands or residual.
  bool is_stored = false;
  int first_constant = 0;

  int part_bytes() const { return span * depth_bytes; }
  /// In floats, between the constants of one quarter of the lanes and the next.
  int constant_pitch() const {
    return static_cast<int>(round_up(geometry.filter_constants() * span / 4, 8)) + 4;
  }
  int result_registers() const { return feeds ? span * geometry.output.bytes / 8 : 0; }
  int residual_registers() const {
    return geometry.has_residual() ? span * geometry.residual.bytes / 8 : 0;
  }
};

/// What follows from the parameters.
struct TailPlan {
  TailPlan(const ChainProblem& problem, const Tail& tail);

  /// The head first.
  std::vector<const TailLayer*> layers() const;
  int products_in_chunk() const { return 1 + shortcut.has_value() + last.has_value(); }

  TailRoles roles;
  TailLayer head, middle;
  std::optional<TailLayer> shortcut, last;
  conv::Wgmma wgmma;
  conv::WgmmaPlan loop;
  int outside_bytes = 0;
  int constant_bytes = 0;
  int64_t weight_bytes = 0;  ///< Of all the layers.
};

/// A multiple that both the instruction and the layout of a lane's runs allow.
int tail_span(const conv::Geometry& layer, int filters);

std::vector<Candidate> tail_candidates(const ChainProblem& problem, const DeviceInfo& device);

}  // namespace besra::cuda::chain
