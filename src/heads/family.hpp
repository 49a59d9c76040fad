#pragma once

// A family is a function that says how a graph's values become candidates, if it knows the graph.

#include <optional>
#include <string>
#include <vector>

#include "detect/detection_graph.hpp"
#include "lower/lower.hpp"
#include "network/run_whole.hpp"

namespace besra::heads {

/// A model lowered for one image at one size, but not yet optimised.
struct Subject {
  const Model& model;
  Size input;
  /// The user or the model's files chose the family, so it need not prove what it cannot see.
  bool named = false;
  /// A family may add nodes. Where there is a tail, the outputs are the tail's inputs.
  Graph graph;
  std::optional<Network> tail;
  OpenNetwork open_tail;  ///< Set where another runtime is to run a tail that cannot be lifted.

  /// The network's outputs; none if there is a tail.
  std::vector<ValueId> outputs() const { return tail ? std::vector<ValueId>{} : graph.outputs(); }
  bool takes(InputRole role) const { return std::ranges::count(model.input_roles, role) > 0; }
  /// The value of the graph that has this name in the network, or kNoValue.
  ValueId find(std::string_view name) const;
  /// An entry of the model's metadata, or nothing.
  std::string_view metadata(const std::string& key) const;
};

/// What a family makes of a subject.
struct Reading {
  /// Here Field::output is any value of the subject's graph, of any type. Those values become the
  /// outputs, and what none of them needs is never computed. With `on_host`, the outputs stay.
  Decoding decoding;
  Selection defaults;
  /// Its size counts only where the network leaves the size open, and its channels never.
  Preprocess preprocess{.size = {640, 640}};
  std::vector<std::string> notes;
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
  std::optional<Reading> (*read)(Subject&);
};

/// In the order in which they are asked.
std::span<const Family> families();

/// The distance between the cells of a grid. Layers round odd sizes, so it is not input / cells.
float stride_of(int input, int64_t cells);

/// The prior that turns fractions of the input into its pixels.
Prior fractions_of(Size input);

}  // namespace besra::heads
