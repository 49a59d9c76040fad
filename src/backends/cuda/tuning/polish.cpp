#include "backends/cuda/tuning/polish.hpp"

#include <algorithm>

#include "core/log.hpp"

namespace besra::cuda {
namespace {

/// In a longer network, the differences are lost in the noise.
constexpr double kLongestPolishedMicroseconds = 1500;
/// The most that a kernel's neighbours are taken to change its time by.
constexpr double kReachMicroseconds = 1.2;
/// Of the time limit. The rest is for loading what was chosen.
constexpr double kShareOfPolishing = 0.95;
constexpr int kMostOtherTactics = 6;

/// Another choice for one search.
struct Move {
  enum Kind { kTactic, kSpread, kDropChain, kTakeChain };

  Kind kind;
  ProblemSearch* search;
  double promise;
  ConvTactic tactic{};
};

std::vector<Move> list_moves(std::span<ProblemSearch* const> open) {
  const int multiprocessors = Device::current().info().multiprocessors;
  std::vector<Move> moves;
  for (ProblemSearch* search : open) {
    if (search->timed.empty()) continue;
    std::ranges::sort(search->timed, {}, &conv::Choice::microseconds);
    const auto add = [&](Move::Kind kind, double chance, ConvTactic tactic = {}) {
      moves.push_back({kind, search, chance * search->uses, std::move(tactic)});
    };
    for (int rank = 1; rank < std::min<int>(search->timed.size(), 1 + kMostOtherTactics); ++rank) {
      const conv::Choice& other = search->timed[rank];
      const double behind = (other.microseconds - search->microseconds()) / kReachMicroseconds;
      const bool is_unlike = other.tactic.family != search->tactic().family;
      if (behind < 1) add(Move::kTactic, (1 - behind) / (is_unlike ? 1 : 1 + rank), other.tactic);
    }
    if (search->launch().grid.count() <= multiprocessors) add(Move::kSpread, 0.3);
    if (!is_chain(search->problem)) continue;
    add(Move::kDropChain, 0.9);
    add(Move::kTakeChain, 0.8);
  }
  std::ranges::stable_sort(moves, std::greater(), &Move::promise);
  return moves;
}

// Chains are chosen by their times, so a choice that the network overrules gets another time.
void make_move(const Move& move) {
  conv::Choice& choice = *move.search->best;
  if (move.kind == Move::kTactic) choice.tactic = move.tactic;
  if (move.kind == Move::kSpread) choice.tactic.is_spread = true;
  if (move.kind == Move::kDropChain) choice.microseconds += kReachMicroseconds;
  if (move.kind == Move::kTakeChain) choice.microseconds -= kReachMicroseconds;
}

}  // namespace

bool is_worth_polishing(std::span<const ProblemUse> uses) {
  double microseconds = 0;
  for (const ProblemUse& use : uses) {
    if (!is_chain(use.search->problem)) microseconds += use.search->microseconds();
  }
  return microseconds < kLongestPolishedMicroseconds;
}

void polish(std::span<ProblemSearch* const> open, std::span<const ProblemUse> uses,
            const TuningOptions& options, const Stopwatch& clock) {
  Tactics current = tactics_of(uses);
  for (const Move& move : list_moves(open)) {
    if (clock.milliseconds() > kShareOfPolishing * 1000 * options.seconds) return;
    const conv::Choice before = *move.search->best;
    make_move(move);
    Tactics changed = tactics_of(uses);
    bool is_kept = false;
    try {
      is_kept = changed != current && options.is_faster(changed, current);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kInternal && error.code() != ErrorCode::kOutOfMemory) throw;
      log_at(LogLevel::kInfo, "a trial of the network was refused: {}", error.what());
    }
    if (!is_kept) {
      move.search->best = before;
      continue;
    }
    log_at(LogLevel::kDebug, "the network is faster with {} as {}, at {:.2f}",
           describe(move.search->problem), to_string(move.search->tactic()),
           move.search->microseconds());
    current = std::move(changed);
    conv::save_choice(move.search->problem, Device::current().info(), *move.search->best);
  }
}

}  // namespace besra::cuda
