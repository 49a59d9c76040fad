#pragma once

// A family is a function that says how a graph's values become candidates, if it knows the graph.

#include <optional>
#include <string>
#include <vector>

#include "detect/detection_graph.hpp"
#include "lower/lower.hpp"

namespace besra::heads {

struct Outputs;

/// The maps that the network gives for each box of its list.
struct RoiOutput {
  RoiMaps maps;
  Field field;
  int64_t boxes = 0;
  int channels = 0;
};

/// A model lowered for one image at one size, but not yet optimised.
struct LoweredModel {
  const Model& model;
  Size input;
  /// The user or the model's files chose the family, so it need not prove what it cannot see.
  bool named = false;
  /// A family may add nodes. This and the next two are as in Lowered.
  Graph graph;
  std::vector<OutputCount> counts;
  std::optional<Network> interpreted;
  std::optional<RoiOutput> roi_output;  ///< It is no longer among the outputs.
  /// The model's defaults were settled for a list that the graph itself suppresses.
  bool keeps_own_selection = false;
  std::shared_ptr<const Outputs> outputs_read;  ///< Kept by read_outputs().

  /// The network's outputs, without their counts; none if some layers are interpreted.
  std::vector<ValueId> outputs() const;
  /// How many of the graph's outputs come before the counts.
  int output_count() const;
  /// The value that says how many rows of an output mean anything, or kNoValue if all do.
  ValueId count_of(ValueId output) const;
  bool takes(InputRole role) const { return std::ranges::count(model.input_roles, role) > 0; }
  /// The value of the graph that has this name in the network, or kNoValue.
  ValueId find(std::string_view name) const;
  /// An entry of the model's metadata, or nothing.
  std::string_view metadata(const std::string& key) const;
};

/// What a family makes of a model.
struct HeadSpec {
  /// Here Field::output is a value of the model's graph, of any type. Those values become the
  /// outputs, and what none of them needs is never computed.
  /// A family reads the network's outputs as they are, and lift() reads further back.
  Decoding decoding;
  /// Set where `decoding` reads the candidates before the graph's own selection, or has no levels
  /// since those were not found: the outputs as they are. lift() keeps one of the two.
  std::optional<Decoding> outputs;
  Selection defaults;
  /// Its size counts only where the network leaves the size open, and its channels never.
  Preprocess preprocess{.size = {640, 640}};
  /// The graph and the decoding that read_head() came to, unless they must be worked out again.
  std::shared_ptr<const DetectionGraph> lifted;
  std::vector<std::string> notes;
  std::vector<std::string> declined;  ///< What lift() left in the graph, and why.
  std::string family;  ///< Where several names share the function: which of them it is.
  /// For a model that brings no names of its own, if it has this many classes.
  std::vector<std::string> labels;
  bool takes_anchors = false;  ///< Whether Head::anchors count.
  EvidenceBySetting evidence;  ///< A setting that is not named here is assumed.
};

struct Family {
  std::string_view name;
  /// Gives nothing for a graph of another family. It may throw kUnsupported for one of its own
  /// that it cannot decode, to say which flag would help.
  std::optional<HeadSpec> (*read)(LoweredModel&);
};

/// In the order in which they are asked.
std::span<const Family> families();

inline constexpr std::array kLevelFields{
    &Level::classes, &Level::objectness, &Level::uncertainties, &Level::class_ids,   &Level::count,
    &Level::boxes,   &Level::angles,     &Level::keypoints,     &Level::mask_weights};

/// Whether an input is a pair of numbers that tell the picture's size or scale.
bool holds_a_size(InputRole role);

/// A source image that is larger than the input by another factor along each axis, so that what a
/// graph makes of its side inputs shows.
Placement made_up_placement(Size input);

/// The distance between the cells of a grid. Layers round odd sizes, so it is not input / cells.
float stride_of(int input, int64_t cells);

/// The prior that turns fractions of the input into its pixels.
Prior fractions_of(Size input);

}  // namespace besra::heads
