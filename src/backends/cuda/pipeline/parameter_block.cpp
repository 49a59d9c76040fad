#include "backends/cuda/pipeline/parameter_block.hpp"

#include "backends/cuda/pipeline/parameters.cuh"
#include "core/tensor.hpp"

namespace besra::cuda {

KernelSource deliver_kernel() {
  return {"deliver", "#include \"backends/cuda/pipeline/deliver.cu\"\n"};
}

ParameterBlock::ParameterBlock(Kernels& kernels, std::size_t bytes)
    : kernels_(&kernels),
      wanted_(round_up(static_cast<int64_t>(bytes), sizeof(Parcel))),
      sent_(wanted_.size() / sizeof(Parcel)),
      memory_(wanted_.size()) {}

void ParameterBlock::deliver(const Stream& stream) {
  for (std::size_t parcel = 0; parcel < sent_.size(); ++parcel) {
    const auto bytes = std::span(wanted_).subspan(parcel * sizeof(Parcel), sizeof(Parcel));
    std::vector<std::byte>& sent = sent_[parcel];
    if (!sent.empty() && std::memcmp(bytes.data(), sent.data(), sizeof(Parcel)) == 0) continue;
    Launch launch{.kernel = deliver_kernel(), .block = {Parcel::kWords}};
    launch.arguments.add(memory_.address() + parcel * sizeof(Parcel));
    launch.arguments.add_bytes(bytes);
    kernels_->launch(launch, stream);
    sent.assign(bytes.begin(), bytes.end());
  }
}

}  // namespace besra::cuda
