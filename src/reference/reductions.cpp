// The operators that combine the elements along an axis.
#include <cmath>
#include <limits>
#include <numeric>

#include "core/walk.hpp"
#include "reference/kernels.hpp"

namespace besra::reference {
namespace {

template <class T>
T neutral(op::Reduce::Kind kind, DType dtype) {
  using Limits = std::numeric_limits<T>;
  if (kind != op::Reduce::kMax && kind != op::Reduce::kMin) return kind == op::Reduce::kProduct;
  const bool wants_highest = kind == op::Reduce::kMin;
  if (dtype == DType::kBool) return wants_highest;
  if (Limits::has_infinity) return wants_highest ? Limits::infinity() : -Limits::infinity();
  return wants_highest ? Limits::max() : Limits::lowest();
}

template <class T>
T accumulate(op::Reduce::Kind kind, T total, T x) {
  switch (kind) {
    case op::Reduce::kMax:
      return std::max(total, x);
    case op::Reduce::kMin:
      return std::min(total, x);
    case op::Reduce::kProduct:
      return times(total, x);
    default:
      return plus(total, x);
  }
}

}  // namespace

Tensor compute(const op::MatMul&, Inputs in, const TensorType& out) {
  const int64_t columns = out.shape.back();
  const int64_t depth = in[0].shape().back();
  const Shape rows(out.shape.begin(), out.shape.end() - 1);
  std::array strides{broadcast_strides(in[0].shape()), broadcast_strides(in[1].shape())};
  strides[1][rows.size() - 1] = 0;  // Every row of a meets all of b.
  return in_working_type(out.dtype, out.dtype, [&]<class T>(T) {
    using Sum = Accumulator<T>;
    const Tensor left = in[0].to(dtype_of<T>());
    const Tensor right = in[1].to(dtype_of<T>());
    Tensor result(dtype_of<Sum>(), out.shape);
    const T* a = left.values<T>().data();
    const T* b = right.values<T>().data();
    Sum* y = result.values<Sum>().data();
    walk(rows, strides, [&](int64_t row, const auto& at) {
      Sum* sums = y + row * columns;
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t n = 0; n < columns; ++n) {
          sums[n] = plus(sums[n], times(Sum{a[at[0] + k]}, Sum{b[at[1] + k * columns + n]}));
        }
      }
    });
    return result;
  });
}

Tensor compute(const op::Softmax& softmax, Inputs in, const TensorType& out) {
  const Lines lines(out.shape, softmax.axis);
  Tensor result = in[0].clone();
  const auto y = result.values<float>();
  std::vector<double> powers(lines.length);
  for (int64_t line = 0; line < lines.count(); ++line) {
    double highest = -INFINITY;
    for (int64_t i = 0; i < lines.length; ++i) {
      powers[i] = y[lines.at(line, i)];
      highest = std::max(highest, powers[i]);
    }
    double sum = 0;
    for (double& power : powers) sum += power = std::exp(power - highest);
    for (int64_t i = 0; i < lines.length; ++i) {
      y[lines.at(line, i)] = static_cast<float>(powers[i] / sum);
    }
  }
  return result;
}

Tensor compute(const op::LayerNorm& norm, Inputs in, const TensorType& out) {
  const int64_t length = out.shape.back();
  const auto scale = in[1].values<float>();
  const auto bias = in[2].values<float>();
  Tensor result = in[0].clone();
  for (int64_t start = 0; start < result.size(); start += length) {
    const auto row = result.values<float>().subspan(start, length);
    const double mean = std::accumulate(row.begin(), row.end(), 0.0) / static_cast<double>(length);
    double squares = 0;
    for (const float x : row) squares += (x - mean) * (x - mean);
    const double deviation = std::sqrt(squares / static_cast<double>(length) + norm.epsilon);
    for (int64_t i = 0; i < length; ++i) {
      row[i] = static_cast<float>((row[i] - mean) / deviation * scale[i] + bias[i]);
    }
  }
  return result;
}

Tensor compute(const op::Reduce& reduce, Inputs in, const TensorType& out) {
  return in_working_type(out.dtype, out.dtype, [&]<class T>(T) {
    using Sum = Accumulator<T>;
    const Tensor input = in[0].to(dtype_of<T>());
    Tensor result(dtype_of<Sum>(), out.shape);
    const auto x = input.values<T>();
    const auto y = result.values<Sum>();
    std::ranges::fill(y, neutral<Sum>(reduce.kind, out.dtype));
    walk(input.shape(), std::array{broadcast_strides(out.shape)}, [&](int64_t i, const auto& at) {
      y[at[0]] = accumulate<Sum>(reduce.kind, y[at[0]], x[i]);
    });
    if (reduce.kind == op::Reduce::kMean && input.size() > 0) {
      const int64_t count = input.size() / result.size();
      for (Sum& sum : y) sum /= static_cast<Sum>(count);
    }
    return result;
  });
}

Tensor compute(const op::CumSum& sum, Inputs in, const TensorType& out) {
  const Lines lines(out.shape, sum.axis);
  return in_working_type(out.dtype, out.dtype, [&]<class T>(T) {
    using Sum = Accumulator<T>;
    Tensor result = in[0].to(dtype_of<Sum>()).clone();
    const auto y = result.values<Sum>();
    for (int64_t line = 0; line < lines.count(); ++line) {
      for (int64_t i = 1; i < lines.length; ++i) {
        y[lines.at(line, i)] = plus(y[lines.at(line, i)], y[lines.at(line, i - 1)]);
      }
    }
    return result;
  });
}

Tensor compute(const op::TopK& top, Inputs in, const TensorType& out) {
  const Lines from(in[0].shape(), top.axis);
  const Lines to(out.shape, top.axis);
  return in_working_type(out.dtype, DType::kI64, [&]<class T>(T) {
    const Tensor input = in[0].to(dtype_of<T>());
    const auto x = input.values<T>();
    // NaN counts as the largest, which keeps the order strict.
    const auto less = [](T a, T b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
    Tensor result(DType::kI64, out.shape);
    const auto y = result.values<int64_t>();
    std::vector<std::pair<T, int64_t>> order(from.length);
    for (int64_t line = 0; line < from.count(); ++line) {
      const int64_t start = from.at(line, 0);
      for (int64_t i = 0; i < from.length; ++i) order[i] = {x[start + i * from.inner], i};
      std::ranges::partial_sort(order, order.begin() + top.k, [&](const auto& a, const auto& b) {
        if (less(a.first, b.first)) return !top.largest;
        return less(b.first, a.first) ? top.largest : a.second < b.second;
      });
      for (int64_t i = 0; i < top.k; ++i) y[to.at(line, i)] = order[i].second;
    }
    return result;
  });
}

}  // namespace besra::reference
