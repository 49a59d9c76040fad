#include "formats/plugins/plugins.hpp"

#include <dlfcn.h>

#include <limits>

#include "formats/plugins/saved_operator.hpp"

namespace besra {
namespace {

constexpr int kAnyVersion = std::numeric_limits<int>::max();
constexpr std::size_t kHeadOutputs = 2;

void check_entry(const besra_plugin_operator* entry) {
  require(entry != nullptr && entry->domain != nullptr && entry->name != nullptr,
          "an entry of its table has no domain or no name");
  const std::string name = qualified_name(*entry);
  require(entry->infer != nullptr && entry->run_cpu != nullptr, "{} needs infer and run_cpu", name);
  const std::array given{entry->create != nullptr, entry->clone != nullptr, entry->save != nullptr,
                         entry->load != nullptr, entry->destroy != nullptr};
  require(std::ranges::count(given, given[0]) == std::ssize(given),
          "{} needs all of create, clone, save, load and destroy, or none", name);
}

}  // namespace

Plugins::Plugins(const std::vector<fs::path>& libraries) {
  for (const fs::path& library : libraries) with_context(library.string(), [&] { load(library); });
}

void Plugins::load(const fs::path& library) {
  // By its full path, since dlopen would look for a bare name in the system's folders.
  void* opened = ::dlopen(fs::absolute(library).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (opened == nullptr) fail(ErrorCode::kIo, "cannot load the plug-in: {}", ::dlerror());
  const std::shared_ptr<void> handle(opened, ::dlclose);
  const auto get_table =
      reinterpret_cast<decltype(&besra_plugin_table)>(::dlsym(opened, "besra_plugin_table"));
  const besra_plugin* table = get_table != nullptr ? get_table() : nullptr;
  require(table != nullptr, "is not a Besra plug-in: it exports no besra_plugin_table");
  require(table->version >= 1 && table->version <= BESRA_PLUGIN_VERSION, ErrorCode::kUnsupported,
          "is a plug-in of version {}, and this Besra takes up to {}", table->version,
          BESRA_PLUGIN_VERSION);

  for (const besra_plugin_operator* entry : std::span(table->operators, table->count)) {
    check_entry(entry);
    const auto clashes = [&](const PluginEntry& other) {
      return other.get() != entry && other->kind == entry->kind &&
             other->version == entry->version && qualified_name(*other) == qualified_name(*entry);
    };
    require(std::ranges::none_of(entries_, clashes), "version {} of {} is registered twice",
            entry->version, qualified_name(*entry));
    entries_.emplace_back(handle, entry);
  }
}

PluginEntry Plugins::find(besra_plugin_kind kind, std::string_view name, int version) const {
  PluginEntry best;
  std::vector<int> later;
  for (const PluginEntry& entry : entries_) {
    if (entry->kind != kind || qualified_name(*entry) != name) continue;
    if (entry->version > version) {
      later.push_back(entry->version);
    } else if (!best || entry->version > best->version) {
      best = entry;
    }
  }
  require(best || later.empty(), ErrorCode::kUnsupported,
          "the model needs version {} of {}, but the plug-in has only {}", version, name, later);
  return best;
}

std::shared_ptr<const CustomOperator> Plugins::restore(besra_plugin_kind kind,
                                                       const CustomOperator& saved,
                                                       std::size_t outputs) const {
  // Another version could mean something else by the same state.
  PluginEntry entry = find(kind, saved.name(), saved.version());
  if (!entry || entry->version != saved.version()) refuse_without_plugin(saved);
  return restore_operator(std::move(entry), saved.save(), outputs);
}

void Plugins::bind_operators(Network& network, const Network& outermost) const {
  for (Layer& layer : network.layers) {
    if (entries_.empty() && !layer.custom) continue;
    const auto opset = outermost.other_opsets.find(layer.domain);
    const int version = layer.domain.empty()                    ? outermost.opset
                        : opset != outermost.other_opsets.end() ? opset->second
                                                                : kAnyVersion;
    with_context(fmt::format("node '{}'", layer.name), [&] {
      if (layer.custom) {
        layer.custom = restore(BESRA_PLUGIN_OPERATOR, *layer.custom, layer.outputs.size());
      } else if (auto entry =
                     find(BESRA_PLUGIN_OPERATOR, layer.domain + "::" + layer.type, version)) {
        require(!layer.outputs.empty(), "has no outputs");
        layer.custom = create_operator(std::move(entry), layer.attributes, layer.outputs.size());
      }
      for (auto& [name, attribute] : layer.attributes) {
        if (auto* branch = std::get_if<std::shared_ptr<const Network>>(&attribute)) {
          auto bound = std::make_shared<Network>(**branch);
          bind_operators(*bound, outermost);
          *branch = std::move(bound);
        }
      }
    });
  }
}

void Plugins::bind(Model& model, std::string_view head) const {
  bind_operators(model.network, model.network);
  if (model.custom_head) {
    model.custom_head =
        head.empty() ? restore(BESRA_PLUGIN_HEAD, *model.custom_head, kHeadOutputs) : nullptr;
  }
  if (head.find("::") == std::string_view::npos) return;
  PluginEntry entry = find(BESRA_PLUGIN_HEAD, head, kAnyVersion);
  require(entry != nullptr, ErrorCode::kInvalidArgument,
          "no plug-in has the head '{}': name its library with --plugin", head);
  model.custom_head = create_operator(std::move(entry), {}, kHeadOutputs);
}

}  // namespace besra
