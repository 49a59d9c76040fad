#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "detect/evidence.hpp"
#include "detect/head.hpp"
#include "image/preprocess.hpp"
#include "network/network.hpp"

namespace besra {

/// What one of a network's inputs is fed with.
enum class InputRole {
  kImage,              ///< [N, C, H, W]
  kImageChannelsLast,  ///< [N, H, W, C]
  kScaleHw,            ///< [N, 2]: resized size / source size.
  kResizedSizeHw,      ///< [N, 2]
  kSourceSizeWh,       ///< [N, 2]
  kPixelMask,          ///< [N, H, W]: 1 on the picture, 0 on the padding.
  kText,               ///< Made from the prompts: see TextModel.
};

/// What the inputs with InputRole::kText hold for one set of prompts. Each is at its input's index.
using TextValues = std::shared_ptr<const std::vector<Tensor>>;

/// A text file that may hold a model's class names.
struct LabelFile {
  /// The most trusted first, but for kRequired: that is as kGiven, and an error if it does not fit.
  enum class Origin { kGiven, kSameStem, kSameFolder, kRequired };

  std::string path;
  std::vector<std::string> lines;
  Origin origin = Origin::kSameFolder;
};

/// The entry of the metadata in which an importer says why no head may be guessed.
constexpr const char* kNoHead = "besra.no_head";

struct StoredReading;
struct TextModel;

/// A trained model as plain data. An importer fills in what its files state, and
/// resolve() works out the rest. Nothing after that knows where the model came from.
struct Model {
  std::string format;  ///< For people: "ONNX", "Darknet".
  Network network;
  std::map<std::string, std::string> metadata;
  std::vector<InputRole> input_roles;  ///< One for each input of the network, or none yet.
  std::optional<Preprocess> preprocess;
  /// What the model's files say where they do not give a whole `preprocess`. It goes on top of the
  /// family's, and under the user's.
  PreprocessOptions stated_preprocess;
  Head head;
  /// A plug-in's head, which takes the place of a family: see BESRA_PLUGIN_HEAD.
  std::shared_ptr<const CustomOperator> custom_head;
  std::vector<std::string> labels;
  std::vector<LabelFile> label_files;  ///< For settle_labels() to choose from.
  /// It has been through resolve(), here or when its engine was built, so its head is not read
  /// again.
  bool settled = false;
  AllowedShapes allowed;
  EvidenceBySetting evidence;
  /// An engine's, one for each input size that it was built for. They hold for `network` as it is.
  std::vector<std::shared_ptr<const StoredReading>> readings;
  /// What was found where, and what was assumed, for `besra inspect`.
  std::vector<std::string> notes;
  std::shared_ptr<const TextModel> text;  ///< Set for an open-vocabulary model.
};

}  // namespace besra
