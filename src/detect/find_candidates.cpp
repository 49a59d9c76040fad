#include <limits>

#include "detect/candidate.hpp"
#include "detect/stages.hpp"

namespace besra {
namespace {

constexpr float kNever = std::numeric_limits<float>::infinity();

// Loops of this fixed length become vector code on every target.
constexpr int kBlock = 16;

bool any_above(const float* values, int count, int stride, float cut) {
  int found = 0;
  if (stride != 1 || count < kBlock) {
    for (int i = 0; i < count; ++i) found |= static_cast<int>(values[i * stride] > cut);
    return found != 0;
  }
  std::array<int, 4> lanes{};
  const auto scan = [&](const float* block) {
#pragma GCC unroll 4
    for (int part = 0; part < kBlock; part += 4) {
      for (int i = 0; i < 4; ++i) lanes[i] |= -static_cast<int>(block[part + i] > cut);
    }
  };
  for (int first = 0; first + kBlock < count; first += kBlock) scan(values + first);
  scan(values + count - kBlock);
  for (const int lane : lanes) found |= lane;
  return found != 0;
}

/// Finds the candidates of one level. Raw values are compared first, so that nearly all candidates
/// are dismissed without any arithmetic.
class LevelSearch {
 public:
  LevelSearch(const Decoding& decoding, int level, std::span<const float* const> outputs,
              std::span<const float> thresholds, bool multi_label, std::vector<Candidate>& found)
      : level_(decoding.levels[level]),
        level_index_(level),
        priors_(decoding.priors.data()),
        read_{outputs.data()},
        lowest_(*std::ranges::min_element(thresholds)),
        thresholds_{thresholds.data(), static_cast<int>(thresholds.size()),
                    raw_threshold(level_, level_.classes, lowest_), multi_label},
        found_(found) {}

  void run() {
    const Field& classes = level_.classes;
    if (level_.objectness.exists()) {
      scan_objectness();
    } else if (classes.squash == Field::kSoftmax) {
      scan_softmax();
    } else if (classes.cell_stride == 1 && cells() >= kBlock) {
      scan_planes();
    } else {
      for_each_candidate([&](int anchor, int cell) {
        return has_class_above(anchor, cell, thresholds_.class_cut);
      });
    }
  }

 private:
  int cells() const { return level_.rows * level_.columns; }
  const float* address(const Field& field, int anchor, int cell, int channel = 0) const {
    return read_.outputs[field.output] + field.at(anchor, cell, channel);
  }
  bool has_class_above(int anchor, int cell, float cut) const {
    return any_above(address(level_.classes, anchor, cell), level_.class_channels,
                     level_.classes.channel_stride, cut);
  }

  template <class MayPass>
  void for_each_candidate(const MayPass& may_pass) {
    for (int cell = 0, end = cells(); cell < end; ++cell) {
      for (int anchor = 0; anchor < level_.anchors; ++anchor) {
        if (may_pass(anchor, cell)) examine(cell * level_.anchors + anchor);
      }
    }
  }

  void scan_objectness() {
    const float cut = raw_threshold(level_, level_.objectness, lowest_);
    for_each_candidate(
        [&](int anchor, int cell) { return *address(level_.objectness, anchor, cell) > cut; });
  }

  void scan_softmax() {
    for_each_candidate([&](int anchor, int cell) {
      if (level_.background < 0) return true;
      const float* values = address(level_.classes, anchor, cell);
      const int stride = level_.classes.channel_stride;
      const int after = level_.background + 1;
      const float cut = values[level_.background * stride] + thresholds_.class_cut;
      return any_above(values, level_.background, stride, cut) ||
             (after < level_.class_channels &&
              any_above(values + after * stride, level_.class_channels - after, stride, cut));
    });
  }

  /// For channels-first outputs, which are read one class at a time.
  void scan_planes() {
    std::vector<int> marks(cells());
    const float cut = thresholds_.class_cut;
    for (int anchor = 0; anchor < level_.anchors; ++anchor) {
      std::ranges::fill(marks, 0);
      for (int channel = 0; channel < level_.class_channels; ++channel) {
        if (channel == level_.background) continue;
        const float* plane = address(level_.classes, anchor, 0, channel);
        for (int next = 0, end = cells(); next < end; next += kBlock) {
          const int first = std::min(next, end - kBlock);
          for (int i = 0; i < kBlock; ++i)
            marks[first + i] |= -static_cast<int>(plane[first + i] > cut);
        }
      }
      for (int cell = 0; cell < cells(); ++cell) {
        if (marks[cell] != 0) examine(cell * level_.anchors + anchor);
      }
    }
  }

  void examine(int index) {
    CandidateReader(level_, priors_, read_, index)
        .examine(thresholds_, [&](const Outline& outline, float score, int id, int /*channel*/) {
          found_.push_back({outline, score, id, level_index_, index});
        });
  }

  const Level& level_;
  int level_index_;
  const Prior* priors_;
  FloatOutputs read_;
  float lowest_;
  Thresholds thresholds_;
  std::vector<Candidate>& found_;
};

}  // namespace

std::vector<float> score_thresholds(const Selection& selection, int classes) {
  std::vector<float> thresholds(classes, selection.score);
  for (const auto& [id, own] : selection.per_class) {
    if (id >= 0 && id < classes && own.score) thresholds[id] = *own.score;
  }
  if (selection.classes.empty()) return thresholds;
  std::vector<float> wanted(classes, kNever);
  for (const int id : selection.classes) {
    require(id >= 0 && id < classes, ErrorCode::kInvalidArgument,
            "there is no class {}: the model's ids run from 0 to {}", id, classes - 1);
    wanted[id] = thresholds[id];
  }
  return wanted;
}

std::vector<Candidate> find_candidates(const Decoding& decoding,
                                       std::span<const float* const> outputs,
                                       const Selection& selection) {
  std::vector<Candidate> found;
  const std::vector<float> thresholds = score_thresholds(selection, decoding.classes);
  if (thresholds.empty()) return found;
  for (int level = 0; level < std::ssize(decoding.levels); ++level) {
    LevelSearch(decoding, level, outputs, thresholds, selection.multi_label, found).run();
  }
  return found;
}

}  // namespace besra
