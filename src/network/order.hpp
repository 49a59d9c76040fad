#pragma once

#include <string_view>
#include <vector>

#include "network/network.hpp"

namespace besra {

constexpr int64_t kUntyped = -2;

/// The values that a layer reads: its inputs, and what its subgraphs take from around them.
std::vector<std::string_view> reads_of(const Layer& layer);

/// Puts producers before consumers, and leaves an order that is right already as it is. Throws on
/// a cycle, and on a value that is defined twice.
void sort_layers(Network& network);

/// Without the layers and weights that no output needs. The inputs stay.
Network without_unused(Network network);

/// An output whose type is left for the reader of an ONNX file to work out.
inline TensorInfo untyped(std::string name) {
  return {.name = std::move(name), .shape = {kUntyped}};
}

/// The layer's name, or else its first output's.
const std::string& name_of(const Layer& layer);

/// As "node 'neck.cat2' (Concat)", for messages.
std::string describe(const Layer& layer);

}  // namespace besra
