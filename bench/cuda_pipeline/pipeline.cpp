// What pre-processing, decoding and NMS add to a network on the GPU, and what a detector takes.
//   besra_cuda_pipeline MODEL PHOTO [BATCH]
// The photo is stretched to 1920x1080. The cases take turns, and each figure is a median.
#include "backends/cuda/pipeline/batch.hpp"
#include "core/file.hpp"
#include "core/stopwatch.hpp"
#include "formats/open.hpp"
#include "heads/heads.hpp"
#include "runtime/image_runner.hpp"

namespace besra::cuda {
namespace {

constexpr int kRounds = 301;
constexpr int kCapacity = 300;

Image full_hd(const Image& photo) {
  const Preprocess stretch{.size = {1920, 1080}, .resize = ResizeMode::kStretch, .std = {1, 1, 1}};
  Image image(1920, 1080);
  std::vector<float> levels(image.pixels().size());
  ThreadPool pool(1);
  preprocess_image(photo, stretch, place(stretch, {photo.width(), photo.height()}), levels.data(),
                   pool);
  std::ranges::copy(levels, image.pixels().begin());
  return image;
}

struct Case {
  std::string name;
  std::function<double()> run;
  std::vector<double> times;
};

void report(std::vector<Case> cases) {
  for (int round = 0; round < kRounds; ++round) {
    for (Case& each : cases) each.times.push_back(each.run());
  }
  for (Case& each : cases) {
    std::ranges::sort(each.times);
    fmt::print("{:9.4f} ms  {}\n", each.times[kRounds / 2], each.name);
  }
}

void measure(const fs::path& path, const Image& image, int batch) {
  Gpu gpu{Device::open(0), {.device = "cuda", .batch = {1, batch, batch}}};
  const Device::Scope scope(*gpu.device);
  const Stream stream;
  const DeviceMemory pixels(batch * image.pixels().size());
  const std::vector<ImageView> on_host(batch, image);
  std::vector<ImageView> on_device = on_host;
  for (int i = 0; i < batch; ++i) {
    const Address address = pixels.address() + i * image.pixels().size();
    stream.upload(address, std::as_bytes(image.pixels()));
    on_device[i].planes[0].data = as_pointer<std::uint8_t>(address);
    on_device[i].on_device = true;
  }
  const DeviceMemory arrays(sizeof(float) * batch * (6 * kCapacity + 1));
  const std::size_t places = std::size_t{kCapacity} * batch;
  const DeviceDetections results{kCapacity, as_pointer<int>(arrays.address()) + 6 * places,
                                 as_pointer<float>(arrays.address()),
                                 as_pointer<float>(arrays.address()) + 4 * places,
                                 as_pointer<int>(arrays.address()) + 5 * places};
  stream.synchronize();

  const std::size_t free_bytes = gpu.device->free_bytes();
  ImageRunner detector(open_model(path, gpu.options));
  const std::size_t found = detector.detect(on_device, {}).front().size();
  fmt::print("{} on the {}, batch {}: {} detections, {} MiB beyond the context\n",
             path.filename().string(), gpu.device->info().name, batch, found,
             (free_bytes - gpu.device->free_bytes()) >> 20);

  // The same steps as in the detector's graph, without those before and after them.
  const Size size = place(*detector.model().preprocess, {image.width(), image.height()}).input;
  const LoadedNetwork network(
      gpu, plan_detection(make_detection_graph(detector.model(), size), gpu.plan_options(batch)),
      Tuning::kGuess, stream);
  LaunchOrder order;
  network.add_to(order);
  const LaunchGraph bare(gpu.kernels, order.launches, order.after);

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
  const auto enqueue = [&](const DetectOptions& options) {
    return on_stream(
        [&, options] { detector.enqueue(on_device, results, stream.handle(), options); });
  };
  const auto detect = [&](const std::vector<ImageView>& images) {
    return [&] {
      const Stopwatch stopwatch;
      detector.detect(images, {});
      return stopwatch.milliseconds();
    };
  };
  report({{"network alone", on_stream([&] { bare.run(stream); })},
          {"enqueue(), score 0.25", enqueue({.score = 0.25F})},
          {"enqueue(), score 0.001, multi-label", enqueue({.score = 0.001F, .multi_label = true})},
          {"detect(), image on the device", detect(on_device)},
          {"detect(), image on the host", detect(on_host)}});
}

}  // namespace
}  // namespace besra::cuda

int main(int argc, char** argv) {
  if (argc != 3 && argc != 4) {
    fmt::print(stderr, "usage: {} MODEL PHOTO [BATCH]\n", argv[0]);
    return 2;
  }
  try {
    besra::cuda::measure(argv[1], besra::cuda::full_hd(besra::read_image(argv[2])),
                         argc == 4 ? std::max(std::stoi(argv[3]), 1) : 1);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
