#include "formats/kaldi/nnet3_file.hpp"

#include "core/numbers.hpp"

namespace besra::kaldi {
namespace {

constexpr std::size_t kMostNodes = 2048;
constexpr int64_t kMostColumns = 1 << 24;

/// A value may hold spaces, and ends where the next key starts.
std::map<std::string_view, std::string_view> settings_in(std::string_view line) {
  std::map<std::string_view, std::string_view> settings;
  for (std::size_t equals = line.rfind('='); equals != std::string_view::npos;
       equals = line.rfind('=')) {
    const std::size_t key = line.find_last_of(" \t", equals) + 1;
    settings[line.substr(key, equals - key)] = trim(line.substr(equals + 1));
    line = line.substr(0, key);
  }
  settings[""] = trim(line);
  return settings;
}

void add_node(Nnet3& net, std::string_view line) {
  auto settings = settings_in(line);
  const std::string_view kind = settings[""];
  const auto number = [&](const char* key) {
    return with_context(key, [&] { return parse_number<int64_t>(settings[key], 0, kMostColumns); });
  };
  Node node;
  if (kind == "input-node") {
    node.columns = number("dim");
  } else if (kind == "dim-range-node") {
    node = {Node::kColumns, parse_descriptor(settings["input-node"]), nullptr, number("dim-offset"),
            number("dim")};
  } else if (kind == "output-node") {
    node = {Node::kOutput, parse_descriptor(settings["input"])};
  } else {
    const auto component = net.components.find(settings["component"]);
    require(kind == "component-node" && component != net.components.end(),
            "is no node, or names no component of the file");
    node = {Node::kComponent, {}, &component->second};
    const Descriptor one_frame = parse_descriptor(settings["input"]);
    const Ints offsets = node.component->time_offsets();
    require(!offsets.empty() && offsets.size() <= kMostNodes, "has {} time offsets",
            offsets.size());
    for (const int64_t offset : offsets) {
      require(offset >= -kLongestOffset && offset <= kLongestOffset, "has the time offset {}",
              offset);
      for (std::vector<Term> sum : one_frame) {
        for (Term& term : sum) term.offset += offset;
        node.input.push_back(std::move(sum));
      }
    }
  }
  require(net.nodes.emplace(settings["name"], std::move(node)).second, "repeats a name");
}

}  // namespace

Nnet3 read_nnet3(Stream& stream) {
  Nnet3 net;
  std::vector<std::string_view> lines;
  try {
    while (!stream.at_tag() && !stream.at_end()) lines.push_back(stream.line());
    stream.expect("<NumComponents>");
    for (int64_t left = stream.value().whole; left > 0; --left) {
      stream.expect("<ComponentName>");
      const std::string_view name = stream.token();
      net.components[name] = read_component(stream);
    }
    stream.expect("</Nnet3>");
  } catch (const std::exception&) {
    rethrow_at(stream.place());
  }
  require(lines.size() <= kMostNodes, ErrorCode::kLimitExceeded,
          "the network is past the limit of {} nodes", kMostNodes);
  for (const std::string_view line : lines) {
    with_context(fmt::format("'{}'", printable(line.substr(0, 80))), [&] { add_node(net, line); });
  }
  for (const auto& [name, node] : net.nodes) {
    for (const std::vector<Term>& sum : node.input) {
      for (const Term& term : sum) {
        require(net.nodes.contains(term.node), "node '{}' reads '{}', which is no node",
                printable(name), printable(term.node));
      }
    }
  }
  return net;
}

}  // namespace besra::kaldi
