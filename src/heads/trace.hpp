#pragma once

// Follows single elements back through a graph, to learn what they are and where they come from.

#include <map>
#include <optional>
#include <vector>

#include "graph/graph.hpp"

namespace besra::heads {

struct Element {
  ValueId value = kNoValue;
  int64_t index = 0;  ///< In row-major order.
  auto operator<=>(const Element&) const = default;
};

/// A function of elements that the tracer does not look behind.
struct Atom {
  enum Kind {
    kPlain,
    kSigmoid,
    kExp,
    kSin,
    kCos,
    kSoftmax,    ///< The share of `element` among `count` elements that lie `step` apart.
    kMeanIndex,  ///< The mean index under a softmax over `count` elements, from `element` on.
  };
  Kind kind = kPlain;
  Element element;
  int64_t count = 1;
  int64_t step = 0;
  auto operator<=>(const Atom&) const = default;
};

/// A polynomial in atoms. However an exporter spells a box's decoding, it comes to the same one.
class Formula {
 public:
  using Product = std::vector<Atom>;  ///< Sorted. The empty one stands for 1.

  Formula() = default;
  explicit Formula(double constant);
  explicit Formula(const Atom& atom) : terms_{{{atom}, 1}} {}

  /// None has a coefficient of zero.
  const std::map<Product, double>& terms() const { return terms_; }
  double constant() const;
  bool is_constant() const { return terms_.size() == terms_.count({}); }
  /// The one term besides the constant, if there is exactly one.
  const std::pair<const Product, double>* only_term() const;
  /// The atom, if the formula is nothing else.
  std::optional<Atom> as_atom() const;
  /// Those of all terms, in the terms' order.
  std::vector<Atom> atoms() const;
  /// The sum of the coefficients, without the constant.
  double weight() const;
  /// Whether it is made of sigmoids and softmaxes alone.
  bool is_squashed() const;

  Formula operator+(const Formula& other) const;
  Formula operator-(const Formula& other) const { return *this + other * -1; }
  Formula operator*(const Formula& other) const;
  Formula operator*(double factor) const { return *this * Formula(factor); }

 private:
  void add(const Product& product, double coefficient);

  std::map<Product, double> terms_;
};

/// Where an element lies in an image-shaped result of a convolution.
struct Pixel {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t cell = 0;  ///< row * columns + column.
};

/// A step in which the data chooses one of `extent` elements that lie `stride` apart.
struct Pick {
  Element source;
  int64_t extent = 0;
  int64_t stride = 0;
  bool best = false;  ///< It takes the largest, and not a row that a top-k or an NMS has kept.
};

/// Makes a tracer tell what kind of thing an element is, in place of its exact value. It then sees
/// through what leaves a score a score and a coordinate a coordinate: masks, clips, rounding, and
/// the picking of rows.
struct Loosely {
  double share = 0;  ///< Each pick takes the row that lies this far down its list.
  std::map<ValueId, Tensor> side_inputs;
};

class Tracer {
 public:
  explicit Tracer(const Graph& graph, std::optional<Loosely> loosely = {})
      : graph_(graph), loosely_(std::move(loosely)) {}

  const Graph& graph() const { return graph_; }

  /// The element that this one is a copy of, through reshapes, slices, concatenations and the like.
  /// Rounding for storage counts as copying, unless it is part of a quantised convolution.
  Element origin(Element element) const;
  /// What the element is, in terms of the last convolutions or whatever else is not arithmetic.
  Formula formula(Element element) const;
  /// Nothing unless the value is a convolution's result, at most scaled, shifted or activated.
  std::optional<Pixel> pixel(Element element) const;
  /// For a loose tracer: the picks on the way to the element's origin, the nearest first.
  std::vector<Pick> picks(Element element) const;
  /// Whether the formula is made of integers, such as the places that a top-k gives.
  bool is_index(const Formula& formula) const;

  /// One step of origin().
  std::optional<Element> copied_from(Element element) const;
  /// The element of an input that broadcasts to element `index` of the node's result.
  Element operand(const Node& node, int input, int64_t index) const;
  /// Which update lands on each element, or -1. Empty unless the indices are simple and constant.
  const std::vector<int>& updates_of(const Node& scatter) const;
  /// Whether the value is a convolution's result, with its own scales, shifts and rounding.
  bool is_layer_result(ValueId value) const;

 private:
  /// The order in which a convolution's N, H, W and C stand in `value`.
  std::optional<std::vector<int>> image_axes(ValueId value) const;
  /// Whether a convolution may be the fixed one that turns a distribution into its mean.
  bool averages_bins(const Node& conv) const;

  std::optional<Formula> expand(const Node* node, Element element) const;
  std::optional<Formula> unary(const op::Unary& unary, Element input) const;
  std::optional<Formula> binary(const Node& node, int64_t index) const;
  std::optional<Formula> weighted_sum(const Node& node, int64_t index) const;
  /// A product with a constant matrix, such as the one that turns centres into corners.
  std::optional<Formula> mixed_columns(const Node& product, int64_t index) const;

  std::optional<Pick> picked_from(Element element) const;
  /// For a gather from a flattened table: the column that an element is picked from.
  std::optional<Pick> picked_from_column(const Node& gather, int64_t index) const;
  /// The value of an integer if every search finds its first candidate, or its `last`.
  std::optional<double> place(Element element, bool last) const;
  std::optional<Element> loosely_copied_from(Element element) const;
  std::optional<Formula> expand_loosely(const Node& node, int64_t index) const;
  std::optional<Formula> loose_binary(const Node& node, int64_t index) const;

  const Graph& graph_;
  std::optional<Loosely> loosely_;
  mutable std::map<ValueId, std::vector<int>> updates_;
  /// The sums over bins are most of the work, and each is asked for many times.
  mutable std::map<Element, Formula> sums_;
  mutable std::map<std::pair<Element, bool>, std::optional<double>> places_;
  mutable bool sums_bins_ = false;
  mutable int depth_ = 0;
  mutable int steps_left_ = 0;
};

double number_at(const Tensor& tensor, int64_t index);

/// The distance between neighbours along an axis.
inline int64_t stride_along(const Shape& shape, int axis) {
  int64_t stride = 1;
  for (std::size_t inner = axis + 1; inner < shape.size(); ++inner) stride *= shape[inner];
  return stride;
}

}  // namespace besra::heads
