#include "formats/tflite/builtins.hpp"

namespace besra::tflite {
namespace {

using Option = Builtin::Option;
using enum Option::Type;

/// By the number that TFLite's schema gives them.
std::map<int, Builtin> make_builtins() {
  constexpr Option kActivation{"activation", kByte};
  constexpr Option kPadding{"valid", kByte};
  constexpr Option kStrideX{"stride_x", kInt};
  constexpr Option kStrideY{"stride_y", kInt};
  constexpr Option kDilationX{"dilation_x", kInt, 1};
  constexpr Option kDilationY{"dilation_y", kInt, 1};
  constexpr Option kAxis{"axis", kInt};
  constexpr Option kKeep{"keep_dims", kByte};
  constexpr Option kCorners{"align_corners", kByte};
  constexpr Option kCentres{"half_pixel_centers", kByte};
  constexpr bool kMoves = true;
  const std::vector<Option> pool{kPadding,         kStrideX,         kStrideY,
                                 {"size_x", kInt}, {"size_y", kInt}, kActivation};
  std::map<int, Builtin> builtins{
      {0, {"Add", {kActivation}}},
      {1, {"AvgPool", pool}},
      {2, {"ConcatV2", {kAxis, kActivation}, kMoves}},
      {3, {"Conv2D", {kPadding, kStrideX, kStrideY, kActivation, kDilationX, kDilationY}}},
      {4,
       {"DepthwiseConv2D",
        {kPadding, kStrideX, kStrideY, {}, kActivation, kDilationX, kDilationY}}},
      {5, {"DepthToSpace", {{"block_size", kInt}}, kMoves}},
      {9, {"FullyConnected", {kActivation, {"shuffled", kByte}, kKeep}}},
      {11, {"L2Normalize", {kActivation}}},
      {13,
       {"LRN", {{"depth_radius", kInt}, {"bias", kFloat}, {"alpha", kFloat}, {"beta", kFloat}}}},
      {17, {"MaxPool", pool, kMoves}},
      {18, {"Mul", {kActivation}}},
      {22, {"Reshape", {{"new_shape", kInts}}, kMoves}},
      {23, {"ResizeBilinear", {{}, {}, kCorners, kCentres}}},
      {25, {"Softmax", {{"beta", kFloat}}}},
      {26, {"SpaceToDepth", {{"block_size", kInt}}, kMoves}},
      {36, {"GatherV2", {kAxis, {"batch_dims", kInt}}, kMoves}},
      {40, {"Mean", {kKeep}}},
      {41, {"Sub", {kActivation}}},
      {42, {"Div", {kActivation}}},
      {43, {"Squeeze", {{"squeeze_dims", kInts}}, kMoves}},
      {45,
       {"StridedSlice",
        {{"begin_mask", kInt},
         {"end_mask", kInt},
         {"ellipsis_mask", kInt},
         {"new_axis_mask", kInt},
         {"shrink_axis_mask", kInt},
         {"offset", kByte}},
        kMoves}},
      {49, {"Split", {{"num_split", kInt}}, kMoves}},
      {67, {"TransposeConv", {kPadding, kStrideX, kStrideY, kActivation}}},
      {74, {"Sum", {kKeep}}},
      {81, {"Prod", {kKeep}}},
      {82, {"Max", {kKeep}, kMoves}},
      {83, {"Pack", {{}, kAxis}, kMoves}},
      {88, {"Unpack", {{"num", kInt}, kAxis}, kMoves}},
      {89, {"Min", {kKeep}, kMoves}},
      {97, {"ResizeNearestNeighbor", {kCorners, kCentres}, kMoves}},
      {98, {"LeakyRelu", {{"alpha", kFloat}}}},
      {100, {"MirrorPad", {{"symmetric", kByte}}, kMoves}},
      {102, {"SplitV", {{"num_split", kInt}}, kMoves}},
      {126, {"BatchMatMul", {{"adj_x", kByte}, {"adj_y", kByte}}}},
      {150, {"Gelu", {{"approximate", kByte}}}},
  };
  // DEQUANTIZE and QUANTIZE are identities here: their tensors' codings do the work.
  static constexpr std::pair<int, const char*> kComputing[] = {
      {6, "Identity"},    {8, "Floor"},       {14, "Sigmoid"},      {19, "Relu"},
      {20, "ReluN1To1"},  {21, "Relu6"},      {28, "Tanh"},         {47, "Exp"},
      {48, "TopKV2"},     {50, "LogSoftmax"}, {53, "Cast"},         {54, "Prelu"},
      {55, "Maximum"},    {56, "ArgMax"},     {57, "Minimum"},      {58, "Less"},
      {59, "Neg"},        {61, "Greater"},    {62, "GreaterEqual"}, {63, "LessEqual"},
      {64, "Select"},     {66, "Sin"},        {71, "Equal"},        {72, "NotEqual"},
      {73, "Log"},        {75, "Sqrt"},       {76, "Rsqrt"},        {77, "Shape"},
      {78, "Pow"},        {79, "ArgMin"},     {84, "LogicalOr"},    {86, "LogicalAnd"},
      {87, "LogicalNot"}, {90, "FloorDiv"},   {92, "Square"},       {93, "ZerosLike"},
      {94, "Fill"},       {95, "FloorMod"},   {96, "Range"},        {99, "SquaredDifference"},
      {101, "Abs"},       {104, "Ceil"},      {106, "AddN"},        {108, "Cos"},
      {110, "Rank"},      {111, "Elu"},       {114, "Identity"},    {116, "Round"},
      {117, "HardSwish"}, {123, "SelectV2"},  {152, "Relu0To1"},    {158, "Sign"}};
  static constexpr std::pair<int, const char*> kMoving[] = {
      {34, "Pad"},        {37, "BatchToSpaceND"}, {38, "SpaceToBatchND"}, {39, "Transpose"},
      {60, "PadV2"},      {65, "Slice"},          {69, "Tile"},           {70, "ExpandDims"},
      {105, "ReverseV2"}, {107, "GatherNd"},      {130, "BroadcastTo"}};
  for (const auto& [code, type] : kComputing) builtins[code] = {type};
  for (const auto& [code, type] : kMoving) builtins[code] = {type, {}, kMoves};
  return builtins;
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

Attributes attributes_of(const Builtin& builtin, const FlatTable& options) {
  Attributes attributes;
  for (int slot = 0; slot < std::ssize(builtin.options); ++slot) {
    const auto& [name, type, fallback] = builtin.options[slot];
    if (type == kByte) attributes[name] = int64_t{options.scalar<std::uint8_t>(slot)};
    if (type == kInt) attributes[name] = int64_t{options.scalar<int>(slot, fallback)};
    if (type == kFloat) attributes[name] = options.scalar<float>(slot);
    if (type == kInts)
      attributes[name] = to_vector<int64_t>(make_vector(options.scalars<int>(slot)));
  }
  const auto number = [&](const std::string& name) { return std::get<int64_t>(attributes[name]); };
  for (const auto& [pair, list] : {std::pair<std::string, const char*>{"stride", "strides"},
                                   {"dilation", "dilations"},
                                   {"size", "ksize"}}) {
    if (!attributes.contains(pair + "_x")) continue;
    attributes[list] = Ints{1, number(pair + "_y"), number(pair + "_x"), 1};
  }
  if (attributes.contains("valid")) attributes["padding"] = number("valid") != 0 ? "VALID" : "SAME";
  if (attributes.contains("symmetric") && number("symmetric") != 0)
    attributes["mode"] = "SYMMETRIC";
  return attributes;
}

}  // namespace besra::tflite
