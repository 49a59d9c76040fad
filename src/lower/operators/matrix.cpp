// Operators that come down to matrix products.
#include "core/text.hpp"
#include "lower/operators.hpp"

namespace besra::lowering {
namespace {

Operand gemm(Context& c) {
  c.ignore({"broadcast"});  // Opset 6 asked for what is now always done.
  const Operand product = scaled_product(c, c[0], c[1]);
  const float beta = c.real("beta", 1);
  return c.has(2) && beta != 0 ? product + c[2] * beta : product;
}

Operand fused_matmul(Context& c) {
  // The flag moves the first axis to just before the last.
  const auto operand = [&](int index, const char* flag) {
    const int rank = c[index].rank();
    if (!c.flag(flag) || rank < 3) return c[index];
    Axes order = axes_between(0, rank);
    std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    return transpose(c[index], order);
  };
  return scaled_product(c, operand(0, "transBatchA"), operand(1, "transBatchB"));
}

/// A value with a letter for each axis. The axes of an ellipsis are the digits, from the last.
struct Term {
  Operand value;
  std::string letters;

  int axis(char letter) const { return static_cast<int>(letters.find(letter)); }
};

bool has(std::string_view letters, char letter) {
  return letters.find(letter) != std::string::npos;
}

std::string expand_ellipsis(std::string letters, int64_t count) {
  constexpr std::string_view kDigits = "76543210";
  const std::size_t place = letters.find("...");
  if (place == std::string::npos || count < 0) return letters;
  return letters.replace(place, 3, kDigits.substr(kDigits.size() - count));
}

Term sum_over(Term term, int axis) {
  term.letters.erase(axis, 1);
  return {squeeze(reduce(op::Reduce::kSum, term.value, {axis}), {axis}), term.letters};
}

/// Takes the diagonal where a letter repeats, and sums over the letters that are not `needed`.
Term reduced(Term term, std::string_view needed) {
  for (int axis = term.value.rank() - 1; axis >= 0; --axis) {
    const int first = term.axis(term.letters[axis]);
    if (first != axis) {
      const auto places = [&](int along) {
        return along_axis(iota(term.value.emitter(), term.value.extent(along)), along,
                          term.value.rank());
      };
      term.value = select(equal(places(first), places(axis)), term.value, like(term.value, 0));
    }
    if (first != axis || !has(needed, term.letters[axis])) term = sum_over(term, axis);
  }
  return term;
}

Operand arranged(const Term& term, std::string_view letters) {
  Axes order;
  for (const char letter : letters) order.push_back(term.axis(letter));
  return transpose(term.value, order);
}

/// One matrix product, which sums over the letters that both have and are not `needed`.
Term contract(const Term& a, const Term& b, std::string_view needed) {
  std::string batch;
  std::string rows;
  std::string inner;
  std::string columns;
  for (const char letter : a.letters)
    (!has(b.letters, letter) ? rows : has(needed, letter) ? batch : inner) += letter;
  for (const char letter : b.letters) {
    if (!has(a.letters, letter)) columns += letter;
  }
  const auto extents = [](const Term& term, std::string_view letters) {
    Shape shape;
    for (const char letter : letters) shape.push_back(term.value.extent(term.axis(letter)));
    return shape;
  };
  const auto matrices = [&](const Term& term, const std::string& down, const std::string& across) {
    Shape shape = extents(term, batch);
    shape.insert(shape.end(),
                 {element_count(extents(term, down)), element_count(extents(term, across))});
    return reshape(cast(arranged(term, batch + down + across), DType::kF32), shape);
  };
  const Operand product = matmul(matrices(a, rows, inner), matrices(b, inner, columns));
  Shape shape(product.shape().begin(), product.shape().end() - 2);
  std::ranges::copy(extents(a, rows), std::back_inserter(shape));
  std::ranges::copy(extents(b, columns), std::back_inserter(shape));
  return {cast(reshape(product, shape), a.value.dtype()), batch + rows + columns};
}

/// Without an arrow: the ellipsis, then the letters that stand once, in order.
std::string implied_output(std::string_view inputs) {
  std::string letters;
  for (const char letter : inputs) {
    if (letter != ',' && letter != '.' && std::ranges::count(inputs, letter) == 1)
      letters += letter;
  }
  std::ranges::sort(letters);
  return "..." + letters;
}

Operand einsum(Context& c) {
  constexpr std::size_t kLongestEquation = 256;
  std::string equation = c.text("equation");
  std::erase(equation, ' ');
  const std::string wrong =
      fmt::format("the equation '{}' does not fit its inputs", printable(equation));
  const std::size_t arrow = equation.find("->");
  const std::string inputs = equation.substr(0, arrow);
  require(
      equation.size() <= kLongestEquation && std::ranges::count(inputs, ',') + 1 == c.input_count(),
      "{}", wrong);

  std::vector<Term> terms;
  int64_t ellipsis = 0;
  std::size_t start = 0;
  for (const Operand& value : c.inputs()) {
    const std::string letters = inputs.substr(start, inputs.find(',', start) - start);
    start += letters.size() + 1;
    const int64_t count =
        value.rank() - std::ranges::count_if(letters, [](char l) { return l != '.'; });
    terms.push_back({value, expand_ellipsis(letters, count)});
    require(std::ssize(terms.back().letters) == value.rank(), "{}", wrong);
    ellipsis = std::max(ellipsis, count);
  }
  const std::string output = expand_ellipsis(
      arrow == std::string::npos ? implied_output(inputs) : equation.substr(arrow + 2), ellipsis);

  Term result = terms.front();
  for (std::size_t next = 1; next < terms.size(); ++next) {
    std::string later = output;
    for (std::size_t i = next + 1; i < terms.size(); ++i) later += terms[i].letters;
    const Term left = reduced(result, later + terms[next].letters);
    result = contract(left, reduced(terms[next], later + left.letters), later);
  }
  result = reduced(result, output);
  require(std::ranges::is_permutation(result.letters, output), "{}", wrong);
  return arranged(result, output);
}

}  // namespace

Operand scaled_product(Context& c, const Operand& a, const Operand& b) {
  const Operand left = c.flag("transA") ? transpose_matrices(a) : a;
  const Operand right = c.flag("transB") ? transpose_matrices(b) : b;
  return matmul(left, right) * c.real("alpha", 1);
}

OperatorTable matrix_operators() {
  return {
      {"Einsum", einsum},
      {"Gemm", gemm},
      {"MatMul", [](Context& c) { return matmul(c[0], c[1]); }},
      {"com.microsoft.FusedMatMul", fused_matmul},
  };
}

}  // namespace besra::lowering
