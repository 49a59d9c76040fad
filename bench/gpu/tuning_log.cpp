#include "tuning_log.hpp"

#include <map>
#include <regex>

#include "backends/cuda/driver/cards.hpp"
#include "core/text.hpp"

namespace besra::cuda {
namespace {

/// Those that are words of their own, so not the 16 of "f16".
std::vector<int> integers_in(const std::string& text) {
  static const std::regex kInteger(R"(-?\b\d{1,9}\b)");
  std::vector<int> integers;
  for (std::sregex_iterator match(text.begin(), text.end(), kInteger), end; match != end; ++match) {
    integers.push_back(std::stoi(match->str()));
  }
  return integers;
}

std::optional<DeviceInfo> read_device(const std::string& line) {
  static const std::regex kDevice(R"(opened (.*): (\d+ multiprocessors .*))");
  std::smatch match;
  if (!std::regex_search(line, match, kDevice)) return std::nullopt;
  const std::vector<int> facts = integers_in(match[2]);
  require(facts.size() == 8 && std::ranges::min(std::span(facts).first(6)) > 0,
          "'{}' does not describe a GPU", line);
  return DeviceInfo{.name = match[1],
                    .multiprocessors = facts[0],
                    .l2_bytes = facts[3],
                    .megahertz = facts[1],
                    .gigabytes_per_second = facts[2],
                    .half_products = facts[4],
                    .integer_products = facts[5],
                    .has_async_copy = facts[6] != 0,
                    .has_programmatic_launch = facts[7] != 0};
}

ConvOperand read_operand(const std::string& text) {
  return {
      text.starts_with("i8") ? DType::kI8 : (text.starts_with("f16") ? DType::kF16 : DType::kF32),
      integers_in(text).at(0), !text.ends_with("unaligned")};
}

/// The inverse of to_string().
std::optional<ConvProblem> read_problem(const std::string& text) {
  static const std::string kOperand = R"((\w+/\d+(?: unaligned)?))";
  static const std::regex kProblem(
      R"((\[.*?\]) )" + kOperand + R"( to (\d+) )" + kOperand +
      R"(, (window .*, groups \d+), (\w+)\(([^,]+), ([^)]+)\)(?: (after|before) adding )" +
      kOperand +
      R"()?(?:, zero points (\[.*?\]))?(, integer weights)?(, scaled filters)?)"
      R"((?:, after a layer norm\((.*)\))?)");
  std::smatch match;
  if (!std::regex_match(text, match, kProblem)) return std::nullopt;
  const std::vector<int> shape = integers_in(match[1]);
  const std::vector<int> at = integers_in(match[5]);
  if (shape.size() != 4 || at.size() != 11) return std::nullopt;
  ConvProblem problem{.input_shape = {shape.begin(), shape.end()},
                      .filters = std::stoi(match[3]),
                      .input = read_operand(match[2]),
                      .output = read_operand(match[4])};
  op::Conv& conv = problem.conv;
  conv.window = {{at[0], at[1]}, {at[2], at[3]}, {at[4], at[5]}, {at[6], at[7]}, {at[8], at[9]}};
  conv.groups = at[10];
  conv.activation = {op::Unary::kIdentity, std::stof(match[7]), std::stof(match[8])};
  while (name_of(conv.activation) != match.str(6) && conv.activation.kind < op::Unary::kGeluTanh) {
    conv.activation.kind = static_cast<op::Unary::Kind>(conv.activation.kind + 1);
  }
  if (match[9].matched) {
    conv.residual = match[9] == "after" ? op::Conv::kBeforeActivation : op::Conv::kAfterActivation;
    problem.residual = read_operand(match[10]);
  }
  if (const std::vector<int> zeros = integers_in(match[11]); zeros.size() == 2) {
    conv.integers.residual.zero = zeros[0];
    conv.integers.output.zero = zeros[1];
  }
  problem.has_integer_weights = match[12].matched;
  problem.has_scaled_filters = match[13].matched;
  if (match[14].matched) problem.norm_epsilon = std::stof(match[14]);
  return to_string(problem) == text ? std::optional(problem) : std::nullopt;
}

/// None for another family, or for the parameters of another release.
std::optional<ConvTactic> read_tactic(const std::string& family, const std::string& parameters) {
  const ConvTactic tactic{family == "wgmma"  ? ConvTactic::kWgmma
                          : family == "wide" ? ConvTactic::kWide
                                             : ConvTactic::kMma,
                          integers_in(parameters)};
  const std::size_t bytes = family == "wgmma" ? sizeof(conv::Wgmma) : sizeof(conv::Mma);
  return tactic.parameters.size() * sizeof(int) == bytes ? std::optional(tactic) : std::nullopt;
}

}  // namespace

std::vector<TimedLayer> read_tuning_logs(std::span<const fs::path> paths) {
  static const std::regex kTiming(R"((\[.*): (mma|wide|wgmma)([ \d]+): ([\d.]+) us$)");
  constexpr std::size_t kLongestLine = 1000;
  std::vector<TimedLayer> layers;
  std::map<std::string, std::size_t> places;
  for (const fs::path& path : paths) {
    DeviceInfo device = card_named("h100");
    const std::string text = read_text(path);
    for (const std::string_view view : split_lines(text)) {
      const std::string line(view.substr(0, kLongestLine));
      device = read_device(line).value_or(device);
      std::smatch match;
      if (!std::regex_search(line, match, kTiming)) continue;
      const std::optional<ConvProblem> problem = read_problem(match[1]);
      const std::optional<ConvTactic> tactic = read_tactic(match[2], match[3]);
      if (!problem || !tactic) continue;
      const std::string name = fmt::format("{}: {}", device.name, match.str(1));
      const auto [place, is_new] = places.try_emplace(name, layers.size());
      if (is_new) layers.push_back({name, device, conv::Geometry(*problem), {}});
      layers[place->second].timings.push_back({*tactic, std::stod(match[4])});
    }
  }
  return layers;
}

}  // namespace besra::cuda
