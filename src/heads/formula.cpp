#include "heads/trace.hpp"

namespace besra::heads {

Formula::Formula(double constant) { add({}, constant); }

double Formula::constant() const {
  const auto found = terms_.find({});
  return found == terms_.end() ? 0 : found->second;
}

const std::pair<const Formula::Product, double>* Formula::only_term() const {
  return terms_.size() == terms_.count({}) + 1 ? &*terms_.rbegin() : nullptr;
}

std::optional<Atom> Formula::as_atom() const {
  if (terms_.size() != 1) return std::nullopt;
  const auto& [product, coefficient] = *terms_.begin();
  if (product.size() != 1 || std::abs(coefficient - 1) > 1e-6) return std::nullopt;
  return product.front();
}

std::vector<Atom> Formula::atoms() const {
  std::vector<Atom> all;
  for (const auto& [product, coefficient] : terms_) {
    all.insert(all.end(), product.begin(), product.end());
  }
  return all;
}

double Formula::weight() const {
  double sum = -constant();
  for (const auto& [product, coefficient] : terms_) sum += coefficient;
  return sum;
}

bool Formula::is_squashed() const {
  return !is_constant() && std::ranges::all_of(atoms(), [](const Atom& atom) {
    return atom.kind == Atom::kSigmoid || atom.kind == Atom::kSoftmax;
  });
}

void Formula::add(const Product& product, double coefficient) {
  const double sum = terms_[product] += coefficient;
  // Terms that cancel leave the rounding of their f32 constants behind.
  if (std::abs(sum) <= 1e-6 * std::abs(coefficient)) terms_.erase(product);
}

Formula Formula::operator+(const Formula& other) const {
  Formula sum = *this;
  for (const auto& [product, coefficient] : other.terms_) sum.add(product, coefficient);
  return sum;
}

Formula Formula::operator*(const Formula& other) const {
  Formula result;
  for (const auto& [left, a] : terms_) {
    for (const auto& [right, b] : other.terms_) {
      Product product;
      std::ranges::merge(left, right, std::back_inserter(product));
      result.add(product, a * b);
    }
  }
  return result;
}

}  // namespace besra::heads
