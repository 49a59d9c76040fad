#include "heads/fit.hpp"

#include "heads/profiles.hpp"
#include "heads/read.hpp"

namespace besra::heads {
namespace {

/// What can be seen of a dense head.
struct HeadForm {
  Profile::Boxes boxes = Profile::kAny;
  bool has_objectness = false;
  int bins = 0;  ///< 0 unless the boxes are seen to be distances.
  bool from_corner = false;
};

HeadForm form_of_decoded(const Outputs& outputs) {
  const BoxForm& form = (outputs.candidates ? *outputs.candidates : outputs.layout()).form;
  // Before a selection, a mask of the low scores looks like an objectness.
  HeadForm shown{.has_objectness = outputs.layout().objectness.exists()};
  if (form.sizing == Sizing::kDistances) {
    return {Profile::kDistances, shown.has_objectness, form.bins, form.from_corner};
  }
  if (form.anchored || form.sizing == Sizing::kSquared) {
    shown.boxes = Profile::kAnchors;
  } else if (form.sizing == Sizing::kExponential) {
    shown.boxes = Profile::kCell;
  }
  return shown;
}

HeadForm form_of_raw(const Decoding& decoding) {
  if (decoding.levels.empty()) return {};
  const Level& level = decoding.levels.front();
  const BoxCoding& coding = level.box_coding;
  HeadForm shown{.has_objectness = level.objectness.exists()};
  if (coding.form == BoxCoding::kDistances) {
    return {Profile::kDistances, shown.has_objectness, coding.bins,
            decoding.priors.at(level.first_prior).x == 0};
  }
  if (coding.growth != BoxCoding::kLinear) {
    const bool anchored = level.anchors > 1 || coding.growth == BoxCoding::kSquare;
    shown.boxes = anchored ? Profile::kAnchors : Profile::kCell;
  }
  return shown;
}

/// A model may be trained with any number of bins, so only another family's number counts against
/// a name.
bool has_bins_of_another(const Profile& profile, int bins) {
  constexpr int kUltralyticsBins = 16;
  const auto has_them = [&](const Profile& any) { return std::ranges::count(any.bins, bins) > 0; };
  return !profile.bins.empty() && !has_them(profile) &&
         (bins == kUltralyticsBins || std::ranges::any_of(all_profiles(), has_them));
}

/// Empty if the family can have such a head.
std::string misfit_of(const Profile& profile, const HeadForm& shown) {
  if (profile.boxes == Profile::kAny) return "";
  if (shown.boxes != Profile::kAny && shown.boxes != profile.boxes) {
    return shown.boxes == Profile::kDistances ? "the boxes are distances from a point"
           : shown.boxes == Profile::kAnchors ? "the boxes come from anchors"
                                              : "the boxes are offsets from a cell";
  }
  if (profile.boxes == Profile::kDistances && shown.has_objectness) return "there is an objectness";
  if (shown.bins == 0) return "";
  if (has_bins_of_another(profile, shown.bins)) {
    return shown.bins > 1 ? fmt::format("each distance has {} bins", shown.bins)
                          : "the distances have no bins";
  }
  if (shown.from_corner == (profile.point == 0)) return "";
  return fmt::format("the distances start at a cell's {}", shown.from_corner ? "corner" : "centre");
}

/// What the model would be taken for, had it no name.
std::optional<HeadSpec> read_without_name(LoweredModel lowered) {
  if (!lowered.metadata(kNoHead).empty()) return std::nullopt;
  lowered.named = false;
  decltype(Family::read) asked = nullptr;
  try {
    for (const Family& family : families()) {
      if (std::exchange(asked, family.read) == family.read) continue;
      std::optional<HeadSpec> spec = family.read(lowered);
      if (!spec) continue;
      if (spec->family.empty()) spec->family = family.name;
      return spec;
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kUnsupported) throw;
  }
  return std::nullopt;
}

bool has_source(const EvidenceBySetting& evidence, const std::string& setting,
                Evidence::Source source) {
  const auto found = evidence.find(setting);
  return found != evidence.end() && found->second.source == source;
}

bool has_queries(const Profile& profile) {
  return profile.boxes == Profile::kSoftmaxQueries || profile.boxes == Profile::kSigmoidQueries;
}

}  // namespace

void check_fit(LoweredModel& lowered, const HeadSpec& spec) {
  const Model& model = lowered.model;
  if (model.custom_head || !has_source(model.evidence, "head", Evidence::kGiven)) return;
  const std::string& name = model.head.family;
  const Profile& profile = profile_of(name);
  const Outputs& outputs = read_outputs(lowered);
  const std::string misfit = misfit_of(
      profile, outputs.follow_cells() ? form_of_decoded(outputs) : form_of_raw(spec.decoding));
  require(misfit.empty(), ErrorCode::kUnsupported, "the outputs are not those of a {} head: {}",
          name, misfit);

  const std::optional<HeadSpec> own = read_without_name(lowered);
  if (!own || own->family == name) return;
  const Profile& own_profile = profile_of(own->family);
  const bool same_boxes = own_profile.boxes == profile.boxes;
  // A name for any finished boxes may stand for a transformer that has picked its classes.
  const bool reads_list =
      profile.boxes == Profile::kAny && outputs.hold_boxes() && outputs.layout().class_ids.exists();
  const bool queries_fit =
      same_boxes || reads_list || !(has_queries(profile) || has_queries(own_profile));
  const bool adds_nms = profile.boxes != Profile::kAny && own->defaults.nms == NmsMode::kNone &&
                        spec.defaults.nms != NmsMode::kNone;
  // An importer has stated these two.
  const bool is_stated = own->family == "ssd" || own->family == "darknet";
  require(queries_fit && !adds_nms && !is_stated, ErrorCode::kUnsupported,
          "the outputs are not those of a {} head, but of a {} head", name, own->family);

  // Several families read finished boxes alike, but the name also chooses the input.
  const Preprocess& a = spec.preprocess;
  const Preprocess& b = own->preprocess;
  const bool same_values = a.color == b.color && a.mean == b.mean && a.std == b.std;
  const bool same_shape = (a.resize == ResizeMode::kStretch) == (b.resize == ResizeMode::kStretch);
  const bool input_fits =
      model.preprocess || model.stated_preprocess.std ||
      has_source(model.evidence, "std", Evidence::kGiven) ||
      (same_values && (same_shape || has_source(model.evidence, "resize", Evidence::kGiven)));
  const bool is_guess = has_source(own->evidence, "head", Evidence::kAssumed) &&
                        (same_boxes || !has_queries(own_profile));
  require(input_fits || is_guess, ErrorCode::kUnsupported,
          "the outputs are not those of a {} head, but of a {} head, which takes another input. To "
          "keep the name, give the input with --std, and with --color and --mean if it needs them",
          name, own->family);
}

}  // namespace besra::heads
