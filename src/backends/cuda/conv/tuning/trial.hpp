#pragma once

#include <optional>

#include "backends/cuda/conv/conv.hpp"
#include "backends/cuda/driver/kernels.hpp"
#include "backends/cuda/tuning/gate.hpp"

namespace besra::cuda::conv {

/// Seeded weights, a bias and scales under which the outputs are about as large as the inputs.
struct TrialWeights {
  explicit TrialWeights(const ConvProblem& problem, int seed = 0);
  std::vector<std::byte> pack(ConvProblem problem, const ConvTactic& tactic) const {
    problem.conv.integers = integers;
    return pack_conv_weights(problem, tactic, weights, bias);
  }

  Tensor weights;
  Tensor bias;
  op::Integers integers;
  std::vector<std::byte> plain;  ///< Packed for the plain tactic.
};

/// Checks and times launches on random operands, on the current device. One thread at a time.
class TrialBench {
 public:
  /// The workspace that a trial takes, with weights that are packed into `weight_bytes`.
  static std::size_t bytes_for(const ConvProblem& problem, std::size_t weight_bytes);

  /// With a gate, the trials are shorter and give way to the live runs that pass through it.
  explicit TrialBench(Kernels& kernels, TrialGate* gate = nullptr)
      : kernels_(kernels),
        gate_(gate),
        stream_(gate != nullptr ? Performance::kLow : Performance::kNormal) {}

  /// The microseconds that one launch takes in a chain of them; none if its result is wrong.
  std::optional<double> run(const ConvProblem& problem, const ConvTactic& tactic,
                            std::span<const std::byte> weights,
                            std::span<const std::byte> plain_weights);

  // The steps of a trial.

  /// All its bytes are ones, which are NaNs. That shows if a kernel skips an output, or uses what
  /// lies between rows.
  Address clear_workspace(std::size_t bytes);
  const Stream& stream() const { return stream_; }
  void launch(const Launch& launch) { kernels_.launch(launch, stream_); }
  /// In microseconds.
  double time(const Launch& launch);
  /// Whether `check` leaves the int at `differs` 0.
  bool passes(const Launch& check, Address differs);

 private:
  double time(const Launch& launch, int launches);

  Kernels& kernels_;
  TrialGate* gate_;
  Stream stream_;
  DeviceMemory workspace_;
};

}  // namespace besra::cuda::conv
