#include "formats/darknet/cfg.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "formats/damage.hpp"

namespace besra::darknet {
namespace {

constexpr std::size_t kKeysInSection = 1000;

/// Keys that only steer training, logging or scheduling. So do all *_normalizer and *_scale.
constexpr std::string_view kTrainingKeys =
    // [net]
    " batch subdivisions max_batches max_epochs learning_rate learning_rate_min momentum decay"
    " burn_in policy step steps scales seq_scales gamma power sgdr_cycle sgdr_mult adam b1 b2"
    " angle aspect saturation exposure hue flip blur gaussian_noise mixup cutmix mosaic"
    " mosaic_bound max_crop min_crop max_ratio min_ratio center resize_step ema_alpha attention"
    " adversarial_lr max_chart_loss try_fix_nan weights_reject_freq equidistant_point track"
    " augment_speed sequential_subdivisions badlabels_rejection_percentage dynamic_minibatch"
    " num_sigmas_reject_badlabels use_cuda_graph optimized_memory workspace_size_limit_mb"
    " contrastive contrastive_jit_flip contrastive_color unsupervised show_receptive_field"
    " scale eps inputs time_steps"
    // Any layer.
    " stopbackward onlyforward dont_update burnin_update train_only_bn clip dot grad_centr stream"
    " wait_stream assisted_excitation dropblock dropblock_size_rel dropblock_size_abs"
    " noloss"
    // Heads.
    " jitter random resize ignore_thresh truth_thresh iou_thresh iou_thresh_kind iou_loss"
    " max_delta objectness_smooth label_smooth_eps max bias_match rescore absolute thresh map"
    " focal_loss counters_per_class show_details embedding_layer track_history_size sim_thresh"
    " dets_for_track dets_for_show track_ciou_norm log sqrt ";

bool is_for_training(const std::string& key) {
  return key.ends_with("_normalizer") || key.ends_with("_scale") ||
         kTrainingKeys.find(' ' + key + ' ') != std::string_view::npos;
}

std::string excerpt(std::string_view text) { return printable(trim(text).substr(0, 60)); }

template <class T>
T parse_number(const Section::Entry& entry, std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  T value{};
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  // Darknet stops at the end of the number, which loses nothing of 2.0 or 1.05f.
  const std::string_view rest(result.ptr, text.data() + text.size());
  const bool is_whole = rest.empty() || rest == "." || rest == ".0" || rest == "f";
  require(result.ec == std::errc() && is_whole &&
              std::abs(static_cast<double>(value)) <= Section::kLargest,
          "line {}: {}={}: expected a number within ±{}", entry.line, entry.key,
          excerpt(entry.value), Section::kLargest);
  return value;
}

template <class T>
std::vector<T> parse_list(const Section& section, std::string_view key) {
  const Section::Entry* entry = section.find(key);
  require(entry != nullptr, "{}= is missing", key);
  std::string_view text = entry->value;
  if (text.ends_with(',')) text.remove_suffix(1);
  std::vector<T> values;
  for (const std::string_view item : split(text, ',')) {
    values.push_back(parse_number<T>(*entry, item));
  }
  return values;
}

/// A line without its comment and white space, in lower case.
std::string packed(std::string_view line) {
  std::string text = lowercase(line.substr(0, std::min(line.find_first_of("#;"), line.find("//"))));
  std::erase_if(text, [](char c) { return c == ' ' || c == '\t'; });
  return text;
}

void add_entry(Cfg& cfg, Section& section, std::string_view text, int line) {
  const std::size_t equals = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-.");
  // Where a line end is lost, a value runs into the next key or heading.
  require(equals > 0 && equals < text.size() - 1 && text[equals] == '=' &&
              text.find_first_of("=[]", equals + 1) == std::string_view::npos,
          "line {}: '{}' is not key=value", line, excerpt(text));
  Section::Entry entry{std::string(text.substr(0, equals)), std::string(text.substr(equals + 1)),
                       line};
  const auto first = std::ranges::find(section.entries, entry.key, &Section::Entry::key);
  if (first == section.entries.end()) {
    require(section.entries.size() < kKeysInSection, ErrorCode::kLimitExceeded,
            "line {}: a section may have {} keys at most", line, kKeysInSection);
    section.entries.push_back(std::move(entry));
  } else if (!is_for_training(entry.key)) {
    section.has_conflict |= entry.value != first->value;
    require(++section.repeats < 2 || !section.has_conflict,
            "line {}: [{}] has several keys twice, so the heading of a section is lost", line,
            excerpt(section.type));
    cfg.warnings.push_back(
        fmt::format("line {}: {} is repeated; the first value, {} on line {}, is used", line,
                    excerpt(entry.key), excerpt(first->value), first->line));
  }
}

/// Darknet would pass over these too, and compute something else than it did in training.
void refuse_stray_key(const Section& section, const Section::Entry& entry) {
  for (const std::string& key : section.missed) {
    require(!is_misspelling(entry.key, key), "line {}: [{}] has '{}' in place of {}", entry.line,
            section.type, excerpt(entry.key), key);
  }
  // Converters give these a size or an activation, which Darknet has no use for.
  if (section.type.starts_with("avg") || section.type == "batchnorm") return;
  constexpr std::array kMarks{"activation", "anchors", "from", "layers", "probability", "size"};
  require(std::ranges::count(kMarks, entry.key) == 0,
          "line {}: {}= does not belong in [{}], so the heading of a section is lost. If not, take "
          "the key out",
          entry.line, entry.key, section.type);
}

}  // namespace

const Section::Entry* Section::find(std::string_view key) const {
  const auto entry = std::ranges::find(entries, key, &Entry::key);
  if (entry == entries.end()) {
    missed.emplace(key);
    return nullptr;
  }
  entry->read = true;
  return &*entry;
}

bool Section::states(std::string_view key) const {
  return std::ranges::count(entries, key, &Entry::key) > 0;
}

std::string Section::text(std::string_view key, std::string_view fallback) const {
  const Entry* entry = find(key);
  return entry != nullptr ? entry->value : std::string(fallback);
}

int64_t Section::integer(std::string_view key, std::optional<int64_t> fallback,
                         int64_t least) const {
  const Entry* entry = find(key);
  require(entry != nullptr || fallback.has_value(), "{}= is missing", key);
  if (entry == nullptr) return *fallback;
  const auto value = parse_number<int64_t>(*entry, entry->value);
  require(value >= least, "line {}: {}={}: must be at least {}", entry->line, key, value, least);
  return value;
}

float Section::number(std::string_view key, float fallback) const {
  const Entry* entry = find(key);
  return entry != nullptr ? parse_number<float>(*entry, entry->value) : fallback;
}

std::vector<int64_t> Section::integers(std::string_view key) const {
  return parse_list<int64_t>(*this, key);
}

std::vector<float> Section::numbers(std::string_view key) const {
  return parse_list<float>(*this, key);
}

Cfg parse_cfg(std::string_view text) {
  Cfg cfg;
  Section* current = nullptr;
  int number = 0;
  for (const std::string_view raw : split_lines(text)) {
    ++number;
    const std::string line = packed(raw);
    if (line.empty()) continue;
    if (current == nullptr) {
      require(line == "[net]" || line == "[network]",
              "line {}: a Darknet cfg starts with [net], not '{}'", number, excerpt(raw));
      current = &(cfg.net = {.type = "net", .line = number});
    } else if (line.starts_with('[')) {
      require(line.ends_with(']'), "line {}: '{}' lacks its closing ]", number, excerpt(raw));
      require(std::ssize(cfg.layers) < limits::kNodes, ErrorCode::kLimitExceeded,
              "line {}: past the limit of {} layers", number, limits::kNodes);
      cfg.layers.push_back({.type = line.substr(1, line.size() - 2), .line = number});
      current = &cfg.layers.back();
    } else {
      add_entry(cfg, *current, line, number);
    }
  }
  require(!cfg.layers.empty(), "it has no layers");
  if (!text.ends_with('\n') && !text.ends_with('\r')) cfg.unended_line = number;
  return cfg;
}

std::vector<std::string> unknown_keys(const Cfg& cfg) {
  std::vector<std::string> warnings;
  std::set<std::string> reported;
  const auto check = [&](const Section& section) {
    for (const Section::Entry& entry : section.entries) {
      if (entry.read || is_for_training(entry.key)) continue;
      refuse_stray_key(section, entry);
      if (!reported.insert(section.type + ' ' + entry.key).second) continue;
      warnings.push_back(
          fmt::format("line {}: the key '{}' in [{}] is unknown, and is ignored, as in Darknet",
                      entry.line, excerpt(entry.key), section.type));
    }
  };
  check(cfg.net);
  std::ranges::for_each(cfg.layers, check);
  return warnings;
}

}  // namespace besra::darknet
