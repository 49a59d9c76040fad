// Besra's side of compare.py, which describes the arguments and the requests.
#include <iostream>

#include "backends/cuda/run/gpu.hpp"
#include "besra/besra.hpp"
#include "core/stopwatch.hpp"
#include "formats/npy/npy.hpp"

namespace besra {
namespace {

/// A session with a batch of copies of one image on the GPU.
class Contestant {
 public:
  Contestant(const fs::path& model, int batch, const Tensor& image)
      : session_(model, {.device = "cuda", .batch = {batch, batch, batch}}), batch_(batch) {
    inputs_.push_back(on_device(image.shape()));
    for (int index = 0; index < batch; ++index) {
      stream_.upload(memory_[0].address() + index * image.byte_size(), cuda::bytes_in(image));
    }
    for (const TensorInfo& output : session_.outputs()) outputs_.push_back(on_device(output.shape));
    time();
  }

  double time() const {
    start_.record(stream_);
    session_.enqueue(inputs_, outputs_, stream_.handle());
    stop_.record(stream_);
    return stop_.milliseconds_since(start_);
  }

  double save(const fs::path& folder) const {
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const Shape& shape = outputs_[i].shape();
      const Tensor last(DType::kF32, {shape.begin() + 1, shape.end()});
      stream_.download(cuda::bytes_in(last),
                       memory_[1 + i].address() + (batch_ - 1) * last.byte_size());
      stream_.synchronize();
      write_npy(folder / fmt::format("besra-{}.npy", i), last);
    }
    return static_cast<double>(outputs_.size());
  }

 private:
  Tensor on_device(Shape shape) {
    shape.at(0) = batch_;
    memory_.emplace_back(element_count(shape) * sizeof(float));
    return Tensor::borrow(DType::kF32, shape, cuda::as_pointer<void>(memory_.back().address()));
  }

  Session session_;
  int batch_;
  cuda::Stream stream_;
  cuda::Event start_, stop_;
  std::vector<cuda::DeviceMemory> memory_;
  std::vector<Tensor> inputs_, outputs_;
};

void serve(const fs::path& model, int batch, const fs::path& folder) {
  const Tensor image = read_npy(folder / "input.npy");
  const Stopwatch stopwatch;
  const std::shared_ptr<const cuda::Device> device = cuda::Device::open(0);
  const cuda::Device::Scope scope(*device);
  const Contestant contestant(model, batch, image);
  const double load_ms = stopwatch.milliseconds();
  for (std::string request; std::getline(std::cin, request);) {
    double answer = load_ms;
    if (request == "time") {
      answer = contestant.time();
    } else if (request == "save") {
      answer = contestant.save(folder);
    } else {
      require(request == "load", "unknown request '{}'", request);
    }
    std::cout << fmt::format("{}\n", answer) << std::flush;
  }
}

}  // namespace
}  // namespace besra

int main(int count, char** arguments) try {
  besra::require(count == 4, "usage: besra_gpu_contestant MODEL BATCH FOLDER");
  besra::serve(arguments[1], std::stoi(arguments[2]), arguments[3]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
