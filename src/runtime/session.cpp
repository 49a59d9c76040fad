#include "besra/session.hpp"

#include "formats/open.hpp"
#include "runtime/network_runner.hpp"

namespace besra {

class Session::Impl : public NetworkRunner {
 public:
  using NetworkRunner::NetworkRunner;
};

Session::Session(const ModelSource& model, const Options& options)
    : impl_(std::make_unique<Impl>(open_model(model, options))) {}
Session::Session(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<TensorInfo>& Session::inputs() const { return impl_->network().inputs; }
const std::vector<TensorInfo>& Session::outputs() const { return impl_->network().outputs; }

std::vector<Tensor> Session::run(std::span<const Tensor> inputs) const {
  std::vector<Tensor> outputs;
  impl_->run(inputs, outputs);
  return outputs;
}

void Session::run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) const {
  impl_->run(inputs, outputs);
}

void Session::run(std::span<const Input> inputs, std::vector<Tensor>& outputs) const {
  impl_->run(inputs, outputs);
}

void Session::enqueue(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                      void* stream) const {
  impl_->enqueue(inputs, outputs, stream);
}

Statistics Session::statistics() const { return impl_->times().statistics(); }
void Session::reset_statistics() const { impl_->times().reset(); }
void Session::release_buffers() const { impl_->release_buffers(); }

Session Session::clone() const { return Session(std::make_unique<Impl>(*impl_)); }

}  // namespace besra
