// A rough estimate picks a few tiles for each way to share them among blocks. For each of those and
// each size of block, the layers then get their mappings one by one.

#include "backends/cuda/chain/tiles/search.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "backends/cuda/chain/tiles/costs.hpp"

namespace besra::cuda::chain::tiles {
namespace {

constexpr int kMostRanks = 8;
constexpr int kMostFragments = 20;  ///< Of a warp's accumulators.
constexpr int kMostUnrolled = 320;  ///< Multiplications whose weights are in registers.
constexpr std::size_t kTilesTried = 4;
constexpr std::size_t kMostCandidates = 24;
constexpr double kRoughMargin = 1.5;

std::vector<int> tile_lengths(int extent) {
  std::vector<int> lengths;
  for (const int length : {2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40}) {
    const int even = static_cast<int>(ceil_div(extent, ceil_div(extent, length)));
    lengths.push_back(length % 8 == 0 && length < extent ? length : even);
  }
  std::ranges::sort(lengths);
  lengths.erase(std::unique(lengths.begin(), lengths.end()), lengths.end());
  return lengths;
}

int64_t block_weight_bytes(const Form& form, const Tiling& tiling) {
  int64_t bytes = 0;
  for (int index = 0; index < form.size(); ++index) {
    bytes += weight_bytes(form.layers[index], block_filters(form, tiling, index));
  }
  return bytes;
}

/// The most that is alive at once, without padding.
int64_t least_map_bytes(const Form& form, const Tiling& tiling) {
  int64_t alive = 0;
  for (int map = form.size(); map < std::ssize(form.maps); ++map) {
    alive += held_bytes(form, tiling, map);
  }
  int64_t most = 0;
  for (int index = 0; index < form.size(); ++index) {
    alive += held_bytes(form, tiling, index);
    most = std::max(most, alive);
    for (int map = 0; map < index; ++map) {
      if (form.maps[map].last_reader == index) alive -= held_bytes(form, tiling, map);
    }
  }
  return most;
}

/// The ranks divide all layers, the last, or those that need no cluster.
std::vector<Tiling> sharings(const Form& form, const DeviceInfo& device) {
  std::vector<Tiling> found{Tiling{}};
  int without_cluster = form.size() - 1;
  while (without_cluster > 0 && form.maps[without_cluster - 1].is_read_by_filter) --without_cluster;
  for (int first = 0; first < form.size(); ++first) {
    if (first > 1 && first != without_cluster) continue;
    for (int ranks = 2; ranks <= kMostRanks; ++ranks) {
      const Tiling tiling{.ranks = ranks, .first_split = first};
      const auto divides = [&](const LayerForm& layer) {
        return layer.filters() % (ranks * layer.granule) == 0;
      };
      if (std::ranges::all_of(std::span(form.layers).subspan(first), divides) &&
          (ranks <= device.largest_cluster || !is_cluster(form, tiling))) {
        found.push_back(tiling);
      }
    }
  }
  return found;
}

/// Calls visit() with each mapping that the kernel can run.
template <class Visit>
void for_each_mapping(const LayerSize& size, TileWeightPlace other_place, const Visit& visit) {
  const LayerForm& layer = size.layer;
  const int all = size.filters / 8;
  int pairs = 0;  // Their number in each source is a multiple of this.
  for (const SourceForm& source : layer.sources) {
    pairs = std::gcd(pairs, source.units % 2 == 0 ? source.units / 2 : 1);
  }
  for (int rows = 1; rows <= std::min(size.height, 8); ++rows) {
    // Shorter strips would do, with as many of them.
    if (ceil_div(size.height, ceil_div(size.height, rows)) != rows) continue;
    if (layer.is_depthwise()) {
      visit(Mapping{.strip_rows = rows, .fragments = std::gcd(all, 4)});
      continue;
    }
    const int64_t strips = ceil_div(ceil_div(size.height, rows) * size.width, 16);
    const int least = layer.granule / 8;
    for (int fragments = least; fragments * rows <= kMostFragments; fragments += least) {
      if (all % fragments != 0) continue;
      const int groups = all / fragments;
      if (size.has_wgmma && other_place == kInSharedMemory &&
          size.columns * layer.geometry.y.taps * rows <= kMostUnrolled / 2) {
        visit(Mapping{rows, fragments, 1, kForWgmma});
      }
      for (int slices = 1; slices == 1 || strips * groups * slices <= size.warps; ++slices) {
        if (pairs % slices != 0) continue;
        visit(Mapping{rows, fragments, slices, other_place});
        const int steps = size.columns / slices * layer.geometry.y.taps;
        if (groups * slices <= size.warps && steps * rows * fragments <= kMostUnrolled) {
          visit(Mapping{rows, fragments, slices, kInRegisters});
        }
      }
    }
  }
}

struct Rated {
  Tactic tactic;
  double cycles;
};

/// The tuner has time for only a few, and learns little from one that is nearly another.
std::vector<conv::Candidate> best_unlike(std::vector<Rated> all) {
  std::ranges::stable_sort(all, {}, &Rated::cycles);
  std::set<std::array<int, 7>> kinds;
  std::vector<conv::Candidate> best;
  for (const auto& [tactic, cycles] : all) {
    const Tiling& tiling = tactic.tiling;
    const int size = static_cast<int>(2 * std::log2(tiling.height * tiling.width));
    const bool is_new = kinds
                            .insert({size, tiling.ranks, tiling.first_split, tiling.warps,
                                     tiling.blocks_per_multiprocessor, tiling.holds_next_input,
                                     std::ranges::any_of(tactic.layers, &Mapping::uses_wgmma)})
                            .second;
    if (is_new && best.size() < kMostCandidates) best.push_back({to_parameters(tactic), cycles});
  }
  return best;
}

class Search {
 public:
  Search(const Form& form, const DeviceInfo& device)
      : form_(form), device_(device), order_(form.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, std::greater{}, [&](int index) {
      return weight_bytes(form.layers[index], form.layers[index].filters());
    });
  }

  std::vector<conv::Candidate> run() && {
    std::vector<std::vector<Guess>> all;
    double best = INFINITY;
    for (const Tiling& sharing : sharings(form_, device_)) {
      // Ranks only repeat work where there are tiles enough for all multiprocessors.
      const bool is_large =
          count_tiles(form_, {.height = 16, .width = 16}) > 2 * int64_t{device_.multiprocessors};
      if (is_large && is_cluster(form_, sharing)) continue;
      all.push_back(guess_tiles(sharing));
      if (!all.back().empty()) best = std::min(best, all.back().front().cycles);
    }
    for (const std::vector<Guess>& guesses : all) {
      if (guesses.empty() || guesses.front().cycles > kRoughMargin * best) continue;
      for (int blocks = 1; blocks <= 4; ++blocks) try_best(guesses, blocks);
    }
    return best_unlike(std::move(found_));
  }

 private:
  struct Guess {
    Tiling tiling;
    double cycles;
    int64_t map_bytes;
  };

  /// Best first.
  std::vector<Guess> guess_tiles(Tiling tiling) const {
    std::vector<Guess> guesses;
    const std::vector<int> widths = tile_lengths(form_.last().x.extent);
    for (const int height : tile_lengths(form_.last().y.extent)) {
      for (const int width : widths) {
        if (height > 2 * width && width != widths.back()) continue;
        tiling.height = height;
        tiling.width = width;
        const int64_t bytes = least_map_bytes(form_, tiling);
        if (bytes > device_.shared_bytes_per_block) break;
        tiling.workers = static_cast<int>(count_tiles(form_, tiling));
        guesses.push_back({tiling, rough_cycles(form_, tiling, device_), bytes});
      }
    }
    std::ranges::stable_sort(guesses, {}, &Guess::cycles);
    return guesses;
  }

  void try_best(const std::vector<Guess>& guesses, int blocks) {
    const int limit = conv::shared_limit(device_, blocks);
    const int64_t weights = block_weight_bytes(form_, guesses.front().tiling);
    // Some weights may go to registers. If the rest leave no room, they stay in global memory.
    const int64_t resident =
        std::max<int64_t>(weights - device_.shared_bytes_per_block / 2 / blocks,
                          std::min<int64_t>(weights, limit / 2));
    for (const TileWeightPlace place : {kInSharedMemory, kInGlobalMemory}) {
      std::size_t fitted = 0, tried = 0;
      for (const Guess& guess : guesses) {
        if (guess.cycles > kRoughMargin * guesses.front().cycles && fitted > 0) return;
        if (guess.map_bytes * 9 / 8 + (place == kInSharedMemory ? resident : 0) > limit) continue;
        if (blocks > 2 && blocks_on_busiest(form_, guess.tiling, device_) == 1) return;
        if (try_tile(guess.tiling, blocks, place) && ++fitted == kTilesTried) return;
        if (++tried == 3 * kTilesTried) break;
      }
      if (fitted > 0) return;
    }
  }

  bool try_tile(Tiling tiling, int blocks, TileWeightPlace place) {
    const int tiles = tiling.workers;
    const int room = blocks * device_.multiprocessors / tiling.ranks;
    if (room == 0) return false;
    tiling.blocks_per_multiprocessor = blocks;
    if (!is_cluster(form_, tiling)) tiling.workers = std::min(tiles, room);
    const std::size_t before = found_.size();
    for (const int warps : {4, 8, 12, 16}) {
      constexpr int kMostWarps = 24;  // More would have too few registers.
      if (warps * blocks > kMostWarps || warps * blocks < 8) continue;
      tiling.warps = warps;
      for (int holds = 0; holds <= (tiling.workers < tiles ? 1 : 0); ++holds) {
        tiling.holds_next_input = holds;
        Tactic tactic{tiling};
        if (!map_layers(tactic, place)) continue;
        const Plan plan(form_, tactic);
        if (plan.shared_bytes > conv::shared_limit(device_, blocks)) continue;
        found_.push_back({tactic, estimate_cycles(form_, tactic, plan, device_)});
      }
    }
    return found_.size() > before;
  }

  /// The layers with the most weights have the first call on the registers.
  bool map_layers(Tactic& tactic, TileWeightPlace place) const {
    constexpr int64_t kAlwaysResident = 4096;
    constexpr int kLeastWorking = 56;
    constexpr int kAddressRegisters = 7;
    constexpr int kBesideInputs = 20;
    const Tiling& tiling = tactic.tiling;
    const double together = std::min<double>(blocks_on_busiest(form_, tiling, device_),
                                             tiling.blocks_per_multiprocessor);
    int free = conv::register_limit(tiling.warps, tiling.blocks_per_multiprocessor);
    if (prepares_early(form_, tiling)) free -= kAddressRegisters * (form_.size() - 1);
    int inputs = 0;
    for (int map = form_.size(); map < std::ssize(form_.maps); ++map) {
      const bool stays = tiling.holds_next_input != 0 || is_late(form_, tiling, map);
      const int registers = input_registers(form_, tiling, map);
      free -= stays ? registers : 0;
      inputs += stays ? 0 : registers;
    }
    int most_working = std::max(kLeastWorking, inputs + kBesideInputs);
    tactic.layers.resize(form_.size());
    for (const int index : order_) {
      const LayerSize size(form_, tiling, index, device_);
      const bool is_small = weight_bytes(size.layer, size.filters) <= kAlwaysResident;
      Mapping& chosen = tactic.layers[index];
      double best = INFINITY;
      for_each_mapping(size, is_small ? kInSharedMemory : place, [&](const Mapping& mapping) {
        const int held = held_registers(size, mapping);
        if (held + std::max(most_working, working_registers(size, mapping)) > free) return;
        // Those registers would serve a later layer too, most of all in a persistent block.
        const double cycles = estimate_load(size, mapping).cycles(together) *
                              (1 + (size.is_persistent ? 0.3 : 0.1) * held / free);
        if (cycles >= best) return;
        best = cycles;
        chosen = mapping;
      });
      if (std::isinf(best)) return false;
      free -= held_registers(size, chosen);
      most_working = std::max(most_working, working_registers(size, chosen));
    }
    return true;
  }

  const Form& form_;
  const DeviceInfo& device_;
  std::vector<int> order_;
  std::vector<Rated> found_;
};

}  // namespace

bool may_fit(const Form& form, const DeviceInfo& device) {
  const int64_t room = device.shared_bytes_per_block;
  return block_weight_bytes(form, {}) <= kMostRanks * room &&
         least_map_bytes(form, {.height = 2, .width = 2}) <= room;
}

std::vector<conv::Candidate> list_candidates(const Form& form, const DeviceInfo& device) {
  return Search(form, device).run();
}

}  // namespace besra::cuda::chain::tiles
