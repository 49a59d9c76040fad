// Besra's side of compare.py, which describes the arguments and the requests.
#include <iostream>

#include "backends/cpu/kernels/gemm.hpp"
#include "besra/besra.hpp"
#include "core/stopwatch.hpp"
#include "core/thread_pool.hpp"
#include "formats/npy/npy.hpp"
#include "formats/open.hpp"
#include "lower/lower.hpp"

namespace besra {
namespace {

// What glue.py does for the peers, whatever the model's own defaults are.
const PreprocessOptions kPreprocess{.resize = ResizeMode::kLetterbox,
                                    .interpolation = Interpolation::kBilinear,
                                    .pad_value = 114,
                                    .color = ColorOrder::kRgb,
                                    .mean = {{0, 0, 0}},
                                    .std = {{255, 255, 255}}};
const DetectOptions kSelection{
    .score = 0.25F, .iou = 0.45F, .top_k = 0, .max_detections = 300, .multi_label = false};

class Contestant {
 public:
  Contestant(fs::path model, int threads, const fs::path& folder)
      : model_(std::move(model)),
        options_{.threads = threads},
        folder_(folder),
        inputs_{read_npy(folder / "input.npy")},
        photo_(read_image(folder / "photo.png")) {}

  double answer(const std::string& request) {
    if (request == "ready") return 0;
    if (request == "count") {
      return static_cast<double>(std::ranges::count_if(
          found_, [](const Detection& d) { return d.box.x2 > d.box.x1 && d.box.y2 > d.box.y1; }));
    }
    if (request == "save") return save();
    if (request == "peak") return peak_gflops();
    if (request == "flops") {
      return count_flops(
          lower(open_model(model_, options_).model.network, std::array{inputs_[0].shape()}).graph);
    }
    const Stopwatch stopwatch;
    if (request == "network") {
      if (!session_) session_.emplace(model_, options_);
      session_->run(inputs_, outputs_);
    } else if (request == "two-stage") {
      if (!detector_) detector_.emplace(model_, options_);
      found_ = detector_->detect(photo_);
    } else {
      require(request == "detect", "unknown request '{}'", request);
      if (!detector_) {
        detector_.emplace(model_, Options{.threads = options_.threads, .preprocess = kPreprocess});
      }
      found_ = detector_->detect(photo_, kSelection);
    }
    return stopwatch.milliseconds();
  }

 private:
  double save() const {
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      write_npy(folder_ / fmt::format("besra-{}.npy", i), outputs_[i]);
    }
    return static_cast<double>(outputs_.size());
  }

  double peak_gflops() const {
    constexpr int64_t kRounds = 10'000'000;
    const auto saturate = cpu::gemm_kernels(active_isa()).saturate;
    ThreadPool pool(options_.threads.value_or(0));
    std::vector<double> flops(pool.size());
    const Stopwatch stopwatch;
    pool.parallel_for(pool.size(), [&](int64_t index, int) { flops[index] = saturate(kRounds); });
    return flops[0] * pool.size() / stopwatch.milliseconds() / 1e6;
  }

  fs::path model_;
  Options options_;
  fs::path folder_;
  std::vector<Tensor> inputs_;
  Image photo_;
  std::optional<Session> session_;
  std::vector<Tensor> outputs_;
  std::optional<Detector> detector_;
  Detections found_;
};

}  // namespace
}  // namespace besra

int main(int count, char** arguments) try {
  besra::require(count == 4, "usage: besra_contestant MODEL THREADS FOLDER");
  besra::Contestant contestant(arguments[1], std::stoi(arguments[2]), arguments[3]);
  for (std::string request; std::getline(std::cin, request);) {
    std::cout << fmt::format("{}\n", contestant.answer(request)) << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
