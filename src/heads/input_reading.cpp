#include "heads/input_reading.hpp"

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "heads/input_colors.hpp"

namespace besra::heads {
namespace {

bool is_kept(const InputPath& path) { return path.seen.geometry.kind == Geometry::kKept; }

/// Whether the decoding shows that its boxes are in pixels of an image of this size. A plain list
/// does not: a graph that resizes may have scaled it back, or not.
bool is_measured_in(const Decoding& decoding, Size size) {
  if (decoding.space != Decoding::Space::kInputPixels) return true;
  const auto spans = [](float origin, float stride, int cells, int side) {
    return std::abs(stride * static_cast<float>(cells) - static_cast<float>(side)) < stride &&
           std::abs(origin) < 0.65F * stride;
  };
  return !decoding.levels.empty() && std::ranges::all_of(decoding.levels, [&](const Level& level) {
    const Prior& prior = decoding.priors[level.first_prior];
    const Prior whole = fractions_of(size);
    if (!level.boxes.exists() || (prior.unit_x == whole.unit_x && prior.unit_y == whole.unit_y))
      return true;
    return level.rows * level.columns == 1
               ? decoding.levels.size() > 1
               : (level.columns == 1 ||
                  spans(prior.x, level.stride_x, level.columns, size.width)) &&
                     (level.rows == 1 || spans(prior.y, level.stride_y, level.rows, size.height));
  });
}

/// These normalise, resize and pad by themselves, and give boxes in pixels of their input.
bool transforms_itself(const HeadSpec& spec) {
  return spec.family == "torchvision" || spec.family == "besra";
}

std::optional<HeadSpec> try_to(const ReadHead& read, LoweredModel lowered) {
  try {
    return read(lowered);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kUnsupported) throw;
    return std::nullopt;
  }
}

struct Framed {
  HeadSpec spec;
  std::optional<Size> seen;  ///< Set where the image is to be placed for the first layer.
};

Framed read_resizing(const LoweredModel& lowered, const InputPath& path, bool is_size_chosen,
                     const ReadHead& read) {
  const Size outer = lowered.input;
  const Size inner = path.seen.geometry.size;
  std::optional<HeadSpec> whole = try_to(read, lowered);
  if (whole && transforms_itself(*whole)) {
    // Their own resizing comes after they have normalised.
    if (path.seen.when_normalized == Geometry::kKept) return {*std::move(whole)};
  } else {
    LoweredModel bare = lowered;
    bare.graph = without_resizing(lowered.graph, lowered.model, path);
    bare.input = inner;
    std::optional<HeadSpec> spec = whole ? try_to(read, bare) : read(bare);
    if (spec && is_measured_in(spec->decoding, inner)) return {*std::move(spec), inner};
  }
  const double distortion = 1.0 * inner.width * outer.height / inner.height / outer.width;
  const bool scales_back =
      whole && !transforms_itself(*whole) && path.seen.geometry.kind == Geometry::kScaled &&
      std::abs(distortion - 1) < 0.02 && is_measured_in(whole->decoding, outer);
  require(scales_back || (whole && lowered.named && is_size_chosen), ErrorCode::kUnsupported,
          "the network turns its input of {}x{} into {}x{}, and does not show which of them its "
          "boxes are measured in. If it is the input, give --head and --size",
          outer.width, outer.height, inner.width, inner.height);
  return {*std::move(whole)};
}

/// That of a dynamic export; 0 for any other model.
int ultralytics_stride(const Model& model) {
  constexpr int kLargest = 1024;
  const auto entry = model.metadata.find("stride");
  // YOLOv5's own repository writes no task, and pads its exports to the full size.
  if (entry == model.metadata.end() || !model.metadata.contains("task") ||
      image_input(model).size != Size{}) {
    return 0;
  }
  const int stride = to_number<int>(trim(entry->second)).value_or(0);
  return stride > 0 && stride <= kLargest ? stride : 0;
}

void fix_size(Preprocess& preprocess, Size graph_size, Size seen, EvidenceBySetting& evidence) {
  preprocess = overridden(preprocess, {.size = seen});
  preprocess.graph_size = graph_size;
  evidence["size"] = {Evidence::kProved, "what the graph makes of its input"};
}

void feed_colors(HeadSpec& spec, const InputPath& path, const PreprocessOptions& stated,
                 bool is_chosen) {
  spec.preprocess =
      overridden(spec.preprocess, {.color = stated.color, .mean = stated.mean, .std = stated.std});
  const Expectation kind = stated.std                ? Expectation::kStated
                           : transforms_itself(spec) ? Expectation::kOfOwnTransform
                                                     : Expectation::kOfFirstLayer;
  try {
    spec.preprocess = fed_through(path, spec.preprocess, kind, spec.evidence);
  } catch (const Error&) {
    if (!is_chosen && !stated.std) throw;
  }
}

}  // namespace

HeadSpec read_with_input(const Model& model, Size size, const PreprocessOptions& chosen,
                         const LowerAt& lower_at, const ReadHead& read) {
  if (model.settled) {
    LoweredModel lowered = lower_at(size);
    HeadSpec spec = read(lowered);
    spec.preprocess = *model.preprocess;
    return spec;
  }
  const ImageInput image = image_input(model);
  std::optional<LoweredModel> lowered(lower_at(size));
  InputPath path = follow_input(lowered->graph, model);
  const bool may_resize = image.size == Size{} &&
                          precedes_layers(model.network, {"Resize", "Upsample", "CenterCropPad"});
  if (may_resize && path.seen.geometry.kind == Geometry::kScaled) {
    // An input of the size that it resizes to leaves no doubt about the boxes.
    LoweredModel same = lower_at(path.seen.geometry.size);
    if (InputPath direct = follow_input(same.graph, model); is_kept(direct)) {
      lowered.emplace(std::move(same));
      path = std::move(direct);
    }
  }
  const Size graph_size = lowered->input;
  auto [spec, seen] = is_kept(path) ? Framed{read(*lowered)}
                                    : read_resizing(*lowered, path, chosen.size.has_value(), read);
  if (is_kept(path) && path.obstacle.empty() && may_resize && !transforms_itself(spec))
    seen = graph_size;

  Preprocess& preprocess = spec.preprocess;
  if (model.preprocess) preprocess = *model.preprocess;
  preprocess.channels = image.channels;
  feed_colors(spec, path, model.stated_preprocess, chosen.std.has_value());
  if (seen) {
    fix_size(preprocess, graph_size, *seen, spec.evidence);
  } else if (!is_kept(path) && !transforms_itself(spec)) {
    preprocess.size = graph_size;
  } else if (!model.preprocess && preprocess.resize == ResizeMode::kLetterbox &&
             !precedes_layers(model.network, {"Pad"})) {
    preprocess.pad_stride = ultralytics_stride(model);
  }
  return std::move(spec);
}

void follow_pixel_mask(const LoweredModel& lowered, Decoding& decoding) {
  const auto& roles = lowered.model.input_roles;
  const auto mask = std::ranges::find(roles, InputRole::kPixelMask);
  if (mask == roles.end() || decoding.space != Decoding::Space::kInputPixels) return;
  const Prior whole = fractions_of(lowered.input);
  const auto is_whole = [&](const Prior& prior) {
    return prior.unit_x == whole.unit_x && prior.unit_y == whole.unit_y;
  };
  if (lowered.graph.use_counts()[lowered.graph.inputs()[mask - roles.begin()]] == 0 ||
      !std::ranges::all_of(decoding.priors, is_whole)) {
    return;
  }
  std::ranges::fill(decoding.priors, Prior{});
  decoding.space = Decoding::Space::kSourceFractions;
}

Size as_ultralytics_rounds(const Model& model, Size size) {
  const int stride = std::max(ultralytics_stride(model), 1);
  return {static_cast<int>(round_up(size.width, stride)),
          static_cast<int>(round_up(size.height, stride))};
}

}  // namespace besra::heads
