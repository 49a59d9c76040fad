#pragma once

#include <vector>

#include "backends/cpu/kernels/boxes.hpp"
#include "backends/cpu/kernels/gemm.hpp"
#include "backends/cpu/kernels/linear.hpp"
#include "backends/cpu/kernels/rows.hpp"
#include "backends/cpu/kernels/window.hpp"
#include "backends/cpu/kernels/winograd.hpp"
#include "backends/cpu/narrow/dot.hpp"

namespace besra::cpu {

/// The kernels of one instruction set, and the figures that are used to choose among them.
struct Machine {
  explicit Machine(Isa set);

  Isa isa;
  GemmKernels gemm;
  LinearKernels linear;
  std::vector<WinogradScheme> winograd;
  WindowKernels window;
  RowKernels rows;
  BoxKernels boxes;
  DotKernel integers{};  ///< Without one, a quantised graph runs on the FP32 kernels.
  DotKernel bf16{};      ///< If set, convolutions of floats round their inputs for it.

  int64_t l2_bytes;  ///< Of one core.
  /// The physical ones that this process may use. A cloud machine's two CPUs are often one core.
  int64_t cores;
  /// Winograd's transformed weights are several times the size of the model's. A program keeps this
  /// many bytes of them, and transforms the rest again in each run.
  int64_t winograd_weight_budget = int64_t{40} << 20;
  /// Scales the estimated time of Winograd's convolutions: at 0 they run wherever they can.
  double winograd_cost_factor = 1;
  /// With fewer rows, channels or filters than this, a 1x1 convolution gains nothing by packing its
  /// rows, or by Strassen's algorithm.
  int64_t least_linear_extent = 96;
  int64_t least_strassen_extent = 256;
  /// Up to this many bytes, a program keeps all the packed weights of its linear layers.
  int64_t linear_weight_budget = int64_t{48} << 20;
};

/// Flushes denormal floats to zero on this thread while it lives, as they cost a hundred cycles.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  std::uint64_t saved_;
};

}  // namespace besra::cpu
