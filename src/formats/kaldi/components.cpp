#include "formats/kaldi/components.hpp"

#include "core/text.hpp"

namespace besra::kaldi {
namespace {

using W = FrameWriter&;
using C = const Component&;
using X = const Frames&;

float real_or(C c, std::string_view tag, float fallback) {
  return c.fields.contains(tag) ? c[tag].real : fallback;
}

/// [frames, groups, size].
std::string in_groups(W w, X x, int64_t size) {
  require(size > 0 && x.columns % size == 0, "groups of {} do not fit {} columns", size, x.columns);
  return w.reshape(x.value, {0, x.columns / size, size});
}

Frames affine(W w, C c, X x) {
  return w.linear(x, c.matrix("<LinearParams>"), c.matrix("<BiasParams>"));
}
Frames same(W, C, X x) { return x; }

Frames normalize(W w, C c, X x) {
  const int64_t size = c.fields.contains("<BlockDim>") ? c["<BlockDim>"].whole : x.columns;
  const float target = real_or(c, "<TargetRms>", 1);
  const std::string groups = in_groups(w, x, size);
  const std::string mean =
      w.add("ReduceMean", {w.add("Mul", {groups, groups})}, {{"axes", Ints{2}}});
  constexpr float kFloor = 0x1p-66F;
  const std::string ratio =
      w.add("Sqrt", {w.add("Max", {w.affine(mean, 1 / (target * target)), w.scalar(kFloor)})});
  std::string y = w.add("Div", {groups, ratio});
  const bool with_log = c.fields.contains("<AddLogStddev>") && c["<AddLogStddev>"].whole != 0;
  if (with_log) y = w.concat({y, w.add("Log", {w.affine(ratio, target)})}, 2);
  return {w.reshape(y, {0, -1}), x.columns + (with_log ? x.columns / size : 0)};
}

Frames batch_norm(W w, C c, X x) {
  require(c["<Count>"].real > 0, "has no statistics");
  const Tensor scale = c.matrix("<StatsVar>").clone();
  for (float& value : scale.values<float>()) {
    value = c["<TargetRms>"].real / std::sqrt(std::max(value, 0.0F) + c["<Epsilon>"].real);
  }
  return w.by_column("Mul", w.by_column("Sub", x, c.matrix("<StatsMean>")), scale);
}

Frames scale_and_offset(W w, C c, X x) {
  // Kaldi keeps each scale this far from zero, to be able to undo it.
  constexpr float kLeast = 1e-4F;
  const Tensor scale = c.matrix("<Scales>").clone();
  for (float& value : scale.values<float>()) {
    if (std::abs(value) < kLeast) value = value >= 0 ? kLeast : -kLeast;
  }
  return w.by_column("Add", w.by_column("Mul", x, scale), c.matrix("<Offsets>"));
}

Frames p_norm(W w, C c, X x) {
  const int64_t outputs = c["<OutputDim>"].whole;
  const std::string groups = in_groups(w, x, x.columns / std::max<int64_t>(outputs, 1));
  return {w.add("ReduceL2", {groups}, {{"axes", Ints{2}}, {"keepdims", 0}}), outputs};
}

Frames product(W w, C c, X x) {
  const int64_t outputs = c["<OutputDim>"].whole;
  return {w.add("ReduceProd", {in_groups(w, x, outputs)}, {{"axes", Ints{1}}, {"keepdims", 0}}),
          outputs};
}

Frames permute(W w, C c, X x) {
  const Ints columns = to_vector<int64_t>(c.matrix("<ColumnMap>"));
  return {w.gather(x.value, w.ints(columns), 1), std::ssize(columns)};
}

Frames lstm(W w, C c, X x) {
  const Tensor& peepholes = c.matrix("<Params>");
  const int64_t cells = peepholes.shape()[1];
  require(x.columns == 5 * cells, ErrorCode::kUnsupported,
          "takes {} columns, not {}. Besra lacks masks for dropout", 5 * cells, x.columns);
  const auto part = [&](int index) { return w.part(x, index * cells, cells); };
  const auto [cell, output] =
      w.lstm_cell({part(0), part(1), part(2), part(3)}, part(4), peepholes, 0);
  return w.join({cell, output});
}

}  // namespace

const Value& Component::operator[](std::string_view tag) const {
  const auto found = fields.find(tag);
  require(found != fields.end(), "the component lacks {}", tag);
  return found->second;
}

const Tensor& Component::matrix(std::string_view tag) const {
  require(static_cast<bool>((*this)[tag].matrix), "{} is no matrix or vector", tag);
  return (*this)[tag].matrix;
}

Ints Component::time_offsets() const {
  return type == "Tdnn" ? to_vector<int64_t>(matrix("<TimeOffsets>")) : Ints{0};
}

int64_t Component::output_columns() const {
  if (fields.contains("<LinearParams>")) return matrix("<LinearParams>").shape()[0];
  if (type == "Linear") return matrix("<Params>").shape()[0];
  if (type == "LstmNonlinearity") return 2 * matrix("<Params>").shape()[1];
  for (const char* tag : {"<OutputDim>", "<Dim>", "<InputDim>"}) {
    if (fields.contains(tag)) return (*this)[tag].whole;
  }
  for (const char* tag : {"<Scales>", "<Bias>", "<ColumnMap>", "<Offsets>"}) {
    if (fields.contains(tag)) return matrix(tag).size();
  }
  return matrix("<Params>").size();
}

Component read_component(Stream& stream) {
  constexpr std::string_view kEnding = "Component>";
  const std::string_view opening = stream.token();
  require(opening.starts_with('<') && opening.ends_with(kEnding), "expected a component, not '{}'",
          printable(opening.substr(0, 40)));
  Component component{opening.substr(1, opening.size() - 1 - kEnding.size())};
  const std::string closing = fmt::format("</{}", opening.substr(1));
  with_context(printable(opening.substr(0, 60)), [&] {
    for (std::string_view tag = stream.token(); tag != closing; tag = stream.token()) {
      const bool listed = tag == "<TimeOffsets>" || tag == "<ColumnMap>";
      while (!stream.at_tag())
        component.fields.emplace(tag, listed ? stream.integer_list() : stream.value());
    }
  });
  return component;
}

Frames write_component(W writer, C component, X input) {
  static const std::map<std::string_view, Frames (*)(W, C, X)> kTypes{
      {"Affine", affine},
      {"BackpropTruncation",
       [](W w, C c, X x) {
         return Frames{w.affine(x.value, real_or(c, "<Scale>", 1)), x.columns};
       }},
      {"BatchNorm", batch_norm},
      {"ClipGradient", same},
      {"Dropout",
       [](W w, C c, X x) {
         return Frames{w.affine(x.value, 1 - c["<DropoutProportion>"].real), x.columns};
       }},
      {"ElementwiseProduct", product},
      {"FixedAffine", affine},
      {"FixedBias", [](W w, C c, X x) { return w.by_column("Add", x, c.matrix("<Bias>")); }},
      {"FixedScale", [](W w, C c, X x) { return w.by_column("Mul", x, c.matrix("<Scales>")); }},
      {"GeneralDropout", same},
      {"Linear", [](W w, C c, X x) { return w.linear(x, c.matrix("<Params>")); }},
      {"LogSoftmax", [](W w, C, X x) { return w.unary("LogSoftmax", x); }},
      {"LstmNonlinearity", lstm},
      {"NaturalGradientAffine", affine},
      {"NaturalGradientPerElementScale",
       [](W w, C c, X x) { return w.by_column("Mul", x, c.matrix("<Params>")); }},
      {"NoOp", same},
      {"Normalize", normalize},
      {"PerElementOffset",
       [](W w, C c, X x) { return w.by_column("Add", x, c.matrix("<Offsets>")); }},
      {"PerElementScale",
       [](W w, C c, X x) { return w.by_column("Mul", x, c.matrix("<Params>")); }},
      {"Permute", permute},
      {"Pnorm", p_norm},
      {"RectifiedLinear", [](W w, C, X x) { return w.unary("Relu", x); }},
      {"ScaleAndOffset", scale_and_offset},
      {"Sigmoid", [](W w, C, X x) { return w.unary("Sigmoid", x); }},
      {"Softmax", [](W w, C, X x) { return w.unary("Softmax", x); }},
      {"SpecAugmentTimeMask", same},
      {"Tanh", [](W w, C, X x) { return w.unary("Tanh", x); }},
      {"Tdnn", affine},
  };
  const auto found = kTypes.find(component.type);
  require(found != kTypes.end(), ErrorCode::kUnsupported, "Besra lacks the {}Component",
          printable(component.type));
  return found->second(writer, component, input);
}

}  // namespace besra::kaldi
