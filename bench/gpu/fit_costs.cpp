// Fits the constants of conv/tuning/costs.hpp to the tuner's debug logs, and prints them in that
// file's form. With --time, it tunes a model and prints such a log.

#include <bit>
#include <numeric>
#include <regex>

#include "besra/besra.hpp"
#include "core/text.hpp"
#include "tuning_log.hpp"

namespace besra::cuda {
namespace {

using Constants = std::array<double, sizeof(conv::Costs) / sizeof(double)>;
constexpr auto kCommitted = std::bit_cast<Constants>(conv::kFittedCosts);

/// An error that all of a layer's candidates share does not change their order, so it counts less.
constexpr double kSharedWeight = 0.3;
/// Draws a constant that the timings say little about to its committed value.
constexpr double kPriorWeight = 0.02;

/// The logarithm of each timing's estimate over its time.
std::vector<double> errors_of(const TimedLayer& layer, const Constants& constants) {
  const auto costs = std::bit_cast<conv::Costs>(constants);
  std::vector<double> errors;
  for (const auto& [tactic, microseconds] : layer.timings) {
    const auto estimate = [&](const auto& parameters) {
      return conv::estimate_cycles(layer.geometry, parameters, layer.device, costs);
    };
    const double cycles = tactic.family == ConvTactic::kWgmma
                              ? estimate(conv::parameters_of<conv::Wgmma>(tactic))
                              : estimate(conv::parameters_of<conv::Mma>(tactic));
    errors.push_back(std::log(cycles / conv::cycles_per_microsecond(layer.device) / microseconds));
  }
  return errors;
}

double loss_of(std::span<const TimedLayer> layers, const Constants& constants) {
  // A square near 0 and linear far from it, so that a disturbed timing does little harm.
  const auto penalty = [](double error) { return 0.2 * (std::hypot(error, 0.1) - 0.1); };
  double loss = 0;
  for (const TimedLayer& layer : layers) {
    const std::vector<double> errors = errors_of(layer, constants);
    const double shared = std::reduce(errors.begin(), errors.end()) / std::ssize(errors);
    for (const double error : errors) {
      loss += penalty(error - shared) + kSharedWeight * penalty(shared);
    }
  }
  for (std::size_t index = 0; index < constants.size(); ++index) {
    loss += kPriorWeight * std::pow(std::log(constants[index] / kCommitted[index]), 2);
  }
  return loss;
}

/// Coordinate descent, by factors that shrink.
Constants fit(std::span<const TimedLayer> layers) {
  Constants constants = kCommitted;
  double loss = loss_of(layers, constants);
  for (const double step : {1.3, 1.3, 1.2, 1.2, 1.1, 1.1, 1.1, 1.05, 1.05, 1.05, 1.02, 1.02}) {
    for (std::size_t index = 0; index < constants.size(); ++index) {
      const auto gains_by = [&](double factor) {
        Constants tried = constants;
        tried[index] *= factor;
        const double tried_loss = loss_of(layers, tried);
        if (!(tried_loss < loss)) return false;
        constants = tried;
        loss = tried_loss;
        return true;
      };
      if (!gains_by(step)) gains_by(1 / step);
    }
  }
  return constants;
}

/// The regret is what the first guess takes beyond the fastest of a layer's timed candidates.
void report(std::string_view title, std::span<const TimedLayer> layers,
            const Constants& constants) {
  double squares = 0;
  double count = 0;
  double regrets = 0;
  for (const TimedLayer& layer : layers) {
    std::vector<double> estimates = errors_of(layer, constants);
    for (std::size_t index = 0; index < estimates.size(); ++index, ++count) {
      squares += estimates[index] * estimates[index];
      estimates[index] += std::log(layer.timings[index].microseconds);
    }
    const Timing& guess = layer.timings[std::ranges::min_element(estimates) - estimates.begin()];
    regrets += guess.microseconds /
                   std::ranges::min(layer.timings, {}, &Timing::microseconds).microseconds -
               1;
  }
  fmt::print("// {}: {} timings of {} layers, RMS error {:.1f}%, mean regret {:.1f}%\n", title,
             count, layers.size(), 100 * std::sqrt(squares / count),
             100 * regrets / std::ssize(layers));
}

/// The header, with the constants in the place of its own.
std::string header_with(const Constants& constants) {
  const std::regex constant(R"((  double \w+ = )[\d.]+(;.*))");
  const std::string header = read_text(BESRA_COSTS_HEADER);
  std::string result;
  std::size_t index = 0;
  for (const std::string_view view : split_lines(header)) {
    std::string line(view);
    if (std::smatch match; std::regex_match(line, match, constant)) {
      const double rounded = std::stod(fmt::format("{:.3g}", constants.at(index++)));
      line = fmt::format("{}{}{}", match.str(1), rounded, match.str(2));
    }
    result += line + '\n';
  }
  require(index == constants.size(), "{} has changed since this was built", BESRA_COSTS_HEADER);
  return result;
}

void fit_and_print(std::span<const fs::path> logs) {
  const std::vector<TimedLayer> layers = read_tuning_logs(logs);
  require(layers.size() >= 2, "the logs have timings of {} layers, which is too few",
          layers.size());
  std::array<std::vector<TimedLayer>, 2> halves;
  for (std::size_t index = 0; index < layers.size(); ++index) {
    halves[index % 2].push_back(layers[index]);
  }
  const Constants fitted = fit(layers);
  fmt::print("{}", header_with(fitted));
  report("All layers, committed", layers, kCommitted);
  report("All layers, fitted", layers, fitted);
  report("Half the layers, committed", halves[1], kCommitted);
  report("Half the layers, fitted to the others", halves[1], fit(halves[0]));
}

void print_tuning_log(const fs::path& model, int batch) {
  set_log_callback([](LogLevel, std::string_view message) { fmt::print("{}\n", message); });
  const Detector tuned(model, {.device = "cuda", .batch = {batch, batch, batch}});
}

}  // namespace
}  // namespace besra::cuda

int main(int count, char** arguments) try {
  const std::vector<besra::fs::path> words(arguments + 1, arguments + count);
  besra::require(!words.empty() && (words[0] != "--time" || words.size() == 3),
                 "usage: besra_fit_costs LOG..., or besra_fit_costs --time MODEL BATCH");
  if (words[0] == "--time") {
    besra::cuda::print_tuning_log(words[1], std::stoi(words[2]));
  } else {
    besra::cuda::fit_and_print(words);
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
