#pragma once

// What four columns of an output are, to judge by how the graph makes them.

#include "heads/family.hpp"
#include "heads/geometry.hpp"
#include "heads/table.hpp"

namespace besra::heads {

/// One candidate of a table, seen loosely. Where the graph picks rows, the tracer chooses it.
struct Sample {
  const Tracer* tracer = nullptr;
  int64_t row = 0;

  Formula at(const Table& table, int64_t column) const {
    return tracer->formula(table.at(row, column));
  }
};

/// Looks at candidates from all over a table.
class Sampler {
 public:
  explicit Sampler(const LoweredModel& lowered);

  Size input() const { return input_; }
  /// The one that takes the first row at each pick.
  const Tracer& tracer() const { return tracers_.front(); }
  std::vector<Sample> samples(const Table& table) const;
  /// Whether the data decides which candidate a row of the table holds.
  bool is_picked(const Table& table) const;

  /// The cell that a sample of the table stands for. Where the table's own making hides that, as a
  /// dynamically quantised layer does, the scores of the same row show it.
  std::optional<std::pair<ValueId, Pixel>> cell_of(const Sample& sample, const Table& table,
                                                   int64_t column) const;

 private:
  Size input_;
  std::vector<ValueId> outputs_;
  std::vector<Tracer> tracers_;
};

/// What coordinates are measured in.
struct Units {
  Decoding::Space space = Decoding::Space::kInputPixels;
  float unit_x = 1;  ///< In pixels: 1, or the input's size for fractions.
  float unit_y = 1;
  bool operator==(const Units&) const = default;
};

inline Units fractions_in(Size input) {
  return {.unit_x = static_cast<float>(input.width), .unit_y = static_cast<float>(input.height)};
}

struct BoxForm {
  enum Source {
    kUnknown,  ///< The rest is then not known either.
    kCells,    ///< The boxes follow the cells of feature maps across the input.
    kQueries,  ///< Their centres and sizes are sigmoids, as a detection transformer's.
  };

  Source source = kUnknown;
  BoxCoding coding;  ///< Of the columns as they are.
  Units units;
  Sizing sizing = Sizing::kOther;
  int bins = 1;
  bool anchored = false;     ///< A cell has several boxes.
  bool from_corner = false;  ///< Distances start at a cell's corner, not at its middle.

  // What can still be seen of columns of an unknown form:
  bool is_raw = false;         ///< They are the four channels of a convolution.
  bool seems_corners = false;  ///< The last two exceed the first two, whatever the head gives.
  /// Why the form is unknown, if the columns are seen to be boxes of no form that Besra reads.
  std::string problem;
};

BoxForm find_box_form(const Sampler& sampler, const Table& boxes);

/// The units of two columns x and y that follow the cells of feature maps.
std::optional<Units> find_point_units(const Sampler& sampler, const Table& points);

}  // namespace besra::heads
