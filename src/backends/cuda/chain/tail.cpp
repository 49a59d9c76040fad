#include "backends/cuda/chain/tail.hpp"

namespace besra::cuda::chain {
namespace {

using conv::Geometry;

constexpr int kMostSpan = 256;
/// Of what a warpgroup holds as operands of one product: 72 registers.
constexpr int kMostHeldBytes = 576;
constexpr int kTailAddressRegisters = 26;

bool is_dense_conv(const ChainLayer& layer) {
  return layer.kind == ChainLayer::kConv && layer.problem.conv.groups == 1;
}

bool is_unpadded_1x1(const ChainLayer& layer) {
  const op::Window& window = layer.problem.conv.window;
  return is_dense_conv(layer) && window == op::Window{.stride = window.stride};
}

bool is_pointwise(const ChainLayer& layer) {
  return is_unpadded_1x1(layer) && layer.problem.conv.window.stride == std::array{1, 1};
}

bool is_from_outside(const std::vector<ChainPiece>& pieces) {
  return std::ranges::count(pieces, ChainPiece::kOutside, &ChainPiece::layer) == std::ssize(pieces);
}

bool is_all_of(const ChainProblem& problem, const ChainPiece& piece, int layer) {
  return piece.layer == layer && piece.count == problem.layers[layer].filters();
}

/// Whether lanes can load these channels 16 bytes at a time, and hold them.
bool can_hold(const ChainLayer& layer, const ChainPiece& piece) {
  const ConvOperand& input = layer.problem.input;
  const auto bytes = static_cast<int>(size_of(input.dtype));
  return input.aligned && input.pixel_stride * bytes % 16 == 0 && piece.first * bytes % 16 == 0 &&
         piece.count * bytes % 16 == 0 && piece.count * bytes <= kMostHeldBytes;
}

bool takes_tail(const ChainProblem& problem, const DeviceInfo& device) {
  return device.has_wgmma && TailRoles::of(problem) &&
         conv::wgmma_can_run(Geometry(problem.layers[0].problem));
}

/// Where the byte at `place` among a product's operands lies in a row of `bytes`: see Operands.
int byte_at(int place, int bytes) {
  const int group = place / 64 * 64;
  const int run = std::min(64, bytes - group) / 4;
  return group + place % 16 / 4 * run + (place - group) / 16 * 4 + place % 4;
}

/// Channels that the kernel holds as one row of operands.
struct HeldChannels {
  int first, count, bytes;
};

void pack_product(std::vector<std::uint16_t>& packed, const TailLayer& layer,
                  const conv::Weights& weights, int first_filter, const HeldChannels& held) {
  const int size = layer.geometry.input.bytes;
  const int run = 8 / layer.geometry.output.bytes;
  for (int step = 0; step < held.bytes; step += 32) {
    conv::pack_wgmma_step(packed, layer.span, [&](int row, int index) -> std::uint16_t {
      const int byte = byte_at(step + 2 * index, held.bytes);
      if (byte >= held.count * size) return 0;
      return weights.bits_at(0, first_filter + conv::filter_of_column(row, layer.span / 8, run),
                             held.first * size + byte, 0);
    });
  }
}

void pack_constants(std::vector<float>& packed, const TailLayer& layer,
                    const conv::Weights& weights) {
  const int run = 8 / layer.geometry.output.bytes;
  for (int chunk = 0; chunk < layer.chunks; ++chunk) {
    std::vector<float> rows;
    const int first = chunk * layer.span;
    weights.append_constants(rows, first, layer.geometry.filters - first, layer.span);
    for (int quarter = 0; quarter < 4; ++quarter) {
      const std::size_t end = packed.size() + layer.constant_pitch();
      for (int at = 0; at < std::ssize(rows) / 4; ++at) {
        const int own = at % (layer.span / 4);
        const int column = own / 2 * 8 + 2 * quarter + own % 2;
        packed.push_back(
            rows[4 * (at - own) + conv::filter_of_column(column, layer.span / 8, run)]);
      }
      packed.resize(end);
    }
  }
}

std::vector<std::byte> pack_tail(const ChainProblem& problem, const ConvTactic& tactic,
                                 std::span<const LayerConstants> constants) {
  const TailPlan plan(problem, conv::parameters_of<Tail>(tactic));
  const std::vector<const TailLayer*> layers = plan.layers();
  std::vector<conv::Weights> weights;
  std::vector<float> rows;
  weights.reserve(layers.size());
  for (const TailLayer* layer : layers) {
    const LayerConstants& own = constants[weights.size()];
    pack_constants(rows, *layer, weights.emplace_back(layer->geometry, own.weights, own.bias));
  }
  std::vector<std::uint16_t> packed = conv::pack_wgmma_weights(
      plan.head.geometry, plan.wgmma, weights[0], 8 / plan.head.geometry.output.bytes);
  const TailRoles& roles = plan.roles;
  const int span = plan.middle.span;
  for (int first = 0; first < plan.middle.geometry.filters; first += span) {
    if (const auto& shortcut = plan.shortcut) {
      pack_product(packed, *shortcut, weights[roles.shortcut], first,
                   {0, shortcut->geometry.channels, shortcut->depth_bytes});
    }
    const int inside_bytes = plan.middle.depth_bytes - plan.outside_bytes;
    pack_product(packed, plan.middle, weights[roles.middle], first,
                 {roles.first_inside, plan.head.geometry.filters, inside_bytes});
    pack_product(packed, plan.middle, weights[roles.middle], first,
                 {roles.outside.first, roles.outside.count, plan.outside_bytes});
    if (const auto& last = plan.last)
      pack_product(packed, *last, weights[roles.last], 0, {first, span, last->depth_bytes});
  }
  std::vector<std::byte> bytes(4 * rows.size() + 2 * packed.size());
  std::ranges::copy(std::as_bytes(std::span(packed)),
                    std::ranges::copy(std::as_bytes(std::span(rows)), bytes.begin()).out);
  return bytes;
}

Launch tail_kernel(const ChainProblem& problem, const ConvTactic& tactic) {
  const auto tail = conv::parameters_of<Tail>(tactic);
  const TailPlan plan(problem, tail);
  conv::Specialization source = conv::wgmma_source(plan.head.geometry, plan.wgmma, plan.loop);
  source.define({{"kBiasBytes", plan.constant_bytes},
                 {"kLaterParts", plan.middle.chunks * plan.products_in_chunk()},
                 {"kHasShortcut", plan.shortcut.has_value()},
                 {"kHasLast", plan.last.has_value()},
                 {"kMiddleChunks", plan.middle.chunks},
                 {"kOutsideChannels", plan.roles.outside.count},
                 {"kOutsideBytes", plan.outside_bytes},
                 {"kRotates", tail.rotates}});
  // A layer that the chain lacks is declared as the middle one, without weights.
  const auto define = [&](const std::string& name, const std::optional<TailLayer>& present) {
    const TailLayer& layer = present ? *present : plan.middle;
    source.define_layer(name + "Shape", layer.geometry,
                        {{"kSpan", layer.span},
                         {"kDepthBytes", layer.depth_bytes},
                         {"kPartBytes", present ? layer.part_bytes() : 0},
                         {"kFeeds", layer.feeds},
                         {"kIsStored", layer.is_stored},
                         {"kFirstConstant", layer.first_constant},
                         {"kConstantPitch", layer.constant_pitch()}});
    source.append(
        fmt::format("struct {0} : {0}Shape {{ static {1} }};\n", name,
                    conv::wgmma_code("multiply", layer.span, layer.geometry.is_quantized(), true)));
  };
  define("Head", plan.head);
  define("Shortcut", plan.shortcut);
  define("Middle", plan.middle);
  define("Last", plan.last);
  return {.kernel = source.finish("tail", "chain"),
          .grid = {1, tail.workers},
          .block = {plan.loop.threads},
          .shared_bytes = static_cast<int>(plan.loop.shared_bytes),
          .programmatic = true};
}

Arguments tail_arguments(const ChainProblem& problem, const ConvTactic& tactic,
                         const ChainAddresses& addresses, ConvOrder order) {
  const TailPlan plan(problem, conv::parameters_of<Tail>(tactic));
  const auto places_of = [&](int layer) {
    const ConvAddresses at = layer < 0 ? ConvAddresses{} : addresses.layers[layer];
    return std::array{at.input, at.output, at.residual};
  };
  const TailRoles& roles = plan.roles;
  std::array places{places_of(0), places_of(roles.shortcut), places_of(roles.middle),
                    places_of(roles.last)};
  places[2][0] += int64_t{roles.outside.first} * plan.middle.geometry.input.bytes;
  return Arguments::of(conv::map_wgmma_input(plan.head.geometry, plan.wgmma, places[0][0]), places,
                       addresses.weights, static_cast<int>(order), addresses.alarms);
}

TailLayer whole_layer(const ChainLayer& layer, bool feeds) {
  const Geometry geometry(layer.problem);
  return {.geometry = geometry,
          .span = tail_span(geometry, geometry.filters),
          .feeds = feeds,
          .is_stored = layer.is_stored};
}

TailLayer chunked_layer(const ChainLayer& layer, bool feeds, int span) {
  TailLayer result = whole_layer(layer, feeds);
  result.span = span;
  result.chunks = static_cast<int>(ceil_div(layer.filters(), span));
  return result;
}

conv::Wgmma head_parameters(const Tail& tail, int span) {
  const bool is_ping_pong = tail.ping_pong != 0;
  return {.patches = tail.patches,
          .tile_filters = span,
          .warpgroup_blocks = 1,
          .consumer_warpgroups = is_ping_pong ? 1 : tail.warpgroups,
          .consumers = is_ping_pong ? tail.warpgroups : 1,
          .chunk_bytes = tail.chunk_bytes,
          .part_taps = tail.part_taps,
          .input_stages = tail.input_stages,
          .weight_stages = tail.weight_stages,
          .workers = tail.workers,
          .blocks_per_multiprocessor = tail.blocks_per_multiprocessor};
}

}  // namespace

int tail_span(const Geometry& layer, int filters) {
  // A lane's last run is 8 bytes at least, and its constants are loaded four at a time.
  return static_cast<int>(round_up(filters, layer.output.bytes == 1 ? 32 : 16));
}

std::optional<TailRoles> TailRoles::of(const ChainProblem& problem) {
  const std::vector<ChainLayer>& layers = problem.layers;
  TailRoles roles;
  if (!is_dense_conv(layers[0]) || layers[0].filters() > kMostSpan) return std::nullopt;
  if (const std::vector<ChainPiece> read = problem.input_pieces(1); is_from_outside(read)) {
    if (!is_unpadded_1x1(layers[1]) || !can_hold(layers[1], read[0])) return std::nullopt;
    roles.shortcut = 1;
    roles.middle = 2;
  }
  const ChainLayer& middle = layers[roles.middle];
  const std::vector<ChainPiece> pieces = problem.input_pieces(roles.middle);
  if (!is_pointwise(middle) || pieces.size() > 2) return std::nullopt;
  const bool is_inside_first = pieces[0].layer != ChainPiece::kOutside;
  if (!is_all_of(problem, is_inside_first ? pieces.front() : pieces.back(), 0)) return std::nullopt;
  if (pieces.size() == 2) {
    roles.outside = pieces[is_inside_first ? 1 : 0];
    roles.first_inside = is_inside_first ? 0 : roles.outside.count;
    if (roles.outside.layer != ChainPiece::kOutside || !can_hold(middle, roles.outside)) {
      return std::nullopt;
    }
  }
  // A shortcut's results must lie in a lane as the middle layer's do.
  if (roles.shortcut >= 0 ? middle.problem.residual.dtype != middle.problem.output.dtype ||
                                middle.problem.output.dtype == DType::kF32
                          : !is_from_outside(problem.residual_pieces(roles.middle))) {
    return std::nullopt;
  }
  if (problem.size() == roles.middle + 1) return roles;

  roles.last = roles.middle + 1;
  const std::vector<ChainPiece> read = problem.input_pieces(roles.last);
  const bool fits = problem.size() == roles.last + 1 && is_pointwise(layers[roles.last]) &&
                    layers[roles.last].filters() <= kMostSpan && read.size() == 1 &&
                    is_all_of(problem, read[0], roles.middle) &&
                    is_from_outside(problem.residual_pieces(roles.last));
  return fits ? std::optional(roles) : std::nullopt;
}

TailPlan::TailPlan(const ChainProblem& problem, const Tail& tail)
    : roles(TailRoles::of(problem).value()),
      head(whole_layer(problem.layers[0], true)),
      middle(chunked_layer(problem.layers[roles.middle], roles.last >= 0, tail.span)),
      wgmma(head_parameters(tail, head.span)),
      loop(head.geometry, wgmma),
      outside_bytes(
          static_cast<int>(round_up(roles.outside.count * middle.geometry.input.bytes, 32))) {
  middle.depth_bytes = head.span * middle.geometry.input.bytes + outside_bytes;
  if (roles.shortcut >= 0) {
    shortcut = chunked_layer(problem.layers[roles.shortcut], true, tail.span);
    shortcut->depth_bytes = static_cast<int>(round_up(shortcut->geometry.depth_bytes(), 32));
  }
  if (roles.last >= 0) {
    last = whole_layer(problem.layers[roles.last], false);
    last->depth_bytes = tail.span * last->geometry.input.bytes;
  }
  weight_bytes = loop.tile_weight_bytes;
  for (TailLayer* layer :
       {&head, shortcut ? &*shortcut : nullptr, &middle, last ? &*last : nullptr}) {
    if (layer == nullptr) continue;
    layer->first_constant = constant_bytes / 4;
    constant_bytes += 16 * layer->chunks * layer->constant_pitch();
    weight_bytes += int64_t{middle.chunks} * layer->part_bytes();
    loop.stage_bytes = std::max(loop.stage_bytes, layer->part_bytes());
  }
  loop.resident = tail.weight_stages == 0;
  if (loop.resident) {
    wgmma.weight_stages = loop.parts;
    loop.stage_bytes = loop.part_bytes;
  }
  loop.place_in_shared(wgmma, weight_bytes, constant_bytes);

  const int held = (outside_bytes + (shortcut ? shortcut->depth_bytes : 0)) / 8;
  const int in_head = head.span / 2 + head.residual_registers();
  const int in_chunk = head.result_registers() + middle.span / 2 + middle.residual_registers() +
                       (last ? last->span / 2 : 0);
  // With few registers, the compiler would serialise the multiplications rather than spill.
  const int sums = held + std::max(in_head, in_chunk);
  const int needed = sums + (sums < 100 ? kTailAddressRegisters + 8 : kTailAddressRegisters);
  loop.share_registers(head.geometry, wgmma, needed,
                       std::max({head.span, middle.span, last ? last->span : 0}));
}

std::vector<const TailLayer*> TailPlan::layers() const {
  std::vector<const TailLayer*> all{&head};
  if (shortcut) all.push_back(&*shortcut);
  all.push_back(&middle);
  if (last) all.push_back(&*last);
  return all;
}

const Family kTailFamily{ConvTactic::kTail, takes_tail, tail_candidates, pack_tail, tail_kernel,
                         tail_arguments,    true};

}  // namespace besra::cuda::chain
