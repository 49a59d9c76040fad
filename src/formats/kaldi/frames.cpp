#include "formats/kaldi/frames.hpp"

namespace besra::kaldi {

Frames FrameWriter::linear(const Frames& x, const Tensor& matrix, const Tensor& bias) {
  const int64_t outputs = matrix.shape()[0];
  require(
      outputs > 0 && matrix.shape()[1] == x.columns && (bias.size() == 0 || bias.size() == outputs),
      "a matrix {} and {} biases do not fit an input of {} columns", matrix.shape(), bias.size(),
      x.columns);
  // As a convolution, which takes the matrix as it is. So the rounds of a loop all share it.
  const std::string y = add("Conv", {transpose(unsqueeze(x.value, {0, 1}), {0, 3, 1, 2}),
                                     weight(matrix.reshaped({outputs, x.columns, 1, 1})),
                                     bias.size() == 0 ? "" : weight(bias.reshaped({outputs}))});
  return {squeeze(transpose(y, {0, 2, 3, 1}), {0, 1}), outputs};
}

Frames FrameWriter::by_column(const char* type, const Frames& x, const Tensor& row) {
  require(row.size() > 0 && x.columns % row.size() == 0, "{} values do not fit {} columns",
          row.size(), x.columns);
  std::string all = weight(row.reshaped({1, row.size()}));
  if (row.size() < x.columns) all = add("Tile", {all, ints({1, x.columns / row.size()})});
  return {add(type, {x.value, all}), x.columns};
}

Frames FrameWriter::part(const Frames& x, int64_t first, int64_t count) {
  require(first >= 0 && count > 0 && first + count <= x.columns,
          "{} columns from {} on do not lie within {}", count, first, x.columns);
  return {slice(x.value, 1, first, first + count), count};
}

Frames FrameWriter::join(const std::vector<Frames>& parts) {
  if (parts.size() == 1) return parts[0];
  Names values;
  int64_t columns = 0;
  for (const Frames& each : parts) {
    values.push_back(each.value);
    columns += each.columns;
  }
  return {concat(values, 1), element_count({columns})};
}

std::string FrameWriter::clamped_rows(Name x, int64_t first, int64_t last) {
  const std::string count = extent(x, 0);
  const std::string rows =
      add("Range", {integer(first), add("Add", {count, integer(last)}), integer(1)});
  return gather(x, add("Max", {add("Min", {rows, add("Sub", {count, integer(1)})}), integer(0)}));
}

std::array<Frames, 2> FrameWriter::lstm_cell(const std::array<Frames, 4>& gates, const Frames& cell,
                                             const Tensor& peepholes, float cell_limit) {
  require(peepholes.shape() == Shape{3, cell.columns}, "peepholes {} do not fit {} cells",
          peepholes.shape(), cell.columns);
  const std::string all = weight(peepholes);
  const auto gate = [&](const Frames& sum, Name seen, int64_t row) {
    return add("Sigmoid",
               {add("Add", {sum.value, add("Mul", {seen, slice(all, 0, row, row + 1)})})});
  };
  const auto& [input, forget, candidate, output] = gates;
  std::string next =
      add("Add", {add("Mul", {gate(forget, cell.value, 1), cell.value}),
                  add("Mul", {gate(input, cell.value, 0), add("Tanh", {candidate.value})})});
  if (cell_limit > 0) next = clip(next, -cell_limit, cell_limit);
  return {{{next, cell.columns},
           {add("Mul", {gate(output, next, 2), add("Tanh", {next})}), cell.columns}}};
}

std::string FrameWriter::reversed(Name x) {
  return add("Slice", {x, ints({-1}), ints({-kEnd}), ints({0}), ints({-1})});
}

Names FrameWriter::scan(Names sequences, const std::vector<Shape>& states, bool backwards,
                        const Step& step) {
  Names arguments{extent(sequences.at(0), 0), ""};
  for (std::string& sequence : sequences) sequence = backwards ? reversed(sequence) : sequence;
  Network body{.inputs = {{fresh_name(), DType::kI64}, {fresh_name(), DType::kBool}}};
  Names current;
  for (const Shape& shape : states) {
    arguments.push_back(add("ConstantOfShape", {ints(shape)}));
    body.inputs.push_back({current.emplace_back(fresh_name())});
  }

  // The body is written here and then moved, so its weights stay outside the loop.
  const auto first_layer = std::ssize(network_.layers);
  const std::string start = reshape(body.inputs[0].name, {1});
  const std::string end = add("Add", {start, integer(1)});
  Names rows;
  for (const std::string& sequence : sequences)
    rows.push_back(add("Slice", {sequence, start, end}));
  Names made = step(rows, current);
  const auto count = static_cast<int>(made.size());
  made.insert(made.begin(), body.inputs[1].name);
  for (const std::string& value : made) body.outputs.push_back({add("Identity", {value})});
  body.layers.assign(network_.layers.begin() + first_layer, network_.layers.end());
  network_.layers.resize(first_layer);

  Names results = add_many("Loop", arguments, count,
                           {{"body", std::make_shared<const Network>(std::move(body))}});
  results.erase(results.begin(), results.begin() + std::ssize(states));
  for (std::string& result : results) {
    result = squeeze(result, {1});
    if (backwards) result = reversed(result);
  }
  return results;
}

}  // namespace besra::kaldi
