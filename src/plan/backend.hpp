#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "besra/options.hpp"
#include "detect/detection_graph.hpp"
#include "graph/graph.hpp"

namespace besra {

struct StepTime {
  std::string name;    ///< Of the source layer.
  std::string kernel;  ///< What runs it: "conv 3x3 winograd".
  TensorType output;
  double flops = 0;
  double milliseconds = 0;
};

/// Zeroed tensors, as for a program's inputs or outputs.
std::vector<Tensor> allocate(const std::vector<TensorType>& types);

/// A graph made ready to run.
class Program {
 public:
  virtual ~Program() = default;
  /// All tensors are the caller's, with the graph's types. A run allocates nothing.
  virtual void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) = 0;
  /// Runs once and returns the milliseconds that the network took. A GPU leaves out the copies
  /// from and to the host.
  virtual double time(std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  /// Runs once, timing each step.
  virtual std::vector<StepTime> profile(std::span<const Tensor> inputs,
                                        std::span<const Tensor> outputs) = 0;
};

/// A DetectionGraph made ready to run: pixels in, detections out.
class Pipeline {
 public:
  virtual ~Pipeline() = default;
  /// Takes any number of resolved() images whose placements have the graph's input size, and writes
  /// one result for each, without labels.
  virtual void detect(std::span<const ImageView> images, const Selection& selection,
                      std::span<Detections> results) = 0;
};

/// A device with its threads or its stream. One thread at a time may use a back end and what it
/// compiled, and the back end outlives all of that.
class Backend {
 public:
  virtual ~Backend() = default;
  /// `graph` has been through optimize().
  virtual std::unique_ptr<Program> compile(const Graph& graph) = 0;
  virtual std::unique_ptr<Pipeline> compile(const DetectionGraph& graph) = 0;
  /// Whether a batch runs faster as one graph than as one image after another.
  virtual bool prefers_batches() const = 0;
  /// A back end that runs at the same time as this one. Where both compile graphs that share
  /// constants, they share the packed weights too.
  virtual std::unique_ptr<Backend> clone() const = 0;
};

}  // namespace besra
