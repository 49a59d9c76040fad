#pragma once

// The primitives that back ends implement. Every shape is concrete and every axis non-negative.
// Images are [N, H, W, C]. The only floating-point type is f32: a back end may store it narrower.

#include <array>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "core/custom_operator.hpp"
#include "core/tensor.hpp"

namespace besra::op {

/// f(x), element by element.
struct Unary {
  enum Kind {
    kIdentity,
    kRelu,
    kLeakyRelu,  ///< alpha is the slope below zero.
    kClip,       ///< To [alpha, beta].
    kSigmoid,
    kSilu,
    kMish,
    kHardSigmoid,  ///< clip(alpha x + beta, 0, 1).
    kHardSwish,    ///< x clip(x / 6 + 1 / 2, 0, 1).
    kGelu,
    kGeluTanh,
    kElu,  ///< alpha (e^x - 1) below zero.
    kTanh,
    kSoftplus,
    kExp,
    kLog,
    kSqrt,
    kReciprocal,
    kErf,
    kSin,
    kCos,
    kAtan,
    kNeg,
    kAbs,
    kSign,
    kFloor,
    kCeil,
    kRound,  ///< Ties go to even.
  };
  static constexpr std::string_view kName = "Unary";
  Kind kind = kIdentity;
  float alpha = 0;
  float beta = 0;
  bool operator==(const Unary&) const = default;
};

/// (a, b) of one type and one rank; extents of 1 broadcast.
struct Binary {
  enum Kind {
    kAdd,
    kSub,
    kMul,
    kDiv,  ///< Integers round towards zero, and give 0 when divided by 0.
    kPow,
    kMin,
    kMax,
    kMod,   ///< With the sign of b.
    kFmod,  ///< With the sign of a.
    kAnd,
    kOr,
    kXor,  ///< Bitwise, on bools and integers.
    kEqual,
    kLess,
    kLessEqual,  ///< These three give bools.
  };
  static constexpr std::string_view kName = "Binary";
  Kind kind = kAdd;
  bool operator==(const Binary&) const = default;
};

/// (condition, a, b) of one rank; extents of 1 broadcast.
struct Select {
  static constexpr std::string_view kName = "Select";
  bool operator==(const Select&) const = default;
};

/// As Tensor::to.
struct Cast {
  static constexpr std::string_view kName = "Cast";
  DType to = DType::kF32;
  bool operator==(const Cast&) const = default;
};

/// How a window slides over an image. Pairs are (y, x).
struct Window {
  std::array<int, 2> size{1, 1};
  std::array<int, 2> stride{1, 1};
  std::array<int, 2> dilation{1, 1};
  std::array<int, 2> pad_before{0, 0};
  std::array<int, 2> pad_after{0, 0};

  /// The number of positions along `axis` of an image that has `extent` there.
  int64_t positions(int axis, int64_t extent) const;
  bool operator==(const Window&) const = default;
};

/// How a value is stored. 8-bit integers q stand for (q - zero) scales[channel].
struct Coding {
  DType dtype = DType::kF32;
  int zero = 0;
  std::vector<float> scales{};
  bool operator==(const Coding&) const = default;
};

/// The 8-bit operands of a convolution. Only a back end that asks fuse_quantization() meets any.
struct Integers {
  /// Where x is 8-bit, the weights are i8, and a filter's sum is that of (x - input_zero) weight,
  /// times its scale. Padding adds nothing.
  int input_zero = 0;
  std::vector<float> sum_scales{};
  Coding residual{};
  Coding output{};  ///< Rounded as by Quantize, after the activation and the residual.
  bool operator==(const Integers&) const = default;
};

/// (x [N,H,W,C], weights [O,C/groups,KH,KW], bias [O], and a residual [N,OH,OW,O] if there is one).
/// Weights keep the order that most files store them in, since back ends repack them anyway.
struct Conv {
  enum Residual { kNoResidual, kBeforeActivation, kAfterActivation };
  static constexpr std::string_view kName = "Conv";
  Window window;
  int groups = 1;
  Unary activation;  ///< One for which is_activation() holds.
  Residual residual = kNoResidual;
  Integers integers{};
  bool operator==(const Conv&) const = default;
};

/// Whether a convolution can end in `kind`: all from kIdentity to kGeluTanh.
constexpr bool is_activation(Unary::Kind kind) { return kind <= Unary::kGeluTanh; }

/// (x [N,H,W,C]). Padding is left out of a maximum, which takes 8-bit integers too.
struct Pool {
  enum Kind { kMax, kMean, kMeanWithPadding };
  static constexpr std::string_view kName = "Pool";
  Kind kind = kMax;
  Window window;
  bool operator==(const Pool&) const = default;
};

/// (x [N,H,W,C] of any type): repeats each pixel.
struct Upsample {
  static constexpr std::string_view kName = "Upsample";
  std::array<int, 2> factor{2, 2};
  bool operator==(const Upsample&) const = default;
};

/// (x, i32 indices [L,T], weights [L,T]): along `axis`, y[l] = sum of weights[l,t] x[indices[l,t]].
/// Every other kind of resizing is one of these for each axis.
struct Resample {
  static constexpr std::string_view kName = "Resample";
  int axis = 0;
  bool operator==(const Resample&) const = default;
};

/// (x [N,H,W,C], grid [N,OH,OW,2] of x, y from -1 to 1) gives [N,OH,OW,C], as in ONNX.
struct GridSample {
  enum Padding { kZeros, kBorder, kReflection };
  static constexpr std::string_view kName = "GridSample";
  bool nearest = false;  ///< Otherwise bilinear.
  Padding padding = kZeros;
  bool align_corners = false;
  bool operator==(const GridSample&) const = default;
};

/// (a [...,M,K], b [...,K,N]) of one rank; leading extents of 1 broadcast.
struct MatMul {
  static constexpr std::string_view kName = "MatMul";
  bool operator==(const MatMul&) const = default;
};

struct Softmax {
  static constexpr std::string_view kName = "Softmax";
  int axis = 0;
  bool operator==(const Softmax&) const = default;
};

/// (queries [B,M,H D], keys [B,N,H D], values [B,N,H E], and a bias [B,W,H,M/W,N/W] if there is
/// one) gives [B,M,H E]: softmax(scale queries keys' + bias) values, for each of H heads. The rows
/// fall into W equal windows, and a query sees only the keys of its own. The bias's extents of 1
/// broadcast. A mask is a bias of -infinity, and a query that sees no key gives zeros.
struct Attention {
  static constexpr std::string_view kName = "Attention";
  int heads = 1;
  float scale = 1;  ///< Above 0.
  int windows = 1;
  /// If not empty, M is N, and the windows are cut from the rows taken in this order. Each result
  /// goes to its query's own row. So shifted windows need no copies.
  std::vector<int> order{};
  bool operator==(const Attention&) const = default;
};

/// (values [B,S,H D], places [B,Q,H,P,2] of x, y from -1 to 1, weights [B,Q,H,P]) gives [B,Q,H D]:
/// for each head, the weighted sum of P samples, taken as by a default GridSample. The rows of the
/// values are the pixels of all levels in turn, and the points belong to the levels in turn.
struct DeformableAttention {
  struct Level {
    int height = 1;
    int width = 1;
    int points = 1;
    bool operator==(const Level&) const = default;
  };
  static constexpr std::string_view kName = "DeformableAttention";
  std::vector<Level> levels;
  bool operator==(const DeformableAttention&) const = default;
};

/// (x [...,C], scale [C], bias [C]): normalises over the last axis.
struct LayerNorm {
  static constexpr std::string_view kName = "LayerNorm";
  float epsilon = 1e-5F;
  bool operator==(const LayerNorm&) const = default;
};

/// The reduced axes, in rising order, stay with an extent of 1.
struct Reduce {
  enum Kind { kSum, kMean, kMax, kMin, kProduct };
  static constexpr std::string_view kName = "Reduce";
  Kind kind = kSum;
  std::vector<int> axes;
  bool operator==(const Reduce&) const = default;
};

/// Gives (values, i64 indices), best first; of equal values, the earlier first.
struct TopK {
  static constexpr std::string_view kName = "TopK";
  int axis = 0;
  int64_t k = 1;
  bool largest = true;
  bool operator==(const TopK&) const = default;
};

/// Running sums that include each element.
struct CumSum {
  static constexpr std::string_view kName = "CumSum";
  int axis = 0;
  bool operator==(const CumSum&) const = default;
};

struct Reshape {
  static constexpr std::string_view kName = "Reshape";
  Shape shape;
  bool operator==(const Reshape&) const = default;
};

/// Axis i of the result is axis order[i] of the input.
struct Transpose {
  static constexpr std::string_view kName = "Transpose";
  std::vector<int> order;
  bool operator==(const Transpose&) const = default;
};

/// y[i] = x[start + i step], with an entry for each axis. A step may be negative.
struct Slice {
  static constexpr std::string_view kName = "Slice";
  Shape start;
  Shape step;
  Shape shape;
  bool operator==(const Slice&) const = default;
};

struct Concat {
  static constexpr std::string_view kName = "Concat";
  int axis = 0;
  bool operator==(const Concat&) const = default;
};

/// Repeats extents of 1; the rank stays.
struct Expand {
  static constexpr std::string_view kName = "Expand";
  Shape shape;
  bool operator==(const Expand&) const = default;
};

/// Surrounds with a constant; there is a non-negative entry for each axis.
struct Pad {
  static constexpr std::string_view kName = "Pad";
  Shape before;
  Shape after;
  double value = 0;
  bool operator==(const Pad&) const = default;
};

// Indices are i64. A negative one counts from the end, and one out of range is clamped.

/// (x, indices): the shape of the indices takes the place of `axis`.
struct Gather {
  static constexpr std::string_view kName = "Gather";
  int axis = 0;
  bool operator==(const Gather&) const = default;
};

/// (x, indices) of one rank gives the shape of the indices.
struct GatherElements {
  static constexpr std::string_view kName = "GatherElements";
  int axis = 0;
  bool operator==(const GatherElements&) const = default;
};

/// (x, indices, updates): x with the updates where GatherElements would read. The last one wins.
struct ScatterElements {
  static constexpr std::string_view kName = "ScatterElements";
  int axis = 0;
  bool operator==(const ScatterElements&) const = default;
};

// A counted tensor is a value at its capacity, and an i64 count of the rows that mean anything. So
// shapes stay concrete where ONNX's depend on data. These four operators make and use counts.

/// (bool flags [N]) gives (i64 places [N], i64 count []): where the flags are true, in rising
/// order, and then zeros.
struct Compact {
  static constexpr std::string_view kName = "Compact";
  bool operator==(const Compact&) const = default;
};

/// (boxes [B,N,4] of x1, y1, x2, y2, scores [B,C,N]) gives (i64 places [B,C,limit], i64 counts
/// [B,C]): greedy non-maximum suppression for each image and class. The places are those of the
/// kept boxes, best first and of equal scores the earlier first, and then zeros.
struct Nms {
  static constexpr std::string_view kName = "Nms";
  float score = 0;    ///< Only boxes that score more take part. It may be -infinity.
  float iou = 0;      ///< A box is dropped if a kept one overlaps it by more. At least 0.
  int64_t limit = 1;  ///< From 1 to N.
  bool operator==(const Nms&) const = default;
};

/// (boxes [K,4] of x1, y1, x2, y2, i64 sources [K], maps [N,H,W,C]...) gives [K,rows,columns,C]:
/// ONNX's RoiAlign in its mode "avg", over several maps. The images of all maps are numbered in
/// turn, and a box's source is the one that it is cut from. A source outside them gives zeros.
struct RoiAlign {
  static constexpr std::string_view kName = "RoiAlign";
  static constexpr int kMostSamples = 4096;
  std::array<int, 2> size{1, 1};  ///< Rows and columns.
  int samples = 0;  ///< Along each side of a bin; 0 for its extent rounded up, to kMostSamples.
  bool half_pixel = false;    ///< Otherwise boxes are not shifted, and span at least one pixel.
  std::vector<float> scales;  ///< From the boxes' units to each map's pixels.
  bool operator==(const RoiAlign&) const = default;
};

/// (x, i64 count []) gives x, whose rows from `count` on, along axis 0, may hold anything. A back
/// end need not compute those rows of any value that is made from it row by row.
struct Counted {
  static constexpr std::string_view kName = "Counted";
  bool operator==(const Counted&) const = default;
};

/// (x, f32 scale, zero point) of one rank; extents of 1 broadcast. Gives the zero point's type:
/// saturate(round(x / scale) + zero point), with ties going to even.
struct Quantize {
  static constexpr std::string_view kName = "Quantize";
  bool operator==(const Quantize&) const = default;
};

/// (q, f32 scale, zero point), as for Quantize: (q - zero point) scale.
struct Dequantize {
  static constexpr std::string_view kName = "Dequantize";
  bool operator==(const Dequantize&) const = default;
};

/// A plug-in's operator, with any number of inputs and outputs.
struct Custom {
  static constexpr std::string_view kName = "Custom";
  std::shared_ptr<const CustomOperator> prototype;
  bool operator==(const Custom&) const = default;
};

}  // namespace besra::op

namespace besra {

using Op =
    std::variant<op::Unary, op::Binary, op::Select, op::Cast, op::Conv, op::Pool, op::Upsample,
                 op::Resample, op::GridSample, op::MatMul, op::Softmax, op::Attention,
                 op::DeformableAttention, op::LayerNorm, op::Reduce, op::TopK, op::CumSum,
                 op::Reshape, op::Transpose, op::Slice, op::Concat, op::Expand, op::Pad, op::Gather,
                 op::GatherElements, op::ScatterElements, op::Compact, op::Nms, op::RoiAlign,
                 op::Counted, op::Quantize, op::Dequantize, op::Custom>;

/// The operator's name, or its kind's where it has kinds: "Conv", "Silu", "Add".
std::string_view name_of(const Op& op);

/// Checks the inputs' types against the operator, and gives the outputs' types.
std::vector<TensorType> infer_types(const Op& op, std::span<const TensorType> inputs);

}  // namespace besra
