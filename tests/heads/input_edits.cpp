#include "input_edits.hpp"

namespace besra::test {
namespace {

using Ints = std::vector<int64_t>;

Tensor ints(const Ints& values) { return make_vector(values); }

}  // namespace

InputEdit::InputEdit(const Preprocess& fed, DType dtype, bool channels_last, bool is_open)
    : held_(fed), channels_last_(channels_last) {
  static int edits = 0;
  net_.set_scope(fmt::format("edit{}", ++edits));
  const int64_t height = is_open ? -1 : fed.size.height;
  const int64_t width = is_open ? -1 : fed.size.width;
  value_ = net_.input({fmt::format("pixels{}", edits), dtype,
                       channels_last ? Shape{1, height, width, 3} : Shape{1, 3, height, width}});
  if (dtype != DType::kF32) apply("Cast", {}, {{"to", int64_t{1}}});
}

void InputEdit::apply(const std::string& type, const std::vector<Tensor>& constants,
                      Attributes attributes) {
  std::vector<std::string> inputs{value_};
  for (const Tensor& constant : constants) inputs.push_back(constant ? net_.weight(constant) : "");
  value_ = net_.add(type, std::move(inputs), std::move(attributes));
}

Tensor InputEdit::per_channel(const Triple& values) const {
  return make_tensor<float>(channels_last_ ? Shape{3} : Shape{3, 1, 1},
                            {values.begin(), values.end()});
}

void InputEdit::set_layout(bool channels_last) {
  if (std::exchange(channels_last_, channels_last) == channels_last) return;
  apply("Transpose", {}, {{"perm", channels_last ? Ints{0, 2, 3, 1} : Ints{0, 3, 1, 2}}});
}

void InputEdit::swap_colors(unsigned spelling) {
  const std::vector<float> reversal{0, 0, 1, 0, 1, 0, 1, 0, 0};
  const int64_t axis = channel_axis();
  std::vector<std::string> planes;
  switch (spelling % 6) {
    case 0:
      apply("Gather", {ints({2, 1, 0})}, {{"axis", axis}});
      break;
    case 1:
      apply("Slice", {ints({-1}), ints({-4}), ints({axis}), ints({-1})});
      break;
    case 2:
      for (const int64_t c : {2, 1, 0}) {
        planes.push_back(
            net_.add("Slice", {value_, net_.ints({c}), net_.ints({c + 1}), net_.ints({axis})}));
      }
      break;
    case 3:
      for (const int64_t c : {2, 1, 0}) {
        const std::string plane =
            net_.add("Gather", {value_, net_.weight(make_scalar(c))}, {{"axis", axis}});
        planes.push_back(net_.add("Unsqueeze", {plane, net_.ints({axis})}));
      }
      break;
    case 4:
      set_layout(false);
      apply("Conv", {make_tensor({3, 3, 1, 1}, reversal)});
      break;
    default:
      set_layout(true);
      apply("MatMul", {make_tensor({3, 3}, reversal)});
  }
  if (!planes.empty()) value_ = net_.add("Concat", planes, {{"axis", axis}});
  held_.color = held_.color == ColorOrder::kRgb ? ColorOrder::kBgr : ColorOrder::kRgb;
  std::ranges::reverse(held_.mean);
  std::ranges::reverse(held_.std);
}

void InputEdit::normalize(const Triple& mean, const Triple& std, unsigned spelling) {
  Triple gain{};
  Triple bias{};
  Triple shift{};
  Triple divisor{};
  for (int c = 0; c < 3; ++c) {
    gain[c] = held_.std[c] / std[c];
    bias[c] = (held_.mean[c] - mean[c]) / std[c];
    shift[c] = (mean[c] - held_.mean[c]) / held_.std[c];
    divisor[c] = std[c] / held_.std[c];
  }
  const auto as_vector = [](const Triple& values) {
    return make_vector<float>({values.begin(), values.end()});
  };
  if (spelling % 4 == 0) {
    apply("Mul", {per_channel(gain)});
    apply("Add", {per_channel(bias)});
  } else if (spelling % 4 == 1) {
    apply("Sub", {per_channel(shift)});
    apply("Div", {per_channel(divisor)});
  } else if (spelling % 4 == 2) {
    set_layout(false);
    apply("Conv", {make_tensor<float>({3, 1, 1, 1}, {gain.begin(), gain.end()}), as_vector(bias)},
          {{"group", int64_t{3}}});
  } else {
    set_layout(false);
    apply("BatchNormalization",
          {as_vector(gain), as_vector(bias), as_vector({0, 0, 0}), as_vector({1, 1, 1})},
          {{"epsilon", 0.0F}});
  }
  held_.mean = mean;
  held_.std = std;
}

void InputEdit::resize(Size size, unsigned spelling) {
  set_layout(false);
  const Size from = std::exchange(held_.size, size);
  const int64_t right = size.width - from.width;
  const int64_t bottom = size.height - from.height;
  if (spelling % 4 == 3) {  // It crops where it is negative.
    return apply(
        "Pad", {ints({0, 0, bottom / 2, right / 2, 0, 0, bottom - bottom / 2, right - right / 2})});
  }
  const std::string mode = std::array{"linear", "nearest", "cubic"}[spelling % 4];
  apply("Resize", {{}, {}, ints({1, 3, size.height, size.width})}, {{"mode", mode}});
}

void InputEdit::change_nothing(unsigned spelling) {
  const auto [width, height] = held_.size;
  if (spelling % 3 == 0) return apply("Clip", {make_scalar(-1e4F), make_scalar(1e4F)});
  if (spelling % 3 == 1) return set_layout(!channels_last_);
  apply("Reshape", {ints(channels_last_ ? Ints{-1, 3} : Ints{1, 3, -1})});
  apply("Reshape", {ints(channels_last_ ? Ints{1, height, width, 3} : Ints{1, 3, height, width})});
}

Model InputEdit::before(Model model) && {
  set_layout(false);
  Network front = std::move(net_).finish();
  Network& network = model.network;
  front.layers.push_back(
      {.type = "Identity", .inputs = {value_}, .outputs = {network.inputs[0].name}});
  network.inputs[0] = front.inputs[0];
  network.weights.merge(front.weights);
  network.layers.insert(network.layers.begin(), front.layers.begin(), front.layers.end());
  return model;
}

}  // namespace besra::test
