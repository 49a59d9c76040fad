#include "network/order.hpp"

#include <queue>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "core/text.hpp"

namespace besra {
namespace {

constexpr int kGiven = -1;

/// For each value, the index of the layer that makes it, or kGiven.
std::unordered_map<std::string_view, int> find_producers(const Network& network) {
  std::unordered_map<std::string_view, int> producers;
  const auto define = [&](std::string_view name, int producer) {
    if (name.empty() || producers.emplace(name, producer).second) return;
    fail(ErrorCode::kInvalidData, "the value '{}' is defined twice", printable(name));
  };
  for (const TensorInfo& input : network.inputs) define(input.name, kGiven);
  for (const auto& [name, weight] : network.weights) define(name, kGiven);
  for (int i = 0; i < std::ssize(network.layers); ++i) {
    for (const std::string& name : network.layers[i].outputs) define(name, i);
  }
  return producers;
}

void add_captures(const Network& body, std::vector<std::string_view>& reads) {
  const auto own = find_producers(body);
  std::unordered_set<std::string_view> seen;
  const auto read = [&](std::string_view name) {
    if (!own.contains(name) && seen.insert(name).second) reads.push_back(name);
  };
  for (const Layer& layer : body.layers) {
    for (const std::string_view name : reads_of(layer)) read(name);
  }
  for (const TensorInfo& output : body.outputs) read(output.name);
}

}  // namespace

std::vector<std::string_view> reads_of(const Layer& layer) {
  std::vector<std::string_view> reads;
  for (const std::string& name : layer.inputs) {
    if (!name.empty()) reads.emplace_back(name);
  }
  for (const auto& [name, attribute] : layer.attributes) {
    if (const auto* body = std::get_if<std::shared_ptr<const Network>>(&attribute)) {
      add_captures(**body, reads);
    }
  }
  return reads;
}

void sort_layers(Network& network) {
  const int count = static_cast<int>(network.layers.size());
  const auto producers = find_producers(network);
  std::vector<std::vector<int>> consumers(count);
  std::vector<int> waiting_for(count);
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < count; ++i) {
    for (const std::string_view name : reads_of(network.layers[i])) {
      const auto found = producers.find(name);
      if (found == producers.end() || found->second == kGiven) continue;
      consumers[found->second].push_back(i);
      ++waiting_for[i];
    }
    if (waiting_for[i] == 0) ready.push(i);
  }

  std::vector<Layer> sorted;
  sorted.reserve(count);
  while (!ready.empty()) {
    const int next = ready.top();
    ready.pop();
    sorted.push_back(std::move(network.layers[next]));
    for (const int consumer : consumers[next]) {
      if (--waiting_for[consumer] == 0) ready.push(consumer);
    }
  }
  for (int i = 0; i < count; ++i) {
    if (waiting_for[i] == 0) continue;
    fail(ErrorCode::kInvalidData, "{} is in a cycle, or behind one", describe(network.layers[i]));
  }
  network.layers = std::move(sorted);
}

Network without_unused(Network network) {
  std::set<std::string, std::less<>> needed;
  for (const TensorInfo& output : network.outputs) needed.insert(output.name);
  std::vector<Layer> kept;
  for (auto layer = network.layers.rbegin(); layer != network.layers.rend(); ++layer) {
    if (std::ranges::none_of(layer->outputs, [&](auto& name) { return needed.contains(name); }))
      continue;
    for (const std::string_view name : reads_of(*layer)) {
      if (!name.empty()) needed.emplace(name);
    }
    kept.push_back(std::move(*layer));
  }
  network.layers.assign(std::move_iterator(kept.rbegin()), std::move_iterator(kept.rend()));
  std::erase_if(network.weights, [&](const auto& entry) { return !needed.contains(entry.first); });
  return network;
}

const std::string& name_of(const Layer& layer) {
  return layer.name.empty() && !layer.outputs.empty() ? layer.outputs.front() : layer.name;
}

std::string describe(const Layer& layer) {
  return printable(fmt::format("node '{}' ({}{}{})", name_of(layer), layer.domain,
                               layer.domain.empty() ? "" : ".", layer.type));
}

}  // namespace besra
