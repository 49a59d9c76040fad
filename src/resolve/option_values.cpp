#include "resolve/option_values.hpp"

#include <algorithm>
#include <ranges>

#include "core/limits.hpp"
#include "text/prompts.hpp"

namespace besra {

Size parse_size(std::string_view text) {
  std::string sides = lowercase(text);
  std::ranges::replace(sides, 'x', ',');
  const std::vector<int> n = parse_numbers(sides, 1, static_cast<int>(limits::kInputSide));
  require(n.size() <= 2, "expected WxH, not '{}'", printable(text));
  return Size{n.front(), n.back()};
}

std::filesystem::path parse_key_file(std::string_view text) {
  require(!text.empty(), "the file's name is empty");
  return text;
}

namespace option {
namespace {

constexpr float kLargest = 1e6F;
constexpr int kLargestId = 1'000'000'000;

std::string with_commas(const auto& values) { return fmt::format("{}", fmt::join(values, ",")); }

std::string written_size(Size size) { return fmt::format("{}x{}", size.width, size.height); }

template <class T>
OptionValue ranges_of(std::vector<Range<T>>& target, const char* form,
                      T (*parse)(std::string_view)) {
  return {form, [&target, parse](std::string_view text) {
            target.clear();
            for (const std::string_view item : split(text, ',')) {
              const std::size_t dash = item.find('-');
              target.push_back({parse(item.substr(0, dash)), parse(item.substr(dash + 1))});
            }
          }};
}

}  // namespace

OptionValue toggle(std::optional<bool>& target) {
  const auto parse = [](std::string_view text) {
    const std::string word = lowercase(text);
    const bool on = word == "true" || word == "yes" || word == "1";
    require(on || word == "false" || word == "no" || word == "0",
            "expected true or false, not '{}'", printable(text));
    return on;
  };
  return optional_of(target, "", parse, [](bool on) { return fmt::to_string(on); });
}

OptionValue word(std::string& target, const char* form) {
  return value_of(target, form, lowercase, std::identity());
}

OptionValue head_name(std::string& target) {
  return value_of(target, "NAME", trim, std::identity());
}

OptionValue backend_name(std::string& target) {
  const auto parse = [](std::string_view text) {
    return text.find_first_of(":,") == text.npos ? lowercase(text) : std::string(text);
  };
  return value_of(target, "NAME", parse, std::identity());
}

OptionValue path(std::filesystem::path& target) {
  OptionValue value = value_of(target, "FILE", std::identity(), std::identity());
  value.is_path = true;
  return value;
}

OptionValue paths(std::vector<std::filesystem::path>& target, const char* form) {
  return {.form = form,
          .read = [&target](std::string_view text) { target.emplace_back(text); },
          .repeats = true};
}

OptionValue model_name(std::string& target) {
  OptionValue value = value_of(target, "DIR|FILE|hf:NAME", std::identity(), std::identity());
  value.is_path = true;
  return value;
}

OptionValue prompts(std::vector<std::string>& target) {
  const auto add = [&target](std::string_view text) {
    check_prompt(text);
    target.emplace_back(text);
  };
  return {.form = "TEXT",
          .read = add,
          .written = [&target] { return fmt::format("{}", fmt::join(target, "; ")); },
          .copy = [&target](const void* other) { target = *static_cast<const Prompts*>(other); },
          .address = &target,
          .repeats = true};
}

OptionValue triple(std::optional<std::array<float, 3>>& target, bool divides) {
  const auto parse = [divides](std::string_view text) {
    const std::vector<float> n = parse_numbers(text, -kLargest, kLargest);
    require(n.size() == 1 || n.size() == 3, "expected A,B,C, not '{}'", printable(text));
    require(!divides || std::ranges::count(n, 0.0F) == 0, "cannot be 0");
    return std::array{n.front(), n[n.size() / 2], n.back()};
  };
  return optional_of(target, "A,B,C", parse, [](const auto& n) { return with_commas(n); });
}

OptionValue size(std::optional<Size>& target) {
  return optional_of(target, "WxH", parse_size, written_size);
}

OptionValue tile(std::optional<Size>& target) {
  const auto parse = [](std::string_view text) {
    const std::string word = lowercase(trim(text));
    return word == "none" || word == "0" ? kNoTiles : parse_size(text);
  };
  return optional_of(target, "WxH|none", parse,
                     [](Size value) { return value == kNoTiles ? "none" : written_size(value); });
}

OptionValue class_ids(std::vector<int>& target) {
  const auto parse = [](std::string_view text) {
    return lowercase(trim(text)) == "all" ? std::vector{kAllClasses}
                                          : parse_numbers(text, 0, kLargestId);
  };
  return value_of(target, "ID,ID,...|all", parse, [](const std::vector<int>& ids) {
    return ids == std::vector{kAllClasses} ? "all" : with_commas(ids);
  });
}

OptionValue levels(std::optional<Levels>& target) {
  const auto parse = [](std::string_view text) {
    if (lowercase(trim(text)) == "auto") return kAutoLevels;
    constexpr double kFarthest = 1e38;
    const std::vector<double> n = parse_numbers(text, -kFarthest, kFarthest);
    require(n.size() == 2 && n[0] < n[1], "expected LOW,HIGH in rising order, not '{}'",
            printable(text));
    return Levels{n[0], n[1]};
  };
  return optional_of(target, "LOW,HIGH|auto", parse, [](Levels range) {
    return range == kAutoLevels ? "auto" : with_commas(std::array{range.low, range.high});
  });
}

OptionValue anchors(std::vector<std::array<float, 2>>& target) {
  const auto parse = [](std::string_view text) {
    const std::vector<float> n = parse_numbers(text, 0.0F, kLargest);
    require(n.size() % 2 == 0, "expected pairs of a width and a height");
    std::vector<std::array<float, 2>> pairs;
    for (std::size_t i = 0; i < n.size(); i += 2) pairs.push_back({n[i], n[i + 1]});
    return pairs;
  };
  return value_of(target, "W,H,W,H,...", parse,
                  [](const auto& pairs) { return with_commas(std::views::join(pairs)); });
}

OptionValue batch(BatchRange& target) {
  const auto parse = [](std::string_view text) {
    const std::vector<int> n = parse_numbers(text, 1, limits::kBatch);
    require((n.size() == 1 || n.size() == 3) && std::ranges::is_sorted(n),
            "expected N, or MIN,OPT,MAX in rising order, not '{}'", printable(text));
    return BatchRange{n.size() == 1 ? 1 : n.front(), n[n.size() / 2], n.back()};
  };
  return value_of(target, "N|MIN,OPT,MAX", parse, [](BatchRange range) {
    const bool unset = range.min == 1 && range.opt == 1 && range.max == 0;
    return unset ? std::string() : with_commas(std::array{range.min, range.opt, range.max});
  });
}

OptionValue ranges(std::vector<Range<int>>& target) {
  return ranges_of<int>(target, "N,N-N,...", [](std::string_view text) {
    return parse_number(text, 1, limits::kBatch);
  });
}

OptionValue ranges(std::vector<Range<Size>>& target) {
  return ranges_of(target, "WxH,WxH-WxH,...", parse_size);
}

}  // namespace option
}  // namespace besra
