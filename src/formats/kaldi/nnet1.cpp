// nnet1 is a plain chain of components.

#include <set>

#include "core/text.hpp"
#include "formats/kaldi/networks.hpp"

namespace besra::kaldi {
namespace {

/// What follows a component's type and sizes.
struct Content {
  std::map<std::string_view, float> options;
  std::vector<Tensor> matrices;

  const Tensor& operator[](std::size_t index) const {
    require(index < matrices.size(), "has only {} matrices and vectors", matrices.size());
    return matrices[index];
  }
};

Content read_content(Stream& stream, bool lists_integers) {
  // Old files do not mark a component's end, so any other tag is the next one's.
  static const std::set<std::string_view> kOptions{
      "<BiasLearnRateCoef>", "<CellClip>",      "<CellDiffClip>", "<CellDim>",
      "<ClipGradient>",      "<DiffClip>",      "<DropoutRate>",  "<DropoutRetention>",
      "<GradClip>",          "<LearnRateCoef>", "<MaxNorm>"};
  Content content;
  while (!stream.at_tag() || kOptions.contains(stream.next_token())) {
    const std::string_view option = stream.at_tag() ? stream.token() : "";
    const Value value = lists_integers ? stream.integer_list() : stream.value();
    if (value.matrix) content.matrices.push_back(value.matrix);
    content.options[option] = value.real;
  }
  if (stream.next_token() == "<!EndOfComponent>") stream.token();
  return content;
}

Frames splice(FrameWriter& w, const Frames& x, const Tensor& offsets) {
  std::vector<Frames> parts;
  for (const int offset : to_vector<int>(offsets)) {
    parts.push_back({w.clamped_rows(x.value, offset, offset), x.columns});
  }
  return w.join(parts);
}

/// Its matrices start at `first`: those of the input and of the recurrence, the bias, three
/// peepholes, and the projection.
Frames lstm(FrameWriter& w, const Frames& x, const Content& content, int first, bool backwards) {
  const Tensor& projection = content[first + 6];
  const int64_t outputs = projection.shape()[0];
  const int64_t cells = projection.shape()[1];
  std::vector<float> peepholes;
  for (int i = first + 3; i < first + 6; ++i) {
    std::ranges::copy(content[i].values<float>(), std::back_inserter(peepholes));
  }
  const Frames from_input = w.linear(x, content[first], content[first + 2]);
  require(std::ssize(peepholes) == 3 * cells && from_input.columns == 4 * cells,
          "its matrices do not fit {} cells", cells);
  const auto limit = content.options.find("<CellClip>");
  const auto step = [&](const Names& rows, const Names& states) {
    const Frames sums{
        w.add("Add", {rows[0], w.linear({states[1], outputs}, content[first + 1]).value}),
        4 * cells};
    const auto part = [&](int index) { return w.part(sums, index * cells, cells); };
    const auto [cell, output] = w.lstm_cell({part(1), part(2), part(0), part(3)},
                                            {states[0], cells}, make_tensor({3, cells}, peepholes),
                                            limit == content.options.end() ? 50 : limit->second);
    const std::string projected = w.linear(output, projection).value;
    return Names{cell.value, projected, projected};
  };
  return {w.scan({from_input.value}, {{1, cells}, {1, outputs}}, backwards, step)[0], outputs};
}

Frames write(FrameWriter& w, const std::string& type, const Content& content, const Frames& x) {
  if (type == "<affinetransform>") return w.linear(x, content[0], content[1]);
  if (type == "<lineartransform>") return w.linear(x, content[0]);
  if (type == "<addshift>") return w.by_column("Add", x, content[0]);
  if (type == "<rescale>") return w.by_column("Mul", x, content[0]);
  if (type == "<splice>") return splice(w, x, content[0]);
  if (type == "<sigmoid>") return w.unary("Sigmoid", x);
  if (type == "<tanh>") return w.unary("Tanh", x);
  if (type == "<softmax>") return w.unary("Softmax", x);
  if (type == "<dropout>") return x;
  if (type == "<lengthnormcomponent>") return {w.unit_length(x.value, {1}, 0), x.columns};
  if (type.starts_with("<lstmprojected")) return lstm(w, x, content, 0, false);
  require(type.starts_with("<blstmprojected"), ErrorCode::kUnsupported,
          "Besra lacks this component");
  return w.join({lstm(w, x, content, 0, false), lstm(w, x, content, 7, true)});
}

}  // namespace

Network import_nnet1(Stream& stream) {
  FrameWriter w;
  Frames x;
  for (std::string_view type = stream.token(); type != "</Nnet>"; type = stream.token()) {
    const std::string name = printable(type.substr(0, 40));
    w.set_scope(name);
    with_context(name, [&] {
      const int64_t outputs = stream.value().whole;
      const int64_t inputs = stream.value().whole;
      if (x.value.empty()) x = {w.input({"input", DType::kF32, {-1, inputs}}), inputs};
      require(inputs > 0 && inputs == x.columns, "takes {} columns, but is given {}", inputs,
              x.columns);
      const std::string kind = lowercase(type);
      x = write(w, kind, read_content(stream, kind == "<splice>"), x);
      require(x.columns == outputs, "gives {} columns, but declares {}", x.columns, outputs);
    });
  }
  require(!x.value.empty(), "the network has no components");
  w.output(x.value, {"output", DType::kF32, {-1, x.columns}});
  return std::move(w).finish();
}

}  // namespace besra::kaldi
