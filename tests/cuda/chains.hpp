#pragma once

// What the tests of the chains' families share.

#include "backends/cuda/plan/chains.hpp"
#include "cuda/samples.hpp"

namespace besra::test {

struct LayerShape {
  int64_t filters = 0;
  int size = 1;
  int stride = 1;
  int groups = 1;
  op::Unary activation{op::Unary::kRelu};
  ValueId residual = kNoValue;
  op::Conv::Residual adds = op::Conv::kBeforeActivation;
};

class ChainSketch : public Sketch {
 public:
  /// An NHWC map that lies in the arena, as a network's inner ones do.
  ValueId map(int64_t height, int64_t width, int64_t channels);
  /// With the padding that keeps the size.
  ValueId layer(ValueId x, const LayerShape& shape);
  /// Makes a map an output, by way of a layer that no chain takes in.
  void end(ValueId x);

  /// While it is set, maps are rounded to INT8, and weights are multiples of a step.
  bool is_quantized = false;

 private:
  ValueId rounded(ValueId x);
};

struct ChainCase {
  std::string name;
  void (*draw)(ChainSketch&);
  /// The family is tried on the chains of this many layers, of which there must be one.
  int layers = 2;
  int images = 3;
  double tolerance = 2e-3;  ///< Of the relative error.
};
inline std::ostream& operator<<(std::ostream& stream, const ChainCase& tested) {
  return stream << tested.name;
}

/// Needs no GPU. Every candidate keeps to the device's limits, and the likeliest compiles.
void expect_chain_compiles(const ChainCase& tested, cuda::ConvTactic::Family family,
                           const cuda::DeviceInfo& device);

/// On the current GPU. The likeliest candidate and $BESRA_CONV_SAMPLES others, 1 unless set, each
/// pass the tuner's trial, and make the network give the reference's results. In FP16, an infinity
/// in one image's input must raise that image's alarm or reach its outputs, and no other's.
void expect_chain_agrees(const ChainCase& tested, cuda::ConvTactic::Family family);

}  // namespace besra::test
