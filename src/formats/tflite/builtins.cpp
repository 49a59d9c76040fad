#include "formats/tflite/builtins.hpp"

namespace besra::tflite {
namespace {

/// By the number that TFLite's schema gives them.
std::map<int, Builtin> make_builtins() {
  // DEQUANTIZE and QUANTIZE are identities here: their tensors' codings do the work.
  // clang-format off
  static constexpr std::pair<int, const char*> kComputing[] = {
      {0, "Add"}, {1, "AvgPool"}, {3, "Conv2D"}, {4, "DepthwiseConv2D"}, {6, "Identity"},
      {8, "Floor"}, {9, "FullyConnected"}, {11, "L2Normalize"}, {13, "LRN"}, {14, "Sigmoid"},
      {18, "Mul"}, {19, "Relu"}, {20, "ReluN1To1"}, {21, "Relu6"}, {23, "ResizeBilinear"},
      {25, "Softmax"}, {28, "Tanh"}, {40, "Mean"}, {41, "Sub"}, {42, "Div"}, {47, "Exp"},
      {48, "TopKV2"}, {50, "LogSoftmax"}, {53, "Cast"}, {54, "Prelu"}, {55, "Maximum"},
      {56, "ArgMax"}, {57, "Minimum"}, {58, "Less"}, {59, "Neg"}, {61, "Greater"},
      {62, "GreaterEqual"}, {63, "LessEqual"}, {64, "Select"}, {66, "Sin"}, {67, "TransposeConv"},
      {71, "Equal"}, {72, "NotEqual"}, {73, "Log"}, {74, "Sum"}, {75, "Sqrt"}, {76, "Rsqrt"},
      {77, "Shape"}, {78, "Pow"}, {79, "ArgMin"}, {81, "Prod"}, {84, "LogicalOr"},
      {86, "LogicalAnd"}, {87, "LogicalNot"}, {90, "FloorDiv"}, {92, "Square"}, {93, "ZerosLike"},
      {94, "Fill"}, {95, "FloorMod"}, {96, "Range"}, {98, "LeakyRelu"}, {99, "SquaredDifference"},
      {101, "Abs"}, {104, "Ceil"}, {106, "AddN"}, {108, "Cos"}, {110, "Rank"}, {111, "Elu"},
      {114, "Identity"}, {116, "Round"}, {117, "HardSwish"}, {123, "SelectV2"},
      {126, "BatchMatMul"}, {150, "Gelu"}, {152, "Relu0To1"}, {158, "Sign"}};
  static constexpr std::pair<int, const char*> kMoving[] = {
      {2, "ConcatV2"}, {5, "DepthToSpace"}, {17, "MaxPool"}, {22, "Reshape"}, {26, "SpaceToDepth"},
      {34, "Pad"}, {36, "GatherV2"}, {37, "BatchToSpaceND"}, {38, "SpaceToBatchND"},
      {39, "Transpose"}, {43, "Squeeze"}, {45, "StridedSlice"}, {49, "Split"}, {60, "PadV2"},
      {65, "Slice"}, {69, "Tile"}, {70, "ExpandDims"}, {82, "Max"}, {83, "Pack"}, {88, "Unpack"},
      {89, "Min"}, {97, "ResizeNearestNeighbor"}, {100, "MirrorPad"}, {102, "SplitV"},
      {105, "ReverseV2"}, {107, "GatherNd"}, {130, "BroadcastTo"}};
  // clang-format on
  std::map<int, Builtin> builtins;
  for (const auto& [code, type] : kComputing) builtins[code] = {type};
  for (const auto& [code, type] : kMoving) builtins[code] = {.type = type, .moves = true};
  return builtins;
}

Attributes whole_numbers(std::initializer_list<std::pair<const char*, int64_t>> numbers) {
  Attributes attributes;
  for (const auto& [name, number] : numbers) attributes[name] = number;
  return attributes;
}

Attributes fused(const auto& options) {
  return whole_numbers({{"activation", options.activation()}});
}

Attributes window(const auto& options) {
  Attributes attributes = fused(options);
  attributes["padding"] = options.padding() != 0 ? "VALID" : "SAME";
  attributes["strides"] = Ints{1, options.stride_h(), options.stride_w(), 1};
  if constexpr (requires { options.dilation_h(); })
    attributes["dilations"] = Ints{1, options.dilation_h(), options.dilation_w(), 1};
  if constexpr (requires { options.filter_h(); })
    attributes["ksize"] = Ints{1, options.filter_h(), options.filter_w(), 1};
  return attributes;
}

Attributes resizing(const auto& options) {
  return whole_numbers({{"align_corners", options.align_corners()},
                        {"half_pixel_centers", options.half_pixel_centers()}});
}

Ints widened(const flatbuffers::Vector<int>* list) {
  const std::vector<int> numbers = numbers_of(list);
  return {numbers.begin(), numbers.end()};
}

}  // namespace

const Builtin& builtin_of(int code) {
  static const std::map<int, Builtin> kBuiltins = make_builtins();
  static const std::map<int, const char*> kRefused{{16, "LSTM"},
                                                   {44, "UNIDIRECTIONAL_SEQUENCE_LSTM"},
                                                   {109, "WHERE"},
                                                   {118, "IF"},
                                                   {119, "WHILE"},
                                                   {120, "NON_MAX_SUPPRESSION_V4"},
                                                   {121, "NON_MAX_SUPPRESSION_V5"},
                                                   {122, "SCATTER_ND"},
                                                   {124, "DENSIFY"},
                                                   {132, "CONV_3D"}};
  require(kBuiltins.contains(code), ErrorCode::kUnsupported,
          "Besra lacks TFLite's built-in operator {}",
          kRefused.contains(code) ? kRefused.at(code) : std::to_string(code));
  return kBuiltins.at(code);
}

Attributes attributes_of(const schema::Operator& entry) {
  if (const auto* o = entry.options_as_Conv2D()) return window(*o);
  if (const auto* o = entry.options_as_DepthwiseConv2D()) return window(*o);
  if (const auto* o = entry.options_as_TransposeConv()) return window(*o);
  if (const auto* o = entry.options_as_Pool2D()) return window(*o);
  if (const auto* o = entry.options_as_Add()) return fused(*o);
  if (const auto* o = entry.options_as_Sub()) return fused(*o);
  if (const auto* o = entry.options_as_Mul()) return fused(*o);
  if (const auto* o = entry.options_as_Div()) return fused(*o);
  if (const auto* o = entry.options_as_L2Norm()) return fused(*o);
  if (const auto* o = entry.options_as_ResizeBilinear()) return resizing(*o);
  if (const auto* o = entry.options_as_ResizeNearest()) return resizing(*o);
  if (const auto* o = entry.options_as_FullyConnected())
    return whole_numbers({{"activation", o->activation()},
                          {"shuffled", o->weights_format()},
                          {"keep_dims", o->keep_num_dims()}});
  if (const auto* o = entry.options_as_Concatenation())
    return whole_numbers({{"axis", o->axis()}, {"activation", o->activation()}});
  if (const auto* o = entry.options_as_SpaceToDepth())
    return whole_numbers({{"block_size", o->block_size()}});
  if (const auto* o = entry.options_as_DepthToSpace())
    return whole_numbers({{"block_size", o->block_size()}});
  if (const auto* o = entry.options_as_Gather())
    return whole_numbers({{"axis", o->axis()}, {"batch_dims", o->batch_dims()}});
  if (const auto* o = entry.options_as_Reducer())
    return whole_numbers({{"keep_dims", o->keep_dims()}});
  if (const auto* o = entry.options_as_StridedSlice())
    return whole_numbers({{"begin_mask", o->begin_mask()},
                          {"end_mask", o->end_mask()},
                          {"ellipsis_mask", o->ellipsis_mask()},
                          {"new_axis_mask", o->new_axis_mask()},
                          {"shrink_axis_mask", o->shrink_axis_mask()},
                          {"offset", o->offset()}});
  if (const auto* o = entry.options_as_Split())
    return whole_numbers({{"num_split", o->num_splits()}});
  if (const auto* o = entry.options_as_SplitV())
    return whole_numbers({{"num_split", o->num_splits()}});
  if (const auto* o = entry.options_as_Pack()) return whole_numbers({{"axis", o->axis()}});
  if (const auto* o = entry.options_as_Unpack())
    return whole_numbers({{"num", o->num()}, {"axis", o->axis()}});
  if (const auto* o = entry.options_as_BatchMatMul())
    return whole_numbers({{"adj_x", o->adj_x()}, {"adj_y", o->adj_y()}});
  if (const auto* o = entry.options_as_Gelu())
    return whole_numbers({{"approximate", o->approximate()}});
  if (const auto* o = entry.options_as_Softmax()) return {{"beta", o->beta()}};
  if (const auto* o = entry.options_as_LeakyRelu()) return {{"alpha", o->alpha()}};
  if (const auto* o = entry.options_as_Reshape()) return {{"new_shape", widened(o->new_shape())}};
  if (const auto* o = entry.options_as_Squeeze())
    return {{"squeeze_dims", widened(o->squeeze_dims())}};
  if (const auto* o = entry.options_as_MirrorPad())
    return {{"mode", o->mode() != 0 ? "SYMMETRIC" : "REFLECT"}};
  if (const auto* o = entry.options_as_LocalResponse())
    return {{"depth_radius", int64_t{o->radius()}},
            {"bias", o->bias()},
            {"alpha", o->alpha()},
            {"beta", o->beta()}};
  return {};
}

}  // namespace besra::tflite
