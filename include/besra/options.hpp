#pragma once

#include <array>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace besra {

struct Size {
  int width = 0;
  int height = 0;
  bool operator==(const Size&) const = default;
};

enum class Precision {
  kAuto,  ///< FP32 on a CPU and FP16 on a GPU, with INT8 where the model is quantised.
  kFp32,
  kFp16,  ///< On a GPU.
  kBf16,  ///< On a CPU that has instructions for it.
  kInt8,  ///< As kAuto, but the model must be quantised, or be calibrated by this build.
};

/// How much of the machine a model takes.
enum class Performance {
  kLow,     ///< A quarter of the cores, no spinning, and a GPU's lowest stream priority.
  kNormal,  ///< All cores, whose threads spin between layers and sleep between runs.
  kHigh,    ///< Threads spin for a while between runs too; a GPU's highest stream priority.
};

enum class ResizeMode {
  kLetterbox,  ///< Keeps the aspect ratio, and pads both sides.
  kTopLeft,    ///< Keeps the aspect ratio, and pads the right and the bottom.
  kStretch,
};

enum class Interpolation {
  kBilinear,          ///< Half-pixel centres, as OpenCV's INTER_LINEAR.
  kBicubic,           ///< As OpenCV's INTER_CUBIC.
  kNearest,           ///< As OpenCV's INTER_NEAREST.
  kAntialias,         ///< Bilinear, widened when shrinking, as Pillow's BILINEAR.
  kAntialiasBicubic,  ///< The same for Pillow's BICUBIC.
  kAlignCorners,      ///< Bilinear, with the first and last pixels in line, as Darknet's own.
  kAsymmetric,        ///< Bilinear, with the first pixels in line, as TensorFlow 1's.
  kNearestExact,      ///< The pixel under the centre, as Pillow's NEAREST.
  kGaussian,          ///< Bilinear, after a Gaussian blur when shrinking, as torchvision does both.
  kGaussianScipy,     ///< The same as SciPy does them: a wider blur, and a mirror at the edges.
};

enum class ColorOrder { kRgb, kBgr };

/// How an image becomes the network's input. What is left unset comes from the model.
struct PreprocessOptions {
  std::optional<Size> size{};
  std::optional<ResizeMode> resize{};
  std::optional<Interpolation> interpolation{};
  std::optional<float> pad_value{};  ///< A pixel value, from 0 to 255.
  std::optional<ColorOrder> color{};
  /// The input is (pixel - mean) / std, with pixels from 0 to 255, in the order of `color`.
  std::optional<std::array<float, 3>> mean{};
  std::optional<std::array<float, 3>> std{};
};

/// The batch sizes to prepare for. A call with more images than `max` is run in parts.
struct BatchRange {
  int min = 1;
  int opt = 1;  ///< The size that is made ready first.
  int max = 0;  ///< 0 leaves the choice to the device.
};

template <class T>
struct Range {
  T min{};
  T max{};
};

/// The shapes that an engine takes. A single value is a range from it to itself, and an empty list
/// allows all that the network does.
struct AllowedShapes {
  std::vector<Range<int>> batches{};
  std::vector<Range<Size>> sizes{};
};

/// The samples that are shown as black and as white, in the file's own units.
struct Levels {
  double low = 0;
  double high = 0;
  bool operator==(const Levels&) const = default;
};

/// As Options::levels, it undoes those of an engine or a config file.
constexpr Levels kAutoLevels{};

enum class NmsMode { kClass, kAgnostic, kNone };

/// As the only one of DetectOptions::classes, it undoes the choice of an engine or a config file.
constexpr int kAllClasses = -1;
/// The same for DetectOptions::tile.
constexpr Size kNoTiles{};

/// Which boxes one call keeps. What is left unset comes from the model.
struct DetectOptions {
  std::optional<float> score{};  ///< A box is kept if its score is above this.
  /// NMS drops a box that overlaps a better one by more than this. A model without NMS gains it.
  std::optional<float> iou{};
  std::optional<int> top_k{};           ///< How many of the best boxes enter NMS; 0 for all.
  std::optional<int> max_detections{};  ///< How many leave it; 0 for all.
  std::optional<NmsMode> nms{};
  std::vector<int> classes{};  ///< The class ids to keep. Empty is unset.
  /// Reports every class of a box that passes, not just the best.
  std::optional<bool> multi_label{};
  /// Looks at a larger image in tiles of this many pixels too, and merges what they show.
  std::optional<Size> tile{};
  /// The share of a tile's side that its neighbour covers too, from 0 to 0.9. Unset for 0.2.
  std::optional<float> tile_overlap{};
  /// The classes of an open-vocabulary model, in words. A class id is its place here. Empty is
  /// unset.
  std::vector<std::string> prompt{};
};

/// How to load a model, and where to run it.
struct Options {
  std::string device{};   ///< "cpu", "cuda" or "cuda:N". Empty for a config file's, or else "cpu".
  std::string backend{};  ///< Empty for the device's own, or a name from docs/runtimes.md.
  Precision precision = Precision::kAuto;
  std::optional<int> threads{};  ///< 0, the default, for as many as the process may use.
  std::optional<Performance> performance{};  ///< Unset for a config file's, or else kNormal.
  BatchRange batch{};
  /// The most GPU memory, in bytes, in which the tuner may try a layer. Kernels need no other.
  std::size_t workspace_limit = std::size_t{1} << 30;

  /// The second file of a two-file model, where it is not beside the first under the same stem.
  std::filesystem::path weights{};
  std::filesystem::path labels{};  ///< Class names, in a form of docs/labels.md.
  std::string head{};              ///< A family from docs/models.md; empty to recognise it.
  /// For raw heads: widths and heights in input pixels, finest level first.
  std::vector<std::array<float, 2>> anchors{};
  PreprocessOptions preprocess{};

  std::vector<std::filesystem::path> plugins{};  ///< Libraries of operators and heads.
  /// The secret for encrypted files, of at least 16 bytes: itself, or a file that holds it.
  std::string key{};
  std::filesystem::path key_file{};

  /// For the picture files that are read for this model: see ImageOptions.
  std::optional<Levels> levels{};
  /// Lets an output, such as an engine, replace a file that Besra did not write. Never an input.
  std::optional<bool> overwrite{};
  /// A folder of pictures, such as one to calibrate on, stands for its subfolders too.
  std::optional<bool> recursive{};
  /// The thresholds of calls that set none.
  DetectOptions detect{};
  /// For a model that takes prompts, but whose files lack the tokenizer or the text encoder: a
  /// folder or an "hf:" name that has them.
  std::string text_model{};
};

}  // namespace besra
