#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.hpp"

namespace besra::transformers {

/// A checkpoint's floating-point tensors, by name.
///
/// A pattern is a run of a name's parts, between dots, as in "layers.#.mlp.fc1". A part '#' stands
/// for any number, and a leading '^' ties the run to the start of the name.
class Weights {
 public:
  /// `file` is what errors call them.
  Weights(std::map<std::string, Tensor> tensors, std::string file);
  virtual ~Weights() = default;
  Weights(const Weights&) = delete;
  Weights& operator=(const Weights&) = delete;

  /// In f32. Throws unless it is there, in that shape.
  virtual Tensor get(const std::string& name, const Shape& shape);
  bool has(const std::string& name) const { return entries_.contains(name); }
  /// For the few shapes that no config states. Throws if it is not there.
  Shape shape_of(const std::string& name) const;

  /// Replaces `pattern` in every name that holds it. Each '#' of `replacement` takes the next of
  /// the matched numbers. Versions 4 and 5 name some weights differently, and either may be in a
  /// file. Where the new name is taken, as by a tied copy, the weight that has it stays.
  void rename(std::string_view pattern, std::string_view replacement);
  /// Cuts each weight that matches into equal runs of rows, and names them as rename() would.
  void split(std::string_view pattern, const std::vector<std::string_view>& replacements);
  /// Says that the weights that match have no part in detection, such as those for training.
  void ignore(std::string_view pattern);
  /// Throws if a module that was read has weights that were neither read nor ignored, since the
  /// config then describes another model than the file holds.
  void check_all_read() const;

 private:
  struct Entry {
    Tensor tensor;
    std::string stored_name;
    bool read = false;
    bool ignored = false;
  };

  std::map<std::string, Entry> entries_;
  std::string file_;
};

}  // namespace besra::transformers
