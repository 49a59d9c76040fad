// The host's side of kernels/tiles.cu.

#include <cstring>
#include <set>
#include <utility>

#include "backends/cuda/chain/family.hpp"
#include "backends/cuda/chain/tiles/search.hpp"
#include "backends/cuda/conv/launchers/wgmma.hpp"

namespace besra::cuda::chain {
namespace tiles {
namespace {

Form required_form(const ChainProblem& problem) {
  std::optional<Form> form = form_of(problem);
  require(form.has_value(), ErrorCode::kInternal, "tiles cannot run {}", to_string(problem));
  return std::move(*form);
}

/// Half of a step's depth. A tap past the window's last has weights of zero.
struct StepUnit {
  const SourceForm* source;
  int unit, tap;
};

/// In the order of Products::Columns.
std::vector<StepUnit> units_of_slice(const LayerForm& layer, int slices, int slice) {
  const int width = layer.geometry.x.taps;
  std::vector<StepUnit> units;
  for (const SourceForm& source : layer.sources) {
    const auto add_column = [&](int unit, int x, int second_unit, int second_x) {
      for (int row = 0; row < layer.geometry.taps(); row += width) {
        units.push_back({&source, unit, row + x});
        units.push_back(
            {&source, second_unit, second_x < width ? row + second_x : layer.geometry.taps()});
      }
    };
    const int pairs = source.units / (2 * slices);
    for (int pair = slice * pairs; pair < (slice + 1) * pairs; ++pair) {
      for (int x = 0; x < width; ++x) add_column(2 * pair, x, 2 * pair + 1, x);
    }
    for (int x = 0; x < width * (source.units % 2); x += 2) {
      add_column(source.units - 1, x, source.units - 1, x + 1);
    }
  }
  return units;
}

/// Four of a unit's bytes, from `byte` on.
std::uint32_t weight_word(const conv::Weights& weights, int element_bytes, int filter,
                          const StepUnit& at, int byte) {
  std::uint32_t word = 0;
  for (int done = 0; done < 4; done += element_bytes) {
    const int channel = (16 * at.unit + byte + done) / element_bytes - at.source->skipped;
    if (channel < 0 || channel >= at.source->channels) continue;
    const std::uint32_t bits =
        weights.bits_at(0, filter, (at.source->first_channel + channel) * element_bytes, at.tap);
    word |= (element_bytes == 1 ? bits & 0xFFU : bits) << 8 * done;
  }
  return word;
}

/// The B fragments, in the order of Products::read_weights() or of wgmma.
std::vector<std::uint32_t> dense_weights(const LayerForm& form, const TileLayer& layer,
                                         const conv::Weights& weights, int first_filter) {
  const bool is_for_wgmma = layer.weight_place == kForWgmma;
  const int together = layer.fragments % 2 == 0 && !is_for_wgmma ? 2 : 1;
  std::vector<int> filters(8 * layer.fragments);
  for (int column = 0; column < 8 * layer.fragments; ++column) {
    filters[column] = conv::filter_of_column(column, layer.fragments, layer.run_fragments);
  }
  std::vector<std::uint32_t> packed;
  for (int kind = 0; kind < layer.filters / (8 * layer.fragments) * layer.slices; ++kind) {
    const int start = first_filter + kind / layer.slices * 8 * layer.fragments;
    const std::vector<StepUnit> units = units_of_slice(form, layer.slices, kind % layer.slices);
    for (int step = 0; step < layer.steps; ++step) {
      for (int first = 0; first < layer.fragments; first += together) {
        for (int index = 0; index < 64 * together; ++index) {
          const int lane = is_for_wgmma ? index % 32 : index / (2 * together);
          const int half = is_for_wgmma ? index / 32 : index % 2;
          const int filter = start + filters[8 * (first + index / 2 % together) + lane / 4];
          packed.push_back(weight_word(weights, form.geometry.input.bytes, filter,
                                       units[2 * step + half], lane % 4 * 4));
        }
      }
    }
  }
  return packed;
}

std::vector<float> depthwise_weights(const LayerForm& form, const TileLayer& layer,
                                     const conv::Weights& weights, int first_filter) {
  const int height = form.geometry.y.taps;
  std::vector<float> packed;
  for (int place = 0; place < form.geometry.taps(); ++place) {
    const int tap = place % height * form.geometry.x.taps + place / height;
    for (int filter = first_filter; filter < first_filter + layer.filters; ++filter) {
      packed.push_back(filter < form.filters() ? weights.at(filter, 0, 0, tap) : 0);
    }
  }
  return packed;
}

std::vector<std::byte> pack(const ChainProblem& problem, const ConvTactic& parameters,
                            std::span<const LayerConstants> constants) {
  const Form form = required_form(problem);
  const Tactic tactic = from_parameters(form, parameters);
  const Plan plan(form, tactic);
  std::vector<std::byte> packed(int64_t{tactic.tiling.ranks} * plan.rank_bytes);
  for (int index = 0; index < form.size(); ++index) {
    const LayerForm& own = form.layers[index];
    const TileLayer& layer = plan.layers[index];
    const conv::Weights weights(own.geometry, constants[index].weights, constants[index].bias);
    for (int rank = 0; rank < tactic.tiling.ranks; ++rank) {
      const auto put = [&](int offset, const auto& values) {
        std::memcpy(&packed[int64_t{rank} * plan.rank_bytes + offset], values.data(),
                    4 * values.size());
      };
      const int first = layer.is_split != 0 ? rank * layer.filters : 0;
      std::vector<float> rows;
      weights.append_constants(rows, first, own.filters() - first, layer.filters);
      put(layer.constants_offset, rows);
      if (own.is_depthwise()) {
        put(layer.weights_offset, depthwise_weights(own, layer, weights, first));
      } else {
        put(layer.weights_offset, dense_weights(own, layer, weights, first));
      }
    }
  }
  return packed;
}

template <class Entry>
std::string table(std::string_view declaration, const std::vector<Entry>& entries) {
  std::string text = fmt::format("constexpr {}[] = {{\n", declaration);
  for (const Entry& entry : entries) {
    text += fmt::format("  {{{}}},\n", fmt::join(conv::to_list(entry), ", "));
  }
  return text + "};\n";
}

/// The overloads of multiply_strips() that the layers need.
std::string wgmma_functions(const Form& form, const Tactic& tactic) {
  std::set<std::pair<int, bool>> shapes;
  for (int index = 0; index < form.size(); ++index) {
    if (!tactic.layers[index].uses_wgmma()) continue;
    shapes.emplace(8 * tactic.layers[index].fragments, form.layers[index].geometry.is_quantized());
  }
  std::string text;
  for (const auto& [filters, is_quantized] : shapes) {
    text += conv::wgmma_code("multiply_strips", filters, is_quantized, /*holds_a=*/true);
  }
  return text;
}

Launch kernel(const ChainProblem& problem, const ConvTactic& parameters) {
  const Form form = required_form(problem);
  const Tactic tactic = from_parameters(form, parameters);
  const Tiling& tiling = tactic.tiling;
  const Plan plan(form, tactic);
  conv::Specialization source;
  source.define({{"kBatch", form.batch},
                 {"kBatchPerAlarm", form.batch / form.images},
                 {"kTilesY", form.tiles_along(&MapForm::y, tiling.height)},
                 {"kTilesX", form.tiles_along(&MapForm::x, tiling.width)},
                 {"kLayerCount", form.size()},
                 {"kMapCount", std::ssize(plan.maps)},
                 {"kRanks", tiling.ranks},
                 {"kIsCluster", is_cluster(form, tiling)},
                 {"kWarps", tiling.warps},
                 {"kBlocksPerMultiprocessor", tiling.blocks_per_multiprocessor},
                 {"kWorkers", tiling.workers},
                 {"kHoldsNextInput", tiling.holds_next_input},
                 {"kPreparesEarly", prepares_early(form, tiling)},
                 {"kUsesWgmma", std::ranges::any_of(tactic.layers, &Mapping::uses_wgmma)},
                 {"kResidentBytes", plan.resident_bytes},
                 {"kRankBytes", plan.rank_bytes},
                 {"kBarriersOffset", plan.barriers_offset}});
  source.append(table("TileMap kMaps", plan.maps) + table("TileSource kSources", plan.sources) +
                table("TileLayer kLayers", plan.layers) + "template <int> struct Layer;\n");
  for (int index = 0; index < form.size(); ++index) {
    source.append("template <> ");
    source.define_layer(fmt::format("Layer<{}>", index), form.layers[index].geometry.ungrouped());
  }
  source.append(wgmma_functions(form, tactic));
  KernelSource code = source.finish("tiles", "chain");
  code.text.insert(0, "#include \"backends/cuda/chain/kernels/tiles_layout.cuh\"\n");
  Launch launch;
  launch.kernel = std::move(code);
  launch.grid = {int64_t{tiling.workers} * tiling.ranks};
  launch.block = {int64_t{32} * tiling.warps};
  launch.cluster = {is_cluster(form, tiling) ? tiling.ranks : 1};
  launch.shared_bytes = plan.shared_bytes;
  launch.work = form.work();
  return launch;
}

Arguments arguments(const ChainProblem& problem, const ConvTactic& /*tactic*/,
                    const ChainAddresses& addresses, ConvOrder order) {
  const Form form = required_form(problem);
  std::vector<Address> maps;
  maps.reserve(form.maps.size());
  for (const ConvAddresses& layer : addresses.layers) maps.push_back(layer.output);
  for (const MapForm& map : std::span(form.maps).subspan(maps.size())) {
    const ChainLayer& layer = problem.layers[map.viewer];
    const ConvAddresses& at = addresses.layers[map.viewer];
    const int first = (map.is_viewed_as_residual ? layer.residual : layer.input).first;
    maps.push_back((map.is_viewed_as_residual ? at.residual : at.input) +
                   int64_t{map.view.first - first} * map.element_bytes);
  }
  Arguments result;
  result.add_bytes(std::as_bytes(std::span(maps)));
  result.add(addresses.weights);
  result.add(static_cast<int>(order));
  result.add(addresses.alarms);
  return result;
}

bool takes(const ChainProblem& problem, const DeviceInfo& device) {
  const std::optional<Form> form = form_of(problem);
  return form && may_fit(*form, device);
}

std::vector<Candidate> candidates(const ChainProblem& problem, const DeviceInfo& device) {
  return list_candidates(required_form(problem), device);
}

}  // namespace
}  // namespace tiles

const Family kTilesFamily{ConvTactic::kTiles, tiles::takes,     tiles::candidates,   tiles::pack,
                          tiles::kernel,      tiles::arguments, /*maps_pixels=*/true};

}  // namespace besra::cuda::chain
