#pragma once

// Layers over a matrix that has a row for each frame.

#include <functional>

#include "network/writer.hpp"

namespace besra::kaldi {

struct Frames {
  std::string value;
  int64_t columns = 0;
};

class FrameWriter : public Writer {
 public:
  /// Takes a row of each sequence and the states. Gives the new states, then its results.
  using Step = std::function<Names(const Names& rows, const Names& states)>;

  /// x matrix' + bias, where `bias` may be empty.
  Frames linear(const Frames& x, const Tensor& matrix, const Tensor& bias = {});
  /// Combines each column with its entry of `row`, which repeats if it is shorter.
  Frames by_column(const char* type, const Frames& x, const Tensor& row);
  Frames unary(const char* type, const Frames& x) { return {add(type, {x.value}), x.columns}; }
  Frames part(const Frames& x, int64_t first, int64_t count);
  Frames join(const std::vector<Frames>& parts);
  /// The rows from `first` up to `last` past the end, where the outermost rows repeat outside.
  std::string clamped_rows(Name x, int64_t first, int64_t last);
  /// One step of an LSTM: `gates` are the sums for i, f, g and o, and `peepholes` are [3, cells].
  /// Gives the new cell, limited to `cell_limit` if that is above 0, and the output.
  std::array<Frames, 2> lstm_cell(const std::array<Frames, 4>& gates, const Frames& cell,
                                  const Tensor& peepholes, float cell_limit);
  /// Runs `step` for each row, with states of these shapes that start at zero. Returns its results.
  Names scan(Names sequences, const std::vector<Shape>& states, bool backwards, const Step& step);

 private:
  std::string reversed(Name x);
};

}  // namespace besra::kaldi
