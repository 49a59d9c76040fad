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

class Tracer {
 public:
  explicit Tracer(const Graph& graph) : graph_(graph) {}

  const Graph& graph() const { return graph_; }

  /// The element that this one is a copy of, through reshapes, slices, concatenations and the like.
  /// Rounding for storage counts as copying, unless it is part of a quantised convolution.
  Element origin(Element element) const;
  /// What the element is, in terms of the last convolutions or whatever else is not arithmetic.
  Formula formula(Element element) const;
  /// Nothing unless the value is a convolution's result, at most scaled, shifted or activated.
  std::optional<Pixel> pixel(Element element) const;
  /// Whether the value is a convolution's result, at most scaled, shifted or rounded.
  bool is_layer_result(ValueId value) const;

 private:
  std::optional<Element> copied_from(Element element) const;
  std::optional<Element> scattered_from(const Node& node, int64_t index) const;
  Element operand(const Node& node, int input, int64_t index) const;
  /// The order in which a convolution's N, H, W and C stand in `value`.
  std::optional<std::vector<int>> image_axes(ValueId value) const;
  /// Whether a convolution may be the fixed one that turns a distribution into its mean.
  bool averages_bins(const Node& conv) const;

  std::optional<Formula> expand(Element element) const;
  std::optional<Formula> unary(const op::Unary& unary, Element input) const;
  std::optional<Formula> binary(const Node& node, int64_t index) const;
  std::optional<Formula> weighted_sum(const Node& node, int64_t index) const;

  const Graph& graph_;
  /// For each scatter, which update lands on each element.
  mutable std::map<ValueId, std::vector<int>> updates_;
  /// The sums over bins are most of the work, and each is asked for many times.
  mutable std::map<Element, Formula> sums_;
  mutable int depth_ = 0;
  mutable int steps_left_ = 0;
};

}  // namespace besra::heads
