#include <nlohmann/json.hpp>

#include "backends/registry/registry.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "core/text.hpp"
#include "formats/open.hpp"
#include "heads/heads.hpp"
#include "made_up.hpp"
#include "runtime/image_runner.hpp"
#include "runtime/network_runner.hpp"
#include "survey.hpp"

namespace besra::cli {
namespace {

struct Timings {
  double network_ms = 0;
  std::optional<double> end_to_end_ms;
  std::optional<double> load_ms;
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

Timings time_network(const Arguments& arguments, const OpenedModel& opened, const Survey& found) {
  require(found.input_shapes.has_value(), ErrorCode::kInvalidArgument,
          "{}: the input's size is not fixed: give --size", arguments.model.string());
  NetworkRunner runner(opened);
  const std::vector<Tensor> inputs =
      made_up_inputs(runner.network(), *found.input_shapes, arguments.options.batch.opt);
  std::vector<Tensor> outputs;
  Timings timings{measure(arguments, [&] { return runner.time(inputs, outputs); })};
  if (arguments.profile) timings.steps = median_profile(runner, inputs);
  return timings;
}

double time_detector(const Arguments& arguments, ImageRunner& runner, const Image& image) {
  const std::vector<ImageView> images(arguments.options.batch.opt, image);
  return measure(arguments, [&] {
    const Stopwatch stopwatch;
    runner.detect(images, {});
    return stopwatch.milliseconds();
  });
}

void print_json(const Timings& timings, int batch) {
  using Json = nlohmann::ordered_json;
  Json report = {{"network_ms", timings.network_ms},
                 {"end_to_end_ms", timings.end_to_end_ms ? Json(*timings.end_to_end_ms) : Json()},
                 {"load_ms", timings.load_ms ? Json(*timings.load_ms) : Json()},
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
  if (timings.load_ms) print(fmt::format("{:<11}{:10.3f} ms\n", "loading", *timings.load_ms));
}

}  // namespace

ExitStatus bench(const Arguments& given) {
  // First, while the process is as cold as a user's.
  const Stopwatch loading;
  OpenedModel opened = open_model(given.model, given.options);
  choose_backend(opened);
  Arguments arguments = given;
  arguments.options = opened.config.options;
  const std::string head_problem = resolve_opened(opened);
  std::optional<ImageRunner> detector;
  if (head_problem.empty()) detector.emplace(opened);
  const double load_ms = loading.milliseconds();
  if (detector) {
    detector->detect(std::span<const Frame>(), {});  // Throws if it lacks its prompts.
    // The text is encoded once, so it is no part of the network's time.
    opened.model = with_fixed_prompts(std::move(opened.model), arguments.options);
  }

  const Image image = arguments.image.empty()
                          ? made_up_picture()
                          : read_image(arguments.image, {opened.config.options.levels});
  const Survey found = survey(opened.model, arguments.options, {image.width(), image.height()});
  if (found.input_shapes && !found.input_shapes->empty() &&
      found.input_shapes->front().size() == 4) {
    // A network with a fixed batch runs no fewer images.
    int& batch = arguments.options.batch.opt;
    batch = static_cast<int>(round_up(batch, std::max<int64_t>(found.input_shapes->front()[0], 1)));
  }
  Timings timings = time_network(arguments, opened, found);
  if (detector) {
    timings.end_to_end_ms = time_detector(arguments, *detector, image);
    timings.load_ms = load_ms;
  } else {
    print_message("", "timed the network alone: " + head_problem);
  }
  (arguments.format == Format::kJson ? print_json : print_table)(timings,
                                                                 arguments.options.batch.opt);
  return kSuccess;
}

}  // namespace besra::cli
