#include "formats/darknet/darknet.hpp"

#include <map>

#include "core/limits.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "formats/damage.hpp"
#include "formats/darknet/importer.hpp"
#include "formats/darknet/losses.hpp"
#include "formats/file_kind.hpp"

namespace besra {
namespace darknet {
namespace {

/// Runs `action` on the cfg, whose fault it is if that finds invalid data.
auto reading(const DarknetFiles& files, const auto& action) {
  return with_context(files.cfg_name,
                      [&] { return as_damage("this Darknet cfg is damaged", action); });
}

Feature unchanged(Importer& in, const Section& section) {
  if (section.type == "cost") {
    for (const Section::Entry& entry : section.entries) entry.read = true;
  }
  if (section.type == "dropout") section.find("probability");
  return in.previous();
}

Feature activation(Importer& in, const Section& section) {
  return in.activated(section, in.previous().with(in.previous().value));
}

Feature read_layer(Importer& in, const Section& section) {
  static const std::map<std::string_view, Feature (*)(Importer&, const Section&)> readers = {
      {"activation", activation},
      {"avg", avgpool},
      {"avgpool", avgpool},
      {"batchnorm", batchnorm},
      {"conn", connected},
      {"connected", connected},
      {"control_channels", control_channels},
      {"conv", convolutional},
      {"convolutional", convolutional},
      {"cost", unchanged},
      {"dropout", unchanged},
      {"empty", unchanged},
      {"gaussian_yolo", detection},
      {"implicit", implicit},
      {"implicit_add", implicit},
      {"implicit_mul", implicit},
      {"local_avg", local_avgpool},
      {"local_avgpool", local_avgpool},
      {"max", maxpool},
      {"maxpool", maxpool},
      {"region", detection},
      {"reorg", reorg},
      {"reorg3d", reorg},
      {"route", route},
      {"sam", sam},
      {"scale_channels", scale_channels},
      {"shift_channels", shift_channels},
      {"shortcut", shortcut},
      {"silence", unchanged},
      {"soft", softmax},
      {"softmax", softmax},
      {"upsample", upsample},
      {"yolo", detection},
  };
  const auto reader = readers.find(section.type);
  require(reader != readers.end(), ErrorCode::kUnsupported,
          "this kind of section is not supported, or the cfg is damaged; docs/darknet.md lists "
          "those that are");
  if (!section.flag("dontload")) return reader->second(in, section);

  // Only the shape is of use, so the layer is read by an importer that has no values.
  Importer scratch{.dialect = in.dialect, .image = in.image, .features = std::move(in.features)};
  Feature feature = reader->second(scratch, section);
  in.features = std::move(scratch.features);
  if (scratch.parameters.empty()) return reader->second(in, section);
  feature.unusable = "which has no trained weights, because of dontload=1";
  return feature;
}

Size input_size(const Section& net, std::optional<Size> chosen) {
  const Size stated{static_cast<int>(net.integer("width", {})),
                    static_cast<int>(net.integer("height", {}))};
  const Size size = chosen.value_or(stated);
  require(std::min(size.width, size.height) > 0, ErrorCode::kInvalidArgument,
          "the input size {}x{} is empty", size.width, size.height);
  require(std::max(size.width, size.height) <= limits::kInputSide, ErrorCode::kLimitExceeded,
          "the input size {}x{} is past the limit of {} a side", size.width, size.height,
          limits::kInputSide);
  return size;
}

/// A network without a head gives its last layer.
void output_last_layer(Importer& in) {
  const Feature& last = in.previous();
  if (last.flat) {
    in.builder.output(in.builder.add("Flatten", {last.value}),
                      {.name = "output", .shape = {-1, -1}});
  } else {
    in.builder.output(last.value, {.name = "output", .shape = {-1, last.channels, -1, -1}});
  }
}

Importer import_layers(const Cfg& cfg, const Dialect& dialect, Weights weights,
                       std::optional<Size> chosen_size) {
  Importer in{.dialect = dialect, .weights = std::move(weights)};
  with_context(fmt::format("[net] at line {}", cfg.net.line), [&] {
    const Size size = input_size(cfg.net, chosen_size);
    const int64_t channels = cfg.net.integer("channels", {});
    in.image = {in.builder.input({.name = "image", .shape = {-1, channels, -1, -1}}), channels,
                size.height, size.width};
  });
  for (const Section& section : cfg.layers) {
    const std::string place = fmt::format("layer {} ([{}] at line {})", in.features.size(),
                                          printable(section.type.substr(0, 40)), section.line);
    in.builder.set_scope(place, fmt::format("layer{}", in.features.size()));
    in.features.push_back(with_context(place, [&] {
      Feature feature = read_layer(in, section);
      element_count({feature.channels, feature.height, feature.width});  // Checks the limit.
      feature.is_read = false;
      return feature;
    }));
  }
  if (in.head.grids.empty()) output_last_layer(in);
  return in;
}

/// Why a file of `floats` values might not fit the cfg.
std::string likely_cause(const Importer& wanted, int64_t floats) {
  const int64_t surplus = floats - wanted.floats_taken;
  const int64_t step = wanted.floats_per_class;
  if (step > 0 && surplus != 0 && surplus % step == 0 && wanted.head.classes + surplus / step > 0) {
    const int64_t classes = wanted.head.classes + surplus / step;
    const AnchorGrid& grid = wanted.head.grids[0];
    const int64_t fields = grid.kind == AnchorGrid::Kind::kGaussian ? 9 : 5;
    return fmt::format(
        "It fits {0} classes, where the cfg has {1}: set classes={0} in each head, and filters={2} "
        "in the convolution before it. Otherwise the cfg is damaged",
        classes, wanted.head.classes, std::ssize(grid.anchors) * (fields + classes));
  }
  return surplus < 0 ? "It is cut short or belongs to another cfg, or the cfg is damaged"
                     : "It belongs to another cfg, or the cfg is damaged or cut short";
}

/// The size is the only check that these formats allow, so it must be exact.
void require_fit(const Importer& wanted, const Weights& weights, const DarknetFiles& files) {
  const int64_t floats = weights.values.size();
  if (weights.torch_order) {
    require(floats == wanted.floats_taken, "{}: has {} values, but {} needs {}. {}",
            files.weights_name, floats, files.cfg_name, wanted.floats_taken,
            likely_cause(wanted, floats));
  } else {
    const int64_t bytes = weights.header_bytes + 4 * wanted.floats_taken;
    require(weights.file_bytes == bytes, "{}: has {} bytes, but {} needs {}. {}",
            files.weights_name, weights.file_bytes, files.cfg_name, bytes,
            likely_cause(wanted, floats));
  }
}

Preprocess preprocess_of(const Cfg& cfg, const Importer& in) {
  Preprocess preprocess{
      .size = {static_cast<int>(in.image.width), static_cast<int>(in.image.height)},
      .channels = static_cast<int>(in.image.channels)};
  const bool letterbox = cfg.net.flag("letter_box");
  if (in.dialect.kind != Dialect::kDarknet) return preprocess;  // As YOLOv5's letterbox.
  preprocess.resize = letterbox ? ResizeMode::kLetterbox : ResizeMode::kStretch;
  preprocess.rounding = Preprocess::Rounding::kDown;
  preprocess.pad.fill(127.5F);
  return preprocess;
}

Model finish(const Cfg& cfg, Importer in, const DarknetFiles& files) {
  const Feature& last = in.features.back();
  const bool lacks_head = in.head.grids.empty() && last.height * last.width > 1;
  Model model{.format = "Darknet",
              .network = std::move(in.builder).finish(),
              .input_roles = {InputRole::kImage},
              .preprocess = preprocess_of(cfg, in),
              .head = std::move(in.head),
              .notes = {std::string(in.dialect.note), "weights: from " + files.weights_name}};
  if (lacks_head) {
    model.metadata[kNoHead] =
        "this Darknet cfg is damaged or cut short, or is a backbone: it has no [yolo] or [region]";
  }
  if (in.needs_fixed_size) {
    model.network.inputs[0].shape = {-1, in.image.channels, in.image.height, in.image.width};
  }
  std::vector<std::string> warnings = cfg.warnings;
  std::ranges::move(in.warnings, std::back_inserter(warnings));
  std::ranges::move(reading(files, [&] { return unknown_keys(cfg); }),
                    std::back_inserter(warnings));
  constexpr std::size_t kShown = 20;
  if (warnings.size() > kShown) {
    warnings[kShown] = fmt::format("and {} more warnings", warnings.size() - kShown);
    warnings.resize(kShown + 1);
  }
  for (const std::string& warning : warnings) {
    warn("{}: {}", files.cfg_name, warning);
    model.notes.push_back("cfg: " + warning);
  }
  return model;
}

}  // namespace

std::vector<Parameter> list_parameters(std::string_view text) {
  const Cfg cfg = parse_cfg(text);
  return import_layers(cfg, tell_dialect(cfg, false), {}, {}).parameters;
}

}  // namespace darknet

Model read_darknet(const DarknetFiles& files, std::optional<Size> size) {
  using namespace darknet;
  with_context(files.cfg_name, [&] { refuse_placeholder(files.cfg); });
  const Cfg cfg = reading(files, [&] { return parse_cfg(as_text(files.cfg)); });
  const Weights weights =
      with_context(files.weights_name, [&] { return read_weights(files.weights); });
  const auto import = [&](const Dialect& dialect, const Weights& values) {
    const auto layers = [&] { return import_layers(cfg, dialect, values, size); };
    // The fault may be the values', or that of the user's size.
    return values.values || size ? with_context(files.cfg_name, layers) : reading(files, layers);
  };

  Dialect dialect = reading(files, [&] { return tell_dialect(cfg, weights.torch_order); });
  Weights layout = weights;
  layout.values = {};
  Importer wanted = import(dialect, layout);
  if (wanted.floats_taken != weights.values.size()) {
    Dialect older = dialect;
    older.batchnorm_has_bias = false;
    if (Importer other = import(older, layout); other.floats_taken == weights.values.size()) {
      dialect = older;
      wanted = std::move(other);
    }
  }
  require_fit(wanted, weights, files);
  reading(files, [&] {
    refuse_lost_heads(cfg, wanted);
    refuse_lost_keys(cfg);
  });
  return finish(cfg, import(dialect, weights), files);
}

}  // namespace besra
