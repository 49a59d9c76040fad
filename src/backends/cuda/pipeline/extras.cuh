#pragma once

// What the kernels that give findings their keypoints and masks share. blockIdx.y is the image.

#include "backends/cuda/kernels/values.cuh"
#include "backends/cuda/pipeline/parameters.cuh"

namespace besra::cuda {

/// One image's findings, and the network's outputs for them.
class ImageFindings {
 public:
  explicit ImageFindings(const ExtrasArguments& arguments)
      : head_(arguments.head),
        table_(arguments.table),
        read_{head_.outputs + blockIdx.y * head_.output_count} {}

  int count() const { return max(table_.tallies[blockIdx.y].count, 0); }
  /// Within the table.
  u64 place_of(int i) const { return u64{blockIdx.y} * table_.capacity + i; }
  Finding& operator[](int i) const { return table_.findings[place_of(i)]; }
  float* keypoint(int i, int k) const {
    return table_.keypoints + 3 * (place_of(i) * table_.keypoint_count + k);
  }
  const ImageParameters& image() const { return head_.images[blockIdx.y]; }
  const float* output(int number) const { return read_.outputs[number]; }

  CandidateReader<FloatOutputs> reader_of(const Candidate& candidate) const {
    return {head_.levels[candidate.level].level, head_.priors, read_, candidate.index};
  }

 private:
  const DecoderArguments& head_;
  const FindingTable& table_;
  const FloatOutputs read_;
};

}  // namespace besra::cuda
