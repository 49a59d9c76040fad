#include <nlohmann/json.hpp>
#include <random>

#include "commands.hpp"
#include "console.hpp"
#include "core/text.hpp"
#include "formats/load.hpp"
#include "runtime/image_runner.hpp"
#include "runtime/network_runner.hpp"
#include "survey.hpp"

namespace besra::cli {
namespace {

struct Timings {
  double network_ms = 0;
  std::optional<double> end_to_end_ms;
  std::vector<StepTime> steps;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

/// The median of what `run` returns, after a warm-up that compiles and fills the caches.
double measure(const Arguments& arguments, const std::function<double()>& run) {
  constexpr double kWarmUpMs = 100;
  constexpr double kMeasureMs = 2000;
  constexpr std::size_t kFewestRuns = 5;
  run();
  for (const Stopwatch warm_up; warm_up.milliseconds() < kWarmUpMs;) run();
  std::vector<double> times;
  const Stopwatch elapsed;
  while (arguments.runs ? std::ssize(times) < *arguments.runs
                        : times.size() < kFewestRuns || elapsed.milliseconds() < kMeasureMs) {
    times.push_back(run());
  }
  return median(times);
}

/// Blocks of colour. Noise or a flat picture gives some detectors thousands of candidates.
Image made_up_picture() {
  constexpr int kBlock = 120;
  Image image(1920, 1080);
  std::uint8_t* sample = image.pixels().data();
  for (int y = 0; y < image.height(); ++y) {
    for (int x = 0; x < 3 * image.width(); ++x) {
      const int block = y / kBlock * 17 + x / (3 * kBlock);
      *sample++ =
          static_cast<std::uint8_t>(64 + block * (37 + 22 * (x % 3)) % 128 + y % kBlock / 8);
    }
  }
  return image;
}

/// Floats from 0 to 1, and ones for the other types.
std::vector<Tensor> made_up_inputs(const Network& network, std::vector<Shape> shapes, int batch) {
  std::minstd_rand random;
  std::uniform_real_distribution<float> uniform;
  std::vector<Tensor> inputs;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    if (!shapes[i].empty()) shapes[i][0] = round_up(batch, std::max<int64_t>(shapes[i][0], 1));
    const DType dtype = network.inputs[i].dtype;
    const Tensor values(DType::kF32, shapes[i]);
    std::ranges::generate(values.values<float>(),
                          [&] { return is_float(dtype) ? uniform(random) : 1; });
    inputs.push_back(is_float(dtype) ? values : values.to(dtype));
  }
  return inputs;
}

std::vector<StepTime> median_profile(NetworkRunner& runner, std::span<const Tensor> inputs) {
  constexpr int kRuns = 7;
  std::vector<StepTime> steps;
  std::vector<std::vector<double>> times;
  for (int run = 0; run < kRuns; ++run) {
    steps = runner.profile(inputs);
    times.resize(steps.size());
    for (std::size_t i = 0; i < steps.size(); ++i) times[i].push_back(steps[i].milliseconds);
  }
  for (std::size_t i = 0; i < steps.size(); ++i) steps[i].milliseconds = median(times[i]);
  return steps;
}

Timings time_network(const Arguments& arguments, const Survey& found) {
  require(found.input_shapes.has_value(), ErrorCode::kInvalidArgument,
          "{}: the input's size is not fixed: give --size", arguments.model.string());
  NetworkRunner runner(arguments.model.string(), found.model.network, arguments.options);
  const std::vector<Tensor> inputs =
      made_up_inputs(runner.network(), *found.input_shapes, arguments.options.batch.opt);
  std::vector<Tensor> outputs;
  Timings timings{measure(arguments, [&] { return runner.time(inputs, outputs); })};
  if (arguments.profile) timings.steps = median_profile(runner, inputs);
  return timings;
}

double time_detector(const Arguments& arguments, Model model, const Image& image) {
  ImageRunner runner(arguments.model.string(), std::move(model), arguments.options);
  const std::vector<ImageView> images(arguments.options.batch.opt, image);
  return measure(arguments, [&] {
    const Stopwatch stopwatch;
    runner.detect(images, arguments.selection);
    return stopwatch.milliseconds();
  });
}

void print_json(const Timings& timings, int batch) {
  using Json = nlohmann::ordered_json;
  Json report = {{"network_ms", timings.network_ms},
                 {"end_to_end_ms", timings.end_to_end_ms ? Json(*timings.end_to_end_ms) : Json()},
                 {"batch", batch}};
  for (const StepTime& step : timings.steps) {
    report["layers"].push_back({{"name", step.name},
                                {"kernel", step.kernel},
                                {"output", step.output.shape},
                                {"flops", step.flops},
                                {"ms", step.milliseconds}});
  }
  print(report.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n');
}

void print_table(const Timings& timings, int batch) {
  if (!timings.steps.empty()) {
    print(fmt::format("{:>9} {:>9}  {:<22} {:<32} layer\n", "ms", "GFLOP/s", "output", "kernel"));
  }
  for (const StepTime& step : timings.steps) {
    const std::string rate =
        step.flops > 0 ? fmt::format("{:.0f}", step.flops / step.milliseconds / 1e6) : "";
    print(fmt::format("{:9.4f} {:>9}  {:<22} {:<32} {}\n", step.milliseconds, rate,
                      to_string(step.output), step.kernel, printable(step.name)));
  }
  const auto line = [&](std::string_view what, double milliseconds) {
    print(fmt::format("{:<11}{:10.3f} ms {:10.1f} images/s\n", what, milliseconds,
                      1000 * batch / milliseconds));
  };
  line("network", timings.network_ms);
  if (timings.end_to_end_ms) line("end to end", *timings.end_to_end_ms);
}

}  // namespace

ExitStatus bench(const Arguments& arguments) {
  const Image image = arguments.image.empty() ? made_up_picture() : read_image(arguments.image);
  Model model = load_model(arguments.model, arguments.options);
  const Survey found = survey(model, arguments.options, {image.width(), image.height()});
  Timings timings = time_network(arguments, found);
  if (found.head_problem.empty()) {
    timings.end_to_end_ms = time_detector(arguments, std::move(model), image);
  } else {
    print_message("", "timed the network alone: " + found.head_problem);
  }
  (arguments.format == Format::kJson ? print_json : print_table)(timings,
                                                                 arguments.options.batch.opt);
  return kSuccess;
}

}  // namespace besra::cli
