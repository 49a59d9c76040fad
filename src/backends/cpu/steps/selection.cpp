// The operators that choose elements, and count them.
#include <cstring>

#include "backends/cpu/step.hpp"
#include "backends/cpu/steps/sort_key.hpp"
#include "core/iou.hpp"

namespace besra::cpu {
namespace {

/// Writes the places of the true flags and returns how many there are.
int64_t compact(const std::uint8_t* flags, int64_t size, int64_t* places) {
  constexpr int64_t kWord = sizeof(std::uint64_t);
  int64_t count = 0;
  for (int64_t first = 0; first < size; first += kWord) {
    std::uint64_t word = 1;
    if (first + kWord <= size) std::memcpy(&word, flags + first, kWord);
    if (word == 0) continue;
    for (int64_t i = first; i < std::min(first + kWord, size); ++i) {
      places[count] = i;
      count += flags[i] != 0 ? 1 : 0;
    }
  }
  return count;
}

class NmsStep {
 public:
  NmsStep(const StepContext& context, const op::Nms& nms)
      : nms_(nms),
        images_(context.input(1).shape[0]),
        classes_(context.input(1).shape[1]),
        size_(context.input(1).shape[2]),
        kernels_(context.machine.boxes),
        keys_(scratch_.add<std::uint64_t>(size_)),
        kept_(scratch_.add<float>(4 * (nms.limit + BoxColumns::kPadding))) {}

  std::size_t worker_bytes() const { return scratch_.bytes(); }

  void operator()(const Frame& frame) const {
    frame.parallel_for(images_ * classes_, [&](int64_t group, Worker& worker) {
      int64_t* places = frame.output<int64_t>(0) + group * nms_.limit;
      const int64_t count = suppress(frame.input(0) + group / classes_ * size_ * 4,
                                     frame.input(1) + group * size_, places, worker);
      std::fill(places + count, places + nms_.limit, 0);
      frame.output<int64_t>(1)[group] = count;
    });
  }

 private:
  bool is_suppressed(const BoxColumns& kept, const Box& box) const {
    // Vectors find the few boxes that meet it. Their IoU is then the same on every processor.
    for (int64_t i = 0; (i = kernels_.find_overlapping(kept, i, box)) < kept.count; ++i) {
      if (upright_iou(kept[i], box) > nms_.iou) return true;
    }
    return false;
  }

  int64_t suppress(const float* boxes, const float* scores, int64_t* places,
                   const Worker& worker) const {
    auto* const first = worker.at<std::uint64_t>(keys_);
    std::uint64_t* end = first;
    for (int64_t i = 0; i < size_; ++i) {
      if (scores[i] > nms_.score) *end++ = sort_key(scores[i], i, true);
    }
    BoxColumns kept{worker.at<float>(kept_), nms_.limit + BoxColumns::kPadding};
    std::uint64_t* sorted = first;
    for (std::uint64_t* next = first; next != end && kept.count < nms_.limit; ++next) {
      if (next == sorted) {
        // The limit is usually reached early, so candidates are sorted in growing batches.
        sorted += std::min(end - sorted, 2 * std::max<std::ptrdiff_t>(nms_.limit, sorted - first));
        std::nth_element(next, sorted, end);
        std::sort(next, sorted);
      }
      const float* corners = boxes + 4 * index_in(*next);
      const Box box{corners[0], corners[1], corners[2], corners[3]};
      if (is_suppressed(kept, box)) continue;
      places[kept.count] = index_in(*next);
      kept.push_back(box);
    }
    return kept.count;
  }

  op::Nms nms_;
  int64_t images_;
  int64_t classes_;
  int64_t size_;
  BoxKernels kernels_;
  ScratchLayout scratch_;
  std::size_t keys_;
  std::size_t kept_;
};

}  // namespace

Step make_step(const StepContext& context, const op::Compact&) {
  const auto run = [size = context.input(0).size()](const Frame& frame) {
    auto* places = frame.output<int64_t>(0);
    const int64_t count = compact(frame.input<std::uint8_t>(0), size, places);
    std::fill(places + count, places + size, 0);
    *frame.output<int64_t>(1) = count;
  };
  return {"compact", run};
}

Step make_step(const StepContext& context, const op::Nms& nms) {
  const NmsStep step(context, nms);
  return {"nms", step, step.worker_bytes()};
}

}  // namespace besra::cpu
