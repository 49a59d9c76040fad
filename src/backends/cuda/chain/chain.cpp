#include "backends/cuda/chain/chain.hpp"

#include "backends/cuda/chain/family.hpp"
#include "backends/cuda/driver/compiler.hpp"

namespace besra::cuda {
namespace {

constexpr std::array kChainFamilies{
    &chain::kTailFamily,
    &chain::kStemFamily,
    &chain::kStemPoolFamily,
    &chain::kTilesFamily,
};

const chain::Family& chain_family(const ConvTactic& tactic) {
  const auto* found = std::ranges::find(kChainFamilies, tactic.family, &chain::Family::id);
  require(found != kChainFamilies.end(), ErrorCode::kInternal, "no chain runs as {}",
          to_string(tactic));
  return **found;
}

bool is_taken_by(const chain::Family& family, const ChainProblem& problem,
                 const DeviceInfo& device) {
  const auto is_plain = [](const ChainLayer& layer) { return layer.problem.has_plain_pixels(); };
  return (family.maps_pixels || std::ranges::all_of(problem.layers, is_plain)) &&
         family.takes(problem, device);
}

/// Of the view's first `count` channels, as the layer number `reader` finds them.
std::vector<ChainPiece> pieces_of(const ChainProblem& problem, int reader, const ChainView& view,
                                  int count) {
  std::vector<ChainPiece> pieces;
  for (int done = 0; done < count; done += pieces.back().count) {
    ChainPiece piece{.first = done, .count = count - done};
    for (int index = 0; index < reader; ++index) {
      const ChainLayer& writer = problem.layers[index];
      if (writer.output.buffer != view.buffer) continue;
      const int filter = view.first + done - writer.output.first;
      if (filter < 0) piece.count = std::min(piece.count, -filter);
      if (filter < 0 || filter >= writer.filters()) continue;
      piece = {index, filter, std::min(count - done, writer.filters() - filter)};
      break;
    }
    pieces.push_back(piece);
  }
  return pieces;
}

}  // namespace

int ChainProblem::buffers() const {
  int last = -1;
  for (const ChainLayer& layer : layers) {
    last = std::max({last, layer.input.buffer, layer.output.buffer, layer.residual.buffer});
  }
  return last + 1;
}

std::vector<ChainPiece> ChainProblem::input_pieces(int layer) const {
  return pieces_of(*this, layer, layers[layer].input, layers[layer].channels());
}

std::vector<ChainPiece> ChainProblem::residual_pieces(int layer) const {
  const ChainLayer& own = layers[layer];
  return pieces_of(*this, layer, own.residual, own.has_residual() ? own.filters() : 0);
}

double ChainProblem::traffic() const {
  std::map<std::pair<int, int>, double> read;  // Several layers may read the same channels.
  double bytes = 0;
  for (int index = 0; index < size(); ++index) {
    const ChainLayer& layer = layers[index];
    const ConvProblem& problem = layer.problem;
    const auto pixels = static_cast<double>(extent_between(problem.output_shape(), 0, 3));
    const auto add = [&](const std::vector<ChainPiece>& pieces, ChainView view, DType dtype,
                         double count) {
      for (const ChainPiece& piece : pieces) {
        if (piece.layer != ChainPiece::kOutside) continue;
        double& known = read[{view.buffer, view.first + piece.first}];
        const double added = std::max(count * piece.count * size_of(dtype) - known, 0.0);
        known += added;
        bytes += added;
      }
    };
    const auto& [rows, columns] = problem.conv.window.size;
    add(input_pieces(index), layer.input, problem.input.dtype,
        std::min<double>(extent_between(problem.input_shape, 0, 3), pixels * rows * columns));
    add(residual_pieces(index), layer.residual, problem.residual.dtype,
        static_cast<double>(extent_between(problem.residual_shape(), 0, 3)));
    if (layer.is_stored) bytes += pixels * layer.filters() * size_of(problem.output.dtype);
  }
  return bytes;
}

std::string to_string(const ChainProblem& problem) {
  constexpr std::array kKinds{"", "max pool ", "interleave "};
  std::string text = "chain";
  for (const ChainLayer& layer : problem.layers) {
    fmt::format_to(std::back_inserter(text), " | {}{}, from {}:{} and {}:{} to {}:{}{}",
                   kKinds.at(layer.kind), to_string(layer.problem), layer.input.buffer,
                   layer.input.first, layer.residual.buffer, layer.residual.first,
                   layer.output.buffer, layer.output.first, layer.is_stored ? " stored" : "");
  }
  return text;
}

bool can_chain(const ChainProblem& problem, const DeviceInfo& device) {
  return std::ranges::any_of(kChainFamilies, [&](const chain::Family* family) {
    return is_taken_by(*family, problem, device);
  });
}

std::vector<chain::Candidate> chain::all_candidates(const ChainProblem& problem,
                                                    const DeviceInfo& device) {
  std::vector<Candidate> candidates;
  for (const Family* family : kChainFamilies) {
    if (!is_taken_by(*family, problem, device)) continue;
    std::ranges::move(family->candidates(problem, device), std::back_inserter(candidates));
  }
  return candidates;
}

std::vector<std::byte> pack_chain_weights(const ChainProblem& problem, const ConvTactic& tactic,
                                          std::span<const LayerConstants> constants) {
  return chain_family(tactic).pack(problem, tactic, constants);
}

std::string chain_packing_key(const ChainProblem& problem, const ConvTactic& tactic) {
  std::string key = to_string(problem) + to_string(ConvTactic{tactic.family, tactic.parameters});
  for (const ChainLayer& layer : problem.layers) {
    if (layer.kind == ChainLayer::kConv) key += conv_packing_key(layer.problem, {});
  }
  return fingerprint(key);
}

Launch chain_kernel(const ChainProblem& problem, const ConvTactic& tactic) {
  return chain_family(tactic).kernel(problem, tactic);
}

Launch chain_launch(const ChainProblem& problem, const ConvTactic& tactic,
                    const ChainAddresses& addresses, ConvOrder order) {
  Launch launch = chain_kernel(problem, tactic);
  launch.arguments = chain_family(tactic).arguments(problem, tactic, addresses, order);
  return launch;
}

}  // namespace besra::cuda
