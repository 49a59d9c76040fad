// Operators of transformers, written out as products and a softmax. optimize() fuses them again,
// with their neighbours, as it does for any other spelling.
#include <cmath>
#include <limits>

#include "lower/operators.hpp"

namespace besra::lowering {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// [B,N,H D] as [B,N,H,D].
Operand with_head_axis(const Operand& x, int64_t heads) {
  require(x.rank() == 3 && heads > 0 && x.extent(2) % heads == 0, "cannot cut {} into {} heads",
          x.type(), heads);
  return reshape(x, {x.extent(0), x.extent(1), heads, x.extent(2) / heads});
}

/// [B,N,H,D] to [B,H,N,D], and back.
Operand swap_heads_and_rows(const Operand& x) {
  require(x.rank() == 4, "needs rank 4, not {}", x.type());
  return transpose(x, {0, 2, 1, 3});
}

Operand split_heads(const Operand& x, int64_t heads) {
  return swap_heads_and_rows(with_head_axis(x, heads));
}

Operand join_heads(const Operand& x) {
  return reshape(swap_heads_and_rows(x), {x.extent(0), x.extent(2), x.extent(1) * x.extent(3)});
}

/// In grouped-query attention, several heads in turn share their keys and values.
Operand repeat_heads(const Operand& x, int64_t heads) {
  require(x.rank() == 4 && x.extent(1) > 0 && heads % x.extent(1) == 0,
          "{} heads of queries cannot share {}", heads, x.type());
  const Shape grouped{x.extent(0), x.extent(1), heads / x.extent(1), x.extent(2), x.extent(3)};
  return reshape(expand(unsqueeze(x, 2), grouped), {x.extent(0), heads, x.extent(2), x.extent(3)});
}

/// The number of each query, along axis 2 of the scores, or of each key, along axis 3.
Operand positions(const Operand& scores, int axis) {
  return along_axis(iota(scores.emitter(), scores.extent(axis)), axis, 4);
}

/// A bias that is 0 where `allowed` holds.
Operand mask_bias(const Operand& scores, const Operand& allowed, double otherwise = kMasked) {
  return select(allowed, like(scores, 0), like(scores, otherwise));
}

Operand at_most(const Operand& a, const Operand& b) { return binary(op::Binary::kLessEqual, a, b); }

Operand scaled_scores(const Operand& queries, const Operand& keys, float scale) {
  return matmul(queries, transpose_matrices(keys)) * scale;
}

float default_scale(const Operand& queries) {
  return 1 / std::sqrt(static_cast<float>(queries.extent(-1)));
}

/// The masks of ONNX's Attention as one bias, which is false if there are none.
Operand attention_bias(Context& c, const Operand& scores) {
  Operand bias;
  const auto add = [&](const Operand& more) { bias = bias ? bias + more : more; };
  if (c.has(3)) {
    const Operand mask = with_rank(
        c[3].dtype() == DType::kBool ? mask_bias(scores, c[3]) : cast(c[3], DType::kF32), 4);
    // From opset 24 on, a mask may leave out the last keys.
    const int64_t missing = scores.extent(3) - mask.extent(3);
    const bool broadcasts = mask.extent(3) == 1 && c.opset() < 24;
    add(missing > 0 && !broadcasts ? pad(mask, 3, 0, missing, kMasked) : mask);
  }
  // Queries are the last of the keys that are cached or not padding.
  const Operand keys = positions(scores, 3);
  Operand queries = positions(scores, 2);
  if (c.has(4)) queries = queries + static_cast<double>(c[4].extent(2));
  if (c.has(6)) {
    const Operand lengths = along_axis(cast(c[6], DType::kI64), 0, 4);
    queries = queries + lengths + static_cast<double>(-scores.extent(2));
    add(mask_bias(scores, less(keys, lengths)));
  }
  if (c.flag("is_causal")) add(mask_bias(scores, at_most(keys, queries)));
  const int left = bounded(c.integer("left_window_size", -1), "left_window_size", -1);
  const int right = bounded(c.integer("right_window_size", -1), "right_window_size", -1);
  if (left >= 0) add(mask_bias(scores, at_most(queries, keys + left)));
  if (right >= 0) add(mask_bias(scores, at_most(keys, queries + right)));
  return bias;
}

Operand attention(Context& c) {
  c.ignore({"softmax_precision", "q_num_heads", "kv_num_heads"});
  const bool has_heads = c[0].rank() == 4;
  const Operand queries = has_heads ? c[0] : split_heads(c[0], c.integer("q_num_heads"));
  Operands cached;
  for (const int i : {1, 2}) {
    const Operand now = has_heads ? c[i] : split_heads(c[i], c.integer("kv_num_heads"));
    const Operand all = c.has(i + 3) ? concat({c[i + 3], now}, 2) : now;
    if (c.wants(i)) c.set_output(i, all);
    cached.push_back(repeat_heads(all, queries.extent(1)));
  }

  const Operand products =
      scaled_scores(queries, cached[0], c.real("scale", default_scale(queries)));
  const float cap = c.real("softcap", 0);
  const Operand capped =
      cap > 0 ? unary(op::Unary::kTanh, products / like(products, cap)) * cap : products;
  const Operand bias = attention_bias(c, capped);
  const Operand scores = bias ? capped + bias : capped;
  Operand weights = emit(op::Softmax{3}, {scores});
  // A query that sees no key gives zeros.
  if (bias) weights = select(equal(weights, weights), weights, like(weights, 0));

  const int64_t stage = c.integer("qk_matmul_output_mode", 0);
  require(0 <= stage && stage <= 3, "qk_matmul_output_mode must be from 0 to 3, not {}", stage);
  if (c.wants(3)) c.set_output(3, Operands{products, capped, scores, weights}[stage]);
  const Operand result = matmul(weights, cached[1]);
  return has_heads ? result : join_heads(result);
}

Operand rotary_embedding(Context& c) {
  c.ignore({"num_heads"});
  const bool has_heads = c[0].rank() == 4;
  const Operand x =
      has_heads ? swap_heads_and_rows(c[0]) : with_head_axis(c[0], c.integer("num_heads"));
  const int64_t stated = c.integer("rotary_embedding_dim", 0);
  const int64_t turned = stated == 0 ? x.extent(3) : stated;
  require(turned > 0 && turned <= x.extent(3) && turned % 2 == 0,
          "cannot rotate {} channels of the heads of {}", turned, x.type());
  const int64_t half = turned / 2;
  const auto table = [&](int index) {
    const Operand rows =
        c.has(3) ? emit(op::Gather{0}, {c[index], cast(c[3], DType::kI64)}) : c[index];
    require(rows.rank() == 3 && rows.extent(2) == half,
            "the table {} does not hold {} angles a row", c[index].type(), half);
    return unsqueeze(rows, 2);
  };
  const Operand cosines = table(1);
  const Operand sines = table(2);

  const bool interleaved = c.flag("interleaved");
  const Operand real = slice(x, 3, 0, half, interleaved ? 2 : 1);
  const Operand imaginary = slice(x, 3, interleaved ? 1 : half, half, interleaved ? 2 : 1);
  const int pair_axis = interleaved ? 4 : 3;
  const Operand pairs = concat({unsqueeze(real * cosines - imaginary * sines, pair_axis),
                                unsqueeze(real * sines + imaginary * cosines, pair_axis)},
                               pair_axis);
  Operand y = reshape(pairs, {x.extent(0), x.extent(1), x.extent(2), turned});
  if (turned < x.extent(3)) y = concat({y, slice(x, 3, turned, x.extent(3) - turned)}, 3);
  return has_heads ? swap_heads_and_rows(y) : reshape(y, c[0].shape());
}

/// What ONNX Runtime's two operators share. Each mask is ones and zeros, or the keys' lengths.
Operand attend_as_onnx_runtime(Context& c, const Operands& parts, const Operand& mask,
                               const Operand& bias) {
  const float scale = c.real("scale", 0);
  Operand scores = scaled_scores(parts[0], parts[1], scale != 0 ? scale : default_scale(parts[0]));
  const float masked = c.real("mask_filter_value", -10000);
  if (mask && mask.shape() == Shape{scores.extent(0)}) {
    const Operand lengths = along_axis(cast(mask, DType::kI64), 0, 4);
    scores = scores + mask_bias(scores, less(positions(scores, 3), lengths), masked);
  } else if (mask) {
    if (mask.rank() != 2 && mask.rank() != 3) unsupported("the mask {}", mask.type());
    const Shape shape{mask.extent(0), 1, mask.rank() == 3 ? mask.extent(1) : 1, mask.extent(-1)};
    scores = scores + mask_bias(scores, less(like(mask, 0), reshape(mask, shape)), masked);
  }
  if (c.flag("unidirectional")) {
    scores = scores + mask_bias(scores, at_most(positions(scores, 3), positions(scores, 2)));
  }
  if (bias) scores = scores + bias;
  return join_heads(matmul(emit(op::Softmax{3}, {scores}), parts[2]));
}

void refuse_inputs_from(const Context& c, int first) {
  for (int i = first; i < c.input_count(); ++i) {
    if (c.has(i)) unsupported("a cache of keys and values");
  }
}

Operand packed_attention(Context& c) {
  c.expect("do_rotary", 0);
  c.expect("past_present_share_buffer", 0);
  if (c.has(4)) unsupported("a cache of keys and values");
  refuse_inputs_from(c, 6);
  const Operand product = matmul(c[0], c[1]);
  const Operand packed = c.has(2) ? product + c[2] : product;
  const Ints widths = c.integers("qkv_hidden_sizes", Ints(3, packed.extent(-1) / 3));
  require(widths.size() == 3, "qkv_hidden_sizes must be three numbers, not {}", widths);
  Operands parts;
  int64_t start = 0;
  for (const int64_t width : widths) {
    const Operand part = slice(packed, packed.rank() - 1, start, bounded(width, "a width", 1));
    parts.push_back(split_heads(part, c.integer("num_heads")));
    start += width;
  }
  return attend_as_onnx_runtime(c, parts, c.optional(3), c.optional(5));
}

Operand multi_head_attention(Context& c) {
  refuse_inputs_from(c, 6);
  const int64_t heads = c.integer("num_heads");
  Operands parts;
  int64_t start = 0;
  for (const int i : {0, 1, 2}) {
    // All three, or the last two, may come packed as [B,N,H,count,D].
    const int from = c[0].rank() == 5 ? 0 : (i == 2 && c[1].rank() == 5 ? 1 : i);
    Operand x = c[from];
    if (x.rank() == 5) {
      x = reshape(slice(x, 3, i - from, 1), {x.extent(0), x.extent(1), x.extent(2) * x.extent(4)});
    }
    if (x.rank() == 4) {
      // Keys and values that come by head have their bias already.
      parts.push_back(x);
      continue;
    }
    if (c.has(3)) x = x + slice(c[3], 0, start, x.extent(-1));
    start += x.extent(-1);
    parts.push_back(split_heads(x, heads));
  }
  return attend_as_onnx_runtime(c, parts, c.optional(4), c.optional(5));
}

Operand skip_layer_norm(Context& c) {
  const Operand sum = (c.has(4) ? c[0] + c[4] : c[0]) + c[1];
  if (c.wants(3)) c.set_output(3, sum);
  const Operand bias = c.has(3) ? c[3] : filled(c.emitter(), DType::kF32, c[2].shape(), 0);
  return emit(op::LayerNorm{c.real("epsilon", 1e-12F)}, {sum, c[2], bias});
}

}  // namespace

OperatorTable attention_operators() {
  return {
      {"Attention", attention},
      {"RotaryEmbedding", rotary_embedding},
      {"com.microsoft.Attention", packed_attention},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
      {"com.microsoft.SkipLayerNormalization", skip_layer_norm},
  };
}

}  // namespace besra::lowering
