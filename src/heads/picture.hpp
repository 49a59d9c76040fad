#pragma once

// A value of a graph that is still the image, but for its colours, its layout and its size.

#include <functional>
#include <optional>

#include "besra/options.hpp"
#include "graph/graph.hpp"

namespace besra::heads {

/// One channel, as a weighted sum of the input's channels.
struct Channel {
  std::array<double, 3> weights{};
  double bias = 0;

  /// How many of the input's channels count.
  int sources() const { return 3 - static_cast<int>(std::ranges::count(weights, 0.0)); }
  double gain() const { return weights[0] + weights[1] + weights[2]; }
  bool operator==(const Channel&) const = default;
};

/// Channels were held to a range, and rounded to a step unless that is 0.
struct Limit {
  std::vector<Channel> channels;
  double low = 0;
  double high = 0;
  double step = 0;
  std::string node;
};

/// What became of the input's rows and columns.
struct Geometry {
  enum Kind {
    kKept,
    kScaled,
    kMoved,  ///< Padded, cropped or flipped.
  };

  Size size;
  Kind kind = kKept;
  std::vector<int64_t> steps;  ///< Equal for two values that were treated alike.
  ValueId since = kNoValue;    ///< The first value that has it.
};

struct Picture {
  /// The last kind of change to the geometry, where it may turn out to belong to a layer: padding
  /// to a convolution, and subsampling to a space-to-depth.
  enum Pending { kNothing, kPadding, kSubsampling };

  // The axes; all others have an extent of 1. Flattened rows and columns share one.
  int row_axis = 0;
  int column_axis = 0;
  int channel_axis = -1;  ///< -1 where a single channel has none.
  std::vector<Channel> channels;
  std::vector<Limit> limits;
  Geometry geometry;
  Geometry::Kind when_normalized = Geometry::kKept;  ///< At the last sum or product.
  Pending pending = kNothing;
  Geometry before_pending;
  /// The elements have been dealt out in patches, so the axes say nothing.
  bool in_patches = false;
  /// Set once a matrix has mixed the colours, since that may turn out to be a layer.
  std::vector<Channel> before_mixing;
};

/// Gives the picture that a value is, or null.
using PictureOf = std::function<const Picture*(ValueId)>;

/// The picture that a node makes of pictures and constants. Nothing if it makes something else.
std::optional<Picture> rearranged(const Graph& graph, const Node& node,
                                  const PictureOf& picture_of);
/// The same for the nodes that compute.
std::optional<Picture> recolored(const Graph& graph, const Node& node, const PictureOf& picture_of);

/// Records a change of the rows and columns by `node`. `details` tell it from others of its kind.
Picture with_geometry(Picture picture, const Graph& graph, const Node& node, Geometry::Kind kind,
                      Picture::Pending pending = Picture::kNothing, const Shape& details = {});

}  // namespace besra::heads
