// nnet3 is a graph over time. As in nnet3-compute, the input's first and last frames repeat as far
// as the output needs, and each node is computed for all the frames that this allows.

#include <set>

#include "core/text.hpp"
#include "formats/kaldi/networks.hpp"
#include "network/order.hpp"

namespace besra::kaldi {
namespace {

using NameSet = std::set<std::string>;

constexpr const char* kPaddedInput = "padded input";

/// How many frames a value lacks at either end, against the padded input.
struct Margins {
  int64_t before = 0;
  int64_t after = 0;
};

struct Timed {
  Frames frames;
  std::optional<Margins> margins;  ///< None for one row that holds at all times.
};

std::vector<Term> terms_of(const Node& node) {
  std::vector<Term> terms;
  for (const std::vector<Term>& sum : node.input) terms.insert(terms.end(), sum.begin(), sum.end());
  return terms;
}

class Importer {
 public:
  explicit Importer(const Nnet3& net) : net_(net) {}

  Network run() && {
    require(net_.nodes.contains("input") && net_.nodes.contains("output"), ErrorCode::kUnsupported,
            "the network needs nodes that are called input and output");
    const int64_t columns = net_.nodes.at("input").columns;
    const std::string input = w_.input({"input", DType::kF32, {-1, columns}});
    results_["input"] = {{kPaddedInput, columns}, Margins{}};
    const Timed output = result("output");
    const Margins needed = output.margins.value_or(Margins{});
    const Margins context{std::max<int64_t>(needed.before, 0), std::max<int64_t>(needed.after, 0)};
    w_.output(fitted(output, context).value, {"output", DType::kF32, {-1, output.frames.columns}});
    // Only now is the context known.
    w_.named(w_.clamped_rows(input, -context.before, context.after), kPaddedInput);
    Network network = std::move(w_).finish();
    sort_layers(network);
    return network;
  }

 private:
  /// All that a node depends on.
  const NameSet& sources(const std::string& name) {
    const auto [entry, fresh] = sources_.try_emplace(name);
    for (Names waiting(fresh ? 1 : 0, name); !waiting.empty();) {
      const Node& node = net_.nodes.at(waiting.back());
      waiting.pop_back();
      for (const Term& term : terms_of(node)) {
        if (entry->second.insert(term.node).second) waiting.push_back(term.node);
      }
    }
    return entry->second;
  }

  const Timed& result(const std::string& name) {
    if (results_.contains(name)) return results_[name];
    const Node& node = net_.nodes.at(name);
    if (node.kind == Node::kInput) {
      return results_[name] = {{w_.input({name, DType::kF32, {1, node.columns}}), node.columns}};
    }
    if (sources(name).contains(name)) {
      write_recurrence(name);
      return results_[name];
    }
    const std::optional<Margins> margins = common_margins(terms_of(node));
    const Frames frames = write(name, [&](const Term& term) {
      return margins ? fitted(shifted(term), *margins) : shifted(term).frames;
    });
    return results_[name] = {frames, margins};
  }

  Timed shifted(const Term& term) {
    Timed value = result(term.node);
    if (!value.margins) return value;
    require(!term.timeless, ErrorCode::kUnsupported,
            "Besra reads ReplaceIndex and Round only on i-vectors, not on '{}'",
            printable(term.node));
    value.margins = {value.margins->before - term.offset, value.margins->after + term.offset};
    return value;
  }

  /// Where all the terms that are needed can be computed. None if no term depends on time.
  std::optional<Margins> common_margins(const std::vector<Term>& terms) {
    std::optional<Margins> common;
    bool timed = false;
    for (const Term& term : terms) {
      const std::optional<Margins> own = shifted(term).margins;
      timed |= own.has_value();
      if (!own || term.optional) continue;
      common = {std::max(common.value_or(*own).before, own->before),
                std::max(common.value_or(*own).after, own->after)};
    }
    require(common || !timed, ErrorCode::kUnsupported,
            "Besra lacks a node whose inputs are all optional");
    return common;
  }

  /// Cut to `wanted`, and filled up with zeros.
  Frames fitted(const Timed& value, const Margins& wanted) {
    Frames x = value.frames;
    if (!value.margins) {
      const std::string rows =
          w_.add("Sub", {w_.extents(kPaddedInput, 0, 1), w_.integer(wanted.before + wanted.after)});
      return {w_.add("Expand", {x.value, w_.concat({rows, w_.ints({1})}, 0)}), x.columns};
    }
    const int64_t front = value.margins->before - wanted.before;
    const int64_t back = value.margins->after - wanted.after;
    if (front > 0 || back > 0) {
      x.value = w_.add(
          "Pad",
          {x.value, w_.ints({std::max<int64_t>(front, 0), 0, std::max<int64_t>(back, 0), 0})});
    }
    if (front < 0 || back < 0) {
      x.value = w_.slice(x.value, 0, std::max<int64_t>(-front, 0), back < 0 ? back : Writer::kEnd);
    }
    return x;
  }

  /// Writes one node, given a way to read its terms.
  Frames write(const std::string& name, const std::function<Frames(const Term&)>& read) {
    const Node& node = net_.nodes.at(name);
    std::vector<Frames> parts;
    for (const std::vector<Term>& sum : node.input) {
      Frames total;
      for (const Term& term : sum) {
        const Frames x = read(term);
        const std::string scaled = w_.affine(x.value, term.scale);
        require(total.value.empty() || total.columns == x.columns,
                "node '{}' adds {} columns to {}", printable(name), x.columns, total.columns);
        total = {total.value.empty() ? scaled : w_.add("Add", {total.value, scaled}), x.columns};
      }
      parts.push_back(total);
    }
    w_.set_scope(name);
    return with_context(fmt::format("node '{}'", printable(name)), [&] {
      const Frames x = w_.join(parts);
      if (node.kind == Node::kColumns) return w_.part(x, node.first_column, node.columns);
      return node.component == nullptr ? x : write_component(w_, *node.component, x);
    });
  }

  /// The nodes that depend on each other through earlier or later frames.
  struct Recurrence {
    NameSet members;
    std::vector<Term> entering;
    /// For each member that is read at a distance, a state that holds its last so many frames.
    std::vector<std::pair<std::string, int64_t>> delays;
    bool backwards = false;
  };

  Recurrence find_recurrence(const std::string& name) {
    Recurrence loop;
    for (const std::string& other : sources(name)) {
      if (sources(other).contains(name)) loop.members.insert(other);
    }
    for (const std::string& member : loop.members) {
      for (const Term& term : terms_of(net_.nodes.at(member))) {
        if (!loop.members.contains(term.node)) {
          loop.entering.push_back(term);
        } else if (term.offset != 0) {
          require(term.optional && (loop.delays.empty() || loop.backwards == (term.offset > 0)),
                  ErrorCode::kUnsupported,
                  "node '{}': a recurrence needs IfDefined, and must look one way in time",
                  printable(member));
          loop.backwards = term.offset > 0;
          loop.delays.emplace_back(term.node, std::abs(term.offset));
        }
      }
    }
    return loop;
  }

  int64_t declared_columns(const std::string& name) const {
    const Node& node = net_.nodes.at(name);
    return node.component != nullptr ? node.component->output_columns() : node.columns;
  }

  void write_recurrence(const std::string& name) {
    const Recurrence loop = find_recurrence(name);
    const std::optional<Margins> margins = common_margins(loop.entering);
    require(margins.has_value(), "node '{}' is in a recurrence that no frames enter",
            printable(name));
    Names sequences;
    for (const Term& term : loop.entering)
      sequences.push_back(fitted(shifted(term), *margins).value);
    std::vector<Shape> shapes;
    shapes.reserve(loop.delays.size());
    for (const auto& [node, delay] : loop.delays) shapes.push_back({delay, declared_columns(node)});

    std::map<std::string, Frames> now;
    const Names made =
        w_.scan(sequences, shapes, loop.backwards, [&](const Names& rows, const Names& states) {
          return write_round(loop, rows, states, now);
        });
    auto value = made.begin();
    for (const std::string& member : loop.members)
      results_[member] = {{*value++, now[member].columns}, margins};
  }

  /// Writes one frame of every member into `now`. Returns the new states, and then those frames.
  Names write_round(const Recurrence& loop, const Names& rows, const Names& states,
                    std::map<std::string, Frames>& now) {
    const std::function<Frames(const Term&)> read = [&](const Term& term) -> Frames {
      if (!loop.members.contains(term.node)) {
        const auto entering = std::ranges::find_if(loop.entering, [&](const Term& other) {
          return other.node == term.node && other.offset == term.offset;
        });
        return {rows[entering - loop.entering.begin()], result(term.node).frames.columns};
      }
      if (term.offset != 0) {
        const auto delay =
            std::ranges::find(loop.delays, std::pair(term.node, std::abs(term.offset)));
        return {w_.slice(states[delay - loop.delays.begin()], 0, 0, 1),
                declared_columns(term.node)};
      }
      const auto [entry, fresh] = now.try_emplace(term.node);
      if (fresh) entry->second = write(term.node, read);
      require(!entry->second.value.empty(), "node '{}' depends on itself at the same frame",
              printable(term.node));
      return entry->second;
    };
    Names made;
    for (const auto& [node, delay] : loop.delays) {
      const std::string newest = read({node}).value;
      made.push_back(delay == 1 ? newest
                                : w_.concat({w_.slice(states[made.size()], 0, 1), newest}, 0));
    }
    for (const std::string& member : loop.members) made.push_back(read({member}).value);
    return made;
  }

  const Nnet3& net_;
  FrameWriter w_;
  std::map<std::string, Timed> results_;
  std::map<std::string, NameSet> sources_;
};

}  // namespace

Network import_nnet3(const Nnet3& net) { return Importer(net).run(); }

}  // namespace besra::kaldi
