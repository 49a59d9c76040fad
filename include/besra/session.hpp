#pragma once

#include <memory>
#include <span>
#include <vector>

#include "besra/api.hpp"
#include "besra/frame.hpp"
#include "besra/model_info.hpp"
#include "besra/model_source.hpp"
#include "besra/options.hpp"
#include "besra/tensor.hpp"

namespace besra {

/// The bare network: tensors in and out, in the source model's own order, types and layout.
/// Any number of threads may call one session: they take turns. Clones run at the same time.
class BESRA_API Session {
 public:
  explicit Session(const ModelSource& model, const Options& options = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;

  /// The first run with new input shapes compiles the network for them.
  std::vector<Tensor> run(std::span<const Tensor> inputs) const;
  /// The same, writing into the tensors that `outputs` has. One of another type is an error, and so
  /// is a borrowed one of another shape; any other of the wrong shape is replaced.
  void run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) const;
  /// The same, with frames for any of the inputs. Those are pre-processed on the host: as the model
  /// says, or else with a letterbox and as RGB / 255.
  void run(std::span<const Input> inputs, std::vector<Tensor>& outputs) const;

  /// Puts a run on a CUDA stream (a cudaStream_t) and returns without waiting for it. Each tensor
  /// borrows GPU memory at a multiple of 16 bytes, and is f32 if it is floating-point. A run that
  /// overflows FP16 may give outputs that are all NaN: enqueue it again, and it is answered
  /// rightly.
  void enqueue(std::span<const Tensor> inputs, std::span<const Tensor> outputs, void* stream) const;

  Statistics statistics() const;
  void reset_statistics() const;
  /// Frees the buffers and plans that calls have made. The next call makes them again.
  void release_buffers() const;
  /// A session with its own buffers and threads or stream, which shares this one's weights.
  Session clone() const;

 private:
  class Impl;
  explicit Session(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace besra
