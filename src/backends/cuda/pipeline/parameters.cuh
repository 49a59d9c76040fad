#pragma once

// What the kernels around the network read, as plain data that the host fills in.

#include "backends/cuda/pipeline/findings.cuh"
#include "backends/cuda/run/report.cuh"
#include "detect/candidate.hpp"
#include "detect/overlap.hpp"
#include "detect/rescoring.hpp"
#include "detect/to_source.hpp"
#include "image/gaussian_taps.hpp"
#include "image/levels.hpp"

namespace besra::cuda {

/// Where one of R, G and B, or of Y, U and V, lies. It covers every pixel format.
struct SampleGrid {
  const unsigned char* first;
  long long pitch;
  int step;     ///< Bytes from one sample of a row to the next.
  int x_shift;  ///< 1 where two columns share a sample.
  int y_shift;
  const int* stored_rows;  ///< As in DeviceImage.
};

/// One image of a call.
struct ImageParameters {
  SampleGrid samples[3];
  const int* stored_columns;  ///< As in DeviceImage.
  YuvMatrix matrix;
  bool is_yuv;
  bool is_packed;    ///< The samples are neighbouring bytes of red, green and blue, or the reverse.
  bool is_reversed;  ///< The network, or else the formula for grey, takes the last sample first.
  int first_column;  ///< Of the picture, within the samples.
  int first_row;
  ResizedAxis columns;
  ResizedAxis rows;
  GaussianAxis gaussian_columns;  ///< These two are set only for those filters.
  GaussianAxis gaussian_rows;
  int left;
  int top;
  float scale[3];
  float bias[3];
  float padding[3];  ///< Normalised.
  OverlapRule rule;
  ToSource to_source;
  InputAxis input_columns;
  InputAxis input_rows;
};

/// What all the images of a call have in common, for one pass: see selection_passes.hpp.
struct CallParameters {
  enum Grouping { kNoNms, kByClass, kAllTogether };

  int images;
  float lowest_score;
  float lowest_iou;
  bool multi_label;
  bool top_k_per_level;
  bool limits_classes;
  Grouping grouping;
  unsigned top_k;   ///< 0 for all.
  unsigned most;    ///< Detections of an image; at most `capacity`.
  bool wants_more;  ///< The selection allows more than that.

  /// Scratch memory, with `key_capacity` places an image.
  unsigned long long* keys;
  unsigned* suppressors;
  unsigned long long key_capacity;

  AlarmReport alarms;
  /// A score that is not a number raises the alarm, since FP16 may be the cause.
  bool doubts_nans;

  bool is_last;                  ///< Only the last pass reports alarms.
  const Tally* earlier_tallies;  ///< Of the pass before, if any.
  bool decays_by_class;          ///< These two if Matrix NMS follows.
  MatrixDecay decay;

  int capacity;  ///< Places for an image's results.
  Tally* tallies;
  Candidate* kept;    ///< For the next pass.
  Finding* findings;  ///< Of the last.
};

/// A level's place among those of a head.
struct PlacedLevel {
  Level level;
  unsigned first_block;
  unsigned first_box;
  unsigned first_key;
  // How find.cu shares out the work.
  int block_boxes;  ///< The boxes that a block takes.
  int load_width;   ///< Of a box's neighbouring class values: 1 or 4. With 0, a thread takes a box.
  int team;         ///< Threads that score a box together.

  /// The number of one class of one box, which breaks ties as ranks_before() does.
  BESRA_ANYWHERE unsigned number_of(int index, int channel) const {
    return first_key + static_cast<unsigned>(index) * level.class_channels + channel;
  }
};

/// The argument of the decoding kernels, which stays the same from call to call.
struct DecoderArguments {
  const CallParameters* call;
  const ImageParameters* images;
  const float* score_thresholds;  ///< These three by class id.
  const float* iou_thresholds;
  const unsigned* class_limits;

  const PlacedLevel* levels;
  const Prior* priors;
  const float* const* outputs;  ///< [images, output_count]
  int level_count;
  int output_count;
  int classes;
  unsigned boxes;  ///< Of an image.

  // What the search leaves. The counts are zero between runs.
  unsigned* found;          ///< [images]: keys, which are at CallParameters::keys.
  unsigned* listed;         ///< [images, boxes]: first_box + index of each box that has a key.
  unsigned* listed_counts;  ///< [images]
  Outline* outlines;        ///< [images, boxes]; only those of listed boxes are decoded.
  unsigned* bad_boxes;      ///< [images]: how many of those are not finite.
  /// [images]. Not 0 if a sparse head has cut the keys to this many more than the top-k. There is
  /// then an entry in `listed` for each key.
  unsigned* spare_keys;
  unsigned* counters;  ///< [images, level_count + classes]

  BESRA_ANYWHERE int level_of_box(unsigned number) const {
    int level = level_count - 1;
    while (levels[level].first_box > number) --level;
    return level;
  }
};

/// The argument of the kernels between two passes.
struct RescoreArguments {
  const CallParameters* earlier;
  DecoderArguments next;
  const CalibrationCurve* curves;  ///< By class id.
};

/// The prototypes, or else each finding's own maps.
struct MapLayout {
  Field prototypes;
  int rows;
  int columns;
  bool covers_input;     ///< A mask is not bound to its box.
  bool in_whole_pixels;  ///< These three as in PastedAxis and HeatMapAxis.
  float density_x;
  float density_y;
};

/// The argument of the kernels that give findings their keypoints and masks.
struct ExtrasArguments {
  DecoderArguments head;
  FindingTable table;
  MapLayout maps;
  bool drops_empty_masks;
};

constexpr int kPreprocessColumns = 128;
constexpr int kPreprocessRows = 8;  ///< The most that a block makes.
constexpr int kFindThreads = 256;
constexpr int kDecodeThreads = 256;
constexpr int kSuppressThreads = 1024;
constexpr int kRescoreThreads = 256;

/// Bytes that reach the device as a kernel's argument.
struct Parcel {
  static constexpr int kWords = 512;
  unsigned words[kWords];
};

}  // namespace besra::cuda
