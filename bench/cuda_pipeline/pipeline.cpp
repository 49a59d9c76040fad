// What a detector takes on the GPU from pixels to boxes, beside the full network.
//   besra_cuda_pipeline MODEL PHOTO [BATCH [WIDTHxHEIGHT...]]
// The photo is stretched to each size, or else keeps its own. Each image of the batch has a buffer
// of its own. The cases take turns in short bursts, and each figure is a median. That of detect()
// includes freeing its results.
#include <thread>

#include "backends/cuda/run/gpu.hpp"
#include "besra/besra.hpp"
#include "core/stopwatch.hpp"
#include "image/preprocess.hpp"
#include "resolve/option_values.hpp"

namespace besra::cuda {
namespace {

constexpr int kBursts = 5;
constexpr int kCallsInBurst = 12;  ///< After one that is not timed.
constexpr int kCapacity = 300;

struct Case {
  std::string name;
  std::function<double()> run;  ///< Returns milliseconds.
};

void report(const Detector& detector, const std::vector<Case>& cases) {
  std::vector<std::vector<double>> times(cases.size());
  std::vector<Statistics> stages(cases.size());
  for (int burst = 0; burst < kBursts; ++burst) {
    for (std::size_t i = 0; i < cases.size(); ++i) {
      cases[i].run();
      detector.reset_statistics();
      for (int call = 0; call < kCallsInBurst; ++call) times[i].push_back(cases[i].run());
      stages[i] = detector.statistics();
    }
  }
  for (std::size_t i = 0; i < cases.size(); ++i) {
    std::ranges::sort(times[i]);
    fmt::print("{:9.4f} ms  (p90 {:.3f})  {}", times[i][times[i].size() / 2],
               times[i][times[i].size() * 9 / 10], cases[i].name);
    if (const Statistics& each = stages[i]; each.calls > 0) {
      fmt::print(": {:.3f} staging, {:.3f} waiting, {:.3f} reading, {:.3f} until it returns",
                 each.preprocess.median, each.network.median, each.postprocess.median,
                 each.total.median);
    }
    fmt::print("\n");
  }
}

Image stretched(const Image& photo, Size size) {
  const Preprocess stretch{.size = size, .resize = ResizeMode::kStretch, .std = {1, 1, 1}};
  Image image(size.width, size.height);
  std::vector<float> levels(image.pixels().size());
  ThreadPool pool(1);
  preprocess_image(photo, stretch, place(stretch, {photo.width(), photo.height()}), levels.data(),
                   pool);
  std::ranges::copy(levels, image.pixels().begin());
  return image;
}

Tensor on_device(DType dtype, const Shape& shape) {
  const auto memory = std::make_shared<DeviceMemory>(TensorType{dtype, shape}.byte_size());
  return Tensor::borrow(dtype, shape, as_pointer<void>(memory->address()), memory);
}

Tensor uploaded(const Tensor& tensor, const Stream& stream) {
  Tensor copy = on_device(tensor.dtype(), tensor.shape());
  stream.upload(reinterpret_cast<Address>(copy.data()), bytes_in(tensor));
  stream.synchronize();
  return copy;
}

/// Copies of one image in each kind of memory.
struct Copies {
  Copies(const Image& image, int count, const Stream& stream) {
    const Shape shape{image.height(), image.width(), 3};
    const auto add = [&](std::vector<ImageView>& views, Tensor pixels) {
      views.push_back({.width = image.width(),
                       .height = image.height(),
                       .planes = {{{pixels.values<std::uint8_t>().data()}}},
                       .on_device = &views == &device});
      owners.push_back(std::move(pixels));
    };
    for (int i = 0; i < count; ++i) {
      const Tensor plain(DType::kU8, shape);
      const Tensor locked = besra::pinned(DType::kU8, shape);
      for (const Tensor& each : {plain, locked}) {
        std::ranges::copy(image.pixels(), each.values<std::uint8_t>().begin());
      }
      add(ordinary, plain);
      add(pinned, locked);
      add(device, uploaded(plain, stream));
    }
  }

  std::vector<ImageView> ordinary, pinned, device;
  std::vector<Tensor> owners;
};

/// The model to its last output, as a Session runs it on the device.
struct FullNetwork {
  FullNetwork(const fs::path& path, const Options& options, Size size, const Stream& stream)
      : session(path, options) {
    require(session.inputs().size() == 1 && session.inputs()[0].shape.size() == 4,
            ErrorCode::kUnsupported, "its input is not one image");
    Shape shape = session.inputs()[0].shape;
    shape[0] = options.batch.opt;
    const int height_axis = shape[3] == 3 ? 1 : 2;
    if (shape[height_axis] < 0) shape[height_axis] = size.height;
    if (shape[height_axis + 1] < 0) shape[height_axis + 1] = size.width;
    const Tensor input(DType::kF32, shape);
    for (int i = 0; float& value : input.values<float>())
      value = static_cast<float>(i++ % 251) / 251;
    inputs.push_back(uploaded(input, stream));
    for (const Tensor& output : session.run({&input, 1})) {
      outputs.push_back(
          on_device(is_float(output.dtype()) ? DType::kF32 : output.dtype(), output.shape()));
    }
    session.enqueue(inputs, outputs, stream.handle());
    stream.synchronize();
  }

  Session session;
  std::vector<Tensor> inputs, outputs;
};

void measure(const fs::path& path, const Image& photo, int batch, const std::vector<Size>& sizes) {
  const Options options{.device = "cuda", .batch = {1, batch, batch}};
  const std::shared_ptr<const Device> device = Device::open(0);
  const Device::Scope scope(*device);
  const Stream stream;
  const Tensor whole = on_device(DType::kI32, {kCapacity + 1, batch});
  const Tensor reals = on_device(DType::kF32, {5, batch, kCapacity});
  int* const counts = whole.values<int>().data();
  float* const scores = reals.values<float>().data();
  const DeviceDetections results{kCapacity, counts, scores + batch * kCapacity, scores,
                                 counts + batch};

  // Signed, since other processes may free memory meanwhile.
  const auto free_bytes = static_cast<int64_t>(device->free_bytes());
  const Detector detector(path, options);
  fmt::print("{} on the {}, batch {}: {} MiB beyond the context\n", path.filename().string(),
             device->info().name, batch,
             (free_bytes - static_cast<int64_t>(device->free_bytes())) >> 20);
  std::optional<FullNetwork> full;
  try {
    full.emplace(path, options, detector.info().input_size, stream);
  } catch (const Error& error) {
    fmt::print("the full network is not timed: {}\n", error.what());
  }

  const Event start;
  const Event stop;
  const auto on_stream = [&](const std::function<void()>& enqueue) {
    return [&, enqueue] {
      start.record(stream);
      enqueue();
      stop.record(stream);
      return stop.milliseconds_since(start);
    };
  };
  const auto detect = [&](const std::vector<ImageView>& images, int pause_ms = 0,
                          const DetectOptions& asked = {}) {
    return [&, pause_ms, asked] {
      std::this_thread::sleep_for(std::chrono::milliseconds(pause_ms));
      const Stopwatch stopwatch;
      detector.detect(images, asked);
      return stopwatch.milliseconds();
    };
  };
  for (const Size size : sizes) {
    const Copies copies(stretched(photo, size), batch, stream);
    const auto enqueue = [&](const DetectOptions& asked) {
      return on_stream(
          [&, asked] { detector.enqueue(copies.device, results, stream.handle(), asked); });
    };
    fmt::print("{}x{}: {} detections in each\n", size.width, size.height,
               detector.detect(copies.device).front().size());
    std::vector<Case> cases{
        {"enqueue()", enqueue({})},
        {"enqueue(), score 0.001, multi-label", enqueue({.score = 0.001F, .multi_label = true})},
        {"detect(), device memory", detect(copies.device)},
        {"detect(), device memory, score 0.6", detect(copies.device, 0, {.score = 0.6F})},
        {"detect(), pinned memory", detect(copies.pinned)},
        {"detect(), ordinary memory", detect(copies.ordinary)},
        {"detect(), ordinary memory, after a pause", detect(copies.ordinary, 1)}};
    if (full) {
      cases.insert(cases.begin(), {"full network", on_stream([&] {
                                     full->session.enqueue(full->inputs, full->outputs,
                                                           stream.handle());
                                   })});
    }
    report(detector, cases);
  }
}

}  // namespace
}  // namespace besra::cuda

int main(int argc, char** argv) {
  if (argc < 3) {
    fmt::print(stderr, "usage: {} MODEL PHOTO [BATCH [WIDTHxHEIGHT...]]\n", argv[0]);
    return 2;
  }
  try {
    const besra::Image photo = besra::read_image(argv[2]);
    std::vector<besra::Size> sizes;
    for (int i = 4; i < argc; ++i) sizes.push_back(besra::parse_size(argv[i]));
    if (sizes.empty()) sizes.push_back({photo.width(), photo.height()});
    besra::cuda::measure(argv[1], photo, argc > 3 ? std::max(std::stoi(argv[3]), 1) : 1, sizes);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
