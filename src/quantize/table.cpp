#include "quantize/table.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <optional>

#include "core/error.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"

namespace besra::quantize {
namespace {

constexpr std::string_view kFloatMark = "float";
constexpr std::string_view kDriftMark = "drift";
constexpr std::string_view kMeanMark = "mean";
constexpr std::string_view kZeroMark = "zero";
constexpr std::string_view kTieMark = "besra#tie";
constexpr std::array<std::string_view, 3> kMethods{"percentile", "minmax", "entropy"};

/// "besra#tie-METHOD-WEIGHTS-PIXELS-CONTENT". It is a name, since a number here has only 32 bits,
/// and other readers take it for a scale.
std::string format_tie(const Tie& tie) {
  return fmt::format("{}-{}-{:016x}-{:016x}-{:016x}", kTieMark, method_name(tie.method),
                     tie.weights, tie.pixels, tie.content);
}

Tie parse_tie(const std::string& name) {
  const std::vector<std::string_view> parts = split(name, '-');
  const auto check = [&](bool holds) {
    require(holds, "'{}' is damaged: it should say what the table was made from",
            printable(name.substr(0, 100)));
  };
  check(parts.size() == 5);
  const auto digest = [&](int part) {
    const auto number = to_number<std::uint64_t>(parts[part], 16);
    check(number.has_value());
    return number.value_or(0);
  };
  const auto* const method = std::ranges::find(kMethods, parts[1]);
  check(method != kMethods.end());
  return {digest(2), digest(3), static_cast<CalibrationMethod>(method - kMethods.begin()),
          digest(4)};
}

class Parser {
 public:
  void add(std::string_view line) {
    const std::size_t colon = line.rfind(':');
    require(colon != line.npos, "needs 'NAME: SCALE', not '{}'", printable(line.substr(0, 80)));
    const std::string name(trim(line.substr(0, colon)));
    const std::string_view word = trim(line.substr(colon + 1));
    const std::optional<std::uint32_t> bits = to_number<std::uint32_t>(word, 16);
    require(bits.has_value(), "a scale is up to 8 hexadecimal digits, not '{}'",
            printable(word.substr(0, 80)));
    const auto scale = std::bit_cast<float>(*bits);
    require(names_.insert(name).second, "'{}' is there twice", printable(name));

    if (const std::string lower = lowercase(name); lower.starts_with(kTieMark)) {
      require(!table_.tie, "a table says only once what it was made from");
      table_.tie = parse_tie(lower);
      return;
    }
    const std::size_t hash = name.rfind('#');
    const std::string owner = name.substr(0, hash);
    const std::string mark = hash == name.npos ? "" : lowercase(name.substr(hash + 1));
    const std::string_view kind = mark.starts_with(kDriftMark)  ? kDriftMark
                                  : mark.starts_with(kMeanMark) ? kMeanMark
                                                                : "";
    const std::optional<std::uint32_t> channel =
        to_number<std::uint32_t>(mark.substr(kind.size()), 10);
    require(std::isfinite(scale) && (!kind.empty() || mark == kZeroMark || scale >= 0),
            "the scale of '{}' is {}", printable(name), scale);
    if (mark == kFloatMark) {
      table_.float_layers.insert(owner);
    } else if (mark == kZeroMark) {
      require(scale == std::clamp(std::round(scale), -128.0F, 127.0F),
              "the zero point of '{}' is {}, which is no 8-bit integer", printable(owner), scale);
      table_.zeros[owner] = static_cast<int>(scale);
    } else if (channel && table_.scales.contains(owner)) {
      std::vector<float>& numbers = (kind.empty()         ? channels_
                                     : kind == kDriftMark ? table_.drifts
                                                          : table_.means)[owner];
      require(*channel == numbers.size(), "channel {} of '{}' is missing", numbers.size(),
              printable(owner));
      numbers.push_back(scale);
    } else {
      table_.scales[name] = {scale};
    }
  }

  Table finish() && {
    for (auto& [name, scales] : channels_) table_.scales[name] = std::move(scales);
    return std::move(table_);
  }

 private:
  Table table_;
  std::set<std::string> names_;
  std::map<std::string, std::vector<float>> channels_;
};

}  // namespace

std::string_view method_name(CalibrationMethod method) {
  return kMethods.at(static_cast<std::size_t>(method));
}

int Table::zero_of(const std::string& name) const {
  const auto found = zeros.find(name);
  return found == zeros.end() ? 0 : found->second;
}

bool Table::is_own() const {
  return tie ||
         std::ranges::any_of(scales, [](const auto& entry) { return entry.second.size() > 1; });
}

std::string format_table(const Table& table, CalibrationMethod method) {
  // TensorRT has no name for percentiles, and takes a cache only for its calibrator's algorithm.
  std::string text = method == CalibrationMethod::kMinMax ? "TRT-8601-MinMaxCalibration\n"
                                                          : "TRT-8601-EntropyCalibration2\n";
  const auto add = [&](const std::string& name, float scale) {
    require(name.find_first_of("\r\n") == name.npos && trim(name) == name, ErrorCode::kUnsupported,
            "a calibration table cannot hold the name '{}'", printable(name));
    text += fmt::format("{}: {:08x}\n", name, std::bit_cast<std::uint32_t>(scale));
  };
  for (const std::string& name : table.float_layers) add(fmt::format("{}#{}", name, kFloatMark), 1);
  if (table.tie) add(format_tie(*table.tie), 1);
  for (const auto& [name, scales] : table.scales) {
    // TensorRT knows no zero points, and must cover the same range.
    const auto zero = static_cast<float>(table.zero_of(name));
    add(name, std::ranges::max(scales) * ((127 - zero) / 127));
    if (zero != 0) add(fmt::format("{}#{}", name, kZeroMark), zero);
    for (std::size_t i = 0; (scales.size() > 1 || zero != 0) && i < scales.size(); ++i) {
      add(fmt::format("{}#{}", name, i), scales[i]);
    }
  }
  const auto add_channels = [&](std::string_view mark, const auto& by_name) {
    for (const auto& [name, numbers] : by_name) {
      for (std::size_t i = 0; i < numbers.size(); ++i) {
        add(fmt::format("{}#{}{}", name, mark, i), numbers[i]);
      }
    }
  };
  add_channels(kDriftMark, table.drifts);
  add_channels(kMeanMark, table.means);
  return text;
}

Table parse_table(std::string_view text) {
  Parser parser;
  std::string header;
  int number = 0;
  for (const std::string_view untrimmed : split_lines(text)) {
    ++number;
    const std::string_view line = trim(untrimmed);
    if (line.empty()) continue;
    with_context(fmt::format("line {}", number), [&] {
      if (!header.empty()) return parser.add(line);
      header = lowercase(line);
      require(header.starts_with("trt-"),
              "a calibration table starts with TRT-VERSION-ALGORITHM, not '{}'",
              printable(line.substr(0, 80)));
    });
  }
  require(!header.empty(), "the calibration table is empty");
  Table table = std::move(parser).finish();
  table.algorithm = header.substr(header.rfind('-') + 1);
  return table;
}

}  // namespace besra::quantize
