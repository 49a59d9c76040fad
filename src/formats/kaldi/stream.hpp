#pragma once

// Kaldi's streams of tokens and values, in their binary or their text form.

#include "core/tensor.hpp"

namespace besra::kaldi {

/// A binary scalar does not say whether it is whole, so both readings are kept.
struct Value {
  int64_t whole = 0;  ///< Also a flag.
  float real = 0;
  Tensor matrix;  ///< f32. A vector is one row. No tensor for a scalar.
};

class Stream {
 public:
  explicit Stream(std::string_view data);

  /// Takes the mark that starts a binary object, and reads in the form that it finds.
  void start_object();
  bool binary() const { return binary_; }
  bool at_end() { return peek() < 0; }
  bool at_tag() { return peek() == '<'; }
  std::string_view token();
  std::string_view next_token() const { return Stream(*this).token(); }
  void expect(std::string_view tag);
  /// The rest of the line, without its end.
  std::string_view line();
  void skip_past(std::string_view tag);
  Value value();
  /// In the binary form only the reader can know that one comes.
  Value integer_list();
  /// "line 7" or "byte 300".
  std::string place() const;

 private:
  int peek();
  std::string_view take(std::size_t count);
  template <class T>
  T raw();
  int64_t extent();
  Value binary_scalar();
  Tensor binary_matrix(std::string_view kind);
  Tensor compressed_matrix(std::string_view kind);
  Tensor text_matrix();

  std::string_view data_;
  std::size_t at_ = 0;
  bool binary_ = false;
};

}  // namespace besra::kaldi
