#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "besra/detection.hpp"
#include "besra/options.hpp"
#include "core/file.hpp"
#include "detect/detection_graph.hpp"
#include "graph/graph.hpp"
#include "image/placed_image.hpp"

namespace besra {

class TileMerger;

using Caches = std::map<std::string, Bytes>;

struct StepTime {
  std::string name;    ///< Of the source layer.
  std::string kernel;  ///< What runs it: "conv 3x3 winograd".
  TensorType output;
  double flops = 0;
  double milliseconds = 0;
};

/// In milliseconds.
struct StageTimes {
  double preprocess = 0;
  double network = 0;
  double postprocess = 0;
};

/// Zeroed tensors, as for a program's inputs or outputs.
std::vector<Tensor> allocate(const std::vector<TensorType>& types);

/// The part of `results` that starts at image number `first`. Null arrays stay null.
DeviceDetections from_image(const DeviceDetections& results, std::size_t first);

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
  /// Puts a run on a CUDA stream, with tensors in the GPU's memory. Throws on a CPU.
  virtual void enqueue(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                       void* stream);
};

/// A source network made ready to run at any shapes. So run() is given no outputs.
class NetworkProgram : public Program {
 public:
  /// The outputs of the last run.
  virtual std::vector<Tensor> take_results() = 0;
  /// One that shares the compiled network, and runs at the same time.
  virtual std::unique_ptr<NetworkProgram> clone() const = 0;
};

/// A DetectionGraph made ready to run: pixels in, detections out.
class Pipeline {
 public:
  virtual ~Pipeline() = default;
  /// Takes any number of images that have the graph's input size and interpolation, and writes one
  /// result for each. Adds to `times`.
  virtual void detect(std::span<const PlacedImage> images, const Selection& selection,
                      std::span<Detections> results, StageTimes& times) = 0;
  /// Puts the same on a CUDA stream, for images in the GPU's memory. Throws on a CPU.
  virtual void enqueue(std::span<const PlacedImage> images, const Selection& selection,
                       const DeviceDetections& results, void* stream);
  /// Later calls feed these in place of DetectionGraph::text, whose types they have.
  void set_text(TextValues text) { text_ = std::move(text); }
  /// Later calls name the classes by these, which must last as long as they are used.
  void set_labels(std::span<const std::string> labels) { labels_ = labels; }

 protected:
  const TextValues& text_for(const DetectionGraph& graph) const {
    return text_ ? text_ : graph.text;
  }
  std::span<const std::string> labels() const { return labels_; }

 private:
  TextValues text_;
  std::span<const std::string> labels_;
};

/// A device with its threads or its stream. One thread at a time may use a back end and what it
/// compiled, and the back end outlives all of that.
class Backend {
 public:
  virtual ~Backend() = default;
  /// `graph` has been through optimize().
  virtual std::unique_ptr<Program> compile(const Graph& graph) = 0;
  virtual std::unique_ptr<Pipeline> compile(const DetectionGraph& graph) = 0;
  /// A program that does `parts` runs of the graph at once, on tensors that hold that many parts
  /// one after another. Null where it would be no faster than the runs in turn.
  virtual std::unique_ptr<Program> compile_batch(const Graph& graph, int64_t parts);
  /// Null, unless the back end runs source networks as they are, in place of their graphs.
  virtual std::unique_ptr<NetworkProgram> compile_network(const Network&) { return nullptr; }
  /// Such a back end puts one node of its own in place of the network's part of a detector's graph,
  /// which is as it was lowered.
  virtual Graph take_over(Graph graph, const Model&) const { return graph; }
  /// From now on a caller waits for each new pipeline, so compiling one must not tune it.
  virtual void finish_loading() {}
  /// Holds later runs until the work that is now on a GPU's default stream has ended.
  virtual void await_default_stream() {}
  /// Frees what all its plans use for images. It is made again on demand.
  virtual void release_buffers() {}
  /// Decodes those image files that the device can, into its memory. The views of the others have
  /// no width. They are all valid until the next call.
  virtual std::vector<ImageView> decode(std::span<const std::span<const std::byte>> files);
  /// Null, unless the device merges the detections of tiles itself.
  virtual TileMerger* tile_merger() { return nullptr; }
  /// The most images that it runs as one.
  virtual int largest_batch() const { return 1; }
  /// What compiling has worked out that an engine file should keep, and the way back. Keys name
  /// the device and the release. Adopted entries come from a file, so they are not to be trusted.
  virtual Caches caches() const { return {}; }
  virtual void adopt(const Caches&) {}
  /// A back end that runs at the same time as this one. Where both compile graphs that share
  /// constants, they share the packed weights too.
  virtual std::unique_ptr<Backend> clone() const = 0;
};

}  // namespace besra
