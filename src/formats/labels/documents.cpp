// Names in JSON, YAML, Python and protobuf text.

#include <map>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/labels/ids.hpp"
#include "formats/labels/names.hpp"
#include "formats/protobuf/text.hpp"
#include "label_map.text.h"

namespace besra::labels {
namespace {

using nlohmann::json;

std::optional<std::int64_t> id_in(const json& value) {
  if (value.is_string()) return to_id(value.get_ref<const std::string&>());
  return value.is_number() ? to_id(value.dump()) : std::nullopt;
}

/// The value of the first of `keys` that is there, other than `except`; or null.
const json* member(const json& object, std::initializer_list<const char*> keys,
                   std::string_view except = "") {
  for (const char* key : keys) {
    if (key != except && object.contains(key) && !object[key].is_null()) return &object[key];
  }
  return nullptr;
}

std::string name_in(const json& entry, std::string_view id_key = "") {
  const json* name = &entry;
  if (entry.is_object()) {
    name = member(entry, {"display_name", "name", "class_name", "label", "class", "title"}, id_key);
  } else if (entry.is_array()) {
    // Keras lists ImageNet's classes as ["n01440764", "tench"].
    const bool is_synset = entry.size() == 2 && entry[0].is_string() && entry[1].is_string();
    name = is_synset ? &entry[1] : nullptr;
  }
  require(name != nullptr && name->is_primitive(), "holds no name");
  if (name->is_null()) return "";
  return name->is_string() ? name->get<std::string>() : name->dump();
}

/// Roboflow's COCO files start with the parent of all categories, which no object has.
bool starts_with_a_parent(const json& list) {
  const auto is_child = [&](const json& entry) {
    return entry.contains("supercategory") && entry["supercategory"] == list[0]["name"];
  };
  return list.size() > 1 && list[0].contains("name") && list[0].contains("supercategory") &&
         list[0]["supercategory"] == "none" && list[0]["name"] != "none" &&
         std::all_of(list.begin() + 1, list.end(), is_child);
}

/// For each key of the entries that are objects.
std::vector<Column> numbers_in(const json& entries) {
  std::map<std::string, std::vector<std::int64_t>> by_key;
  for (const json& entry : entries) {
    if (!entry.is_object()) continue;
    // Names may be numbers.
    const json* name = member(entry, {"display_name", "name", "class_name"});
    for (const auto& [key, value] : entry.items()) {
      if (const auto number = id_in(value); number && &value != name)
        by_key[key].push_back(*number);
    }
  }
  std::vector<Column> columns;
  columns.reserve(by_key.size());
  for (auto& [key, numbers] : by_key) columns.push_back({key, std::move(numbers)});
  return columns;
}

Names names_in_list(const json& list) {
  const std::vector<Column> columns = numbers_in(list);
  const std::optional<std::size_t> ids = id_column(columns, list.size());
  refuse_rivals(columns, list.size(), ids);
  const std::string id_key = ids ? columns[*ids].heading : "id";
  Names names;
  for (std::size_t place = 0; place < list.size(); ++place) {
    with_context(fmt::format("item {}", place + 1), [&] {
      const json& entry = list[place];
      std::optional<std::int64_t> id = place;
      if (entry.is_array() && entry.size() == 2 && entry[0].is_number()) {
        return add_name(names, id_in(entry[0]).value_or(-1), name_in(entry[1]));
      }
      if (const json* own = member(entry, {id_key.c_str()})) id = id_in(*own);
      if (!id) fail(ErrorCode::kInvalidData, "its id is not a whole number");
      const std::string name = name_in(entry, id_key);
      add_name(names, *id, place == 0 && starts_with_a_parent(list) ? "background" : name);
    });
  }
  return names;
}

Names names_in_map(const json& map) {
  bool keys_are_ids = true;
  bool values_are_ids = true;
  bool values_are_numbers = true;
  for (const auto& entry : map.items()) {
    keys_are_ids &= to_id(entry.key()).has_value();
    values_are_ids &= id_in(entry.value()).has_value();
    values_are_numbers &= entry.value().is_number();
  }
  require(keys_are_ids || values_are_ids,
          "holds no class names: expected a list, ids with their names, or one of those under "
          "'names', 'id2label' or 'categories'");
  const bool by_id = keys_are_ids && !(values_are_ids && values_are_numbers);
  if (by_id) {
    std::vector<Column> columns = numbers_in(map);
    Column& keys = columns.emplace_back(Column{"the keys"});
    for (const auto& entry : map.items()) keys.numbers.push_back(to_id(entry.key()).value_or(0));
    refuse_rivals(columns, map.size(), columns.size() - 1);
  }
  Names names;
  for (const auto& entry : map.items()) {
    if (by_id) {
      add_name(names, to_id(entry.key()).value_or(0),
               with_context(entry.key(), [&] { return name_in(entry.value()); }));
    } else {
      add_name(names, id_in(entry.value()).value_or(0), entry.key());
    }
  }
  return names;
}

}  // namespace

Names names_in_document(const json& document) {
  if (document.is_array()) return names_in_list(document);
  require(document.is_object(), "holds no class names");
  for (const char* key : {"names", "id2label", "categories", "class_names", "classes", "labels",
                          "label_list", "label_map", "thing_classes", "label2id"}) {
    if (!document.contains(key) || !document[key].is_structured()) continue;
    const json& holder = document[key];
    Names names = with_context(
        key, [&] { return holder.is_array() ? names_in_list(holder) : names_in_map(holder); });
    if (const json* stated = member(document, {"nc"})) {
      require(id_in(*stated) == std::ssize(holder), "nc is {}, but there are {} names",
              id_in(*stated).value_or(0), holder.size());
    }
    return names;
  }
  require(!document.contains("nc"), "has a count of classes, but no 'names'");
  return names_in_map(document);
}

Names names_in_label_map(std::string_view text) {
  Names names;
  schema::LabelMap map;
  const auto blocks =
      protobuf::blocks_named(protobuf::parse_text(text, descriptors::label_map, map), "item");
  for (int i = 0; i < map.item_size(); ++i) {
    const schema::LabelMap::Item& item = map.item(i);
    with_context(fmt::format("line {}", blocks.at(i).line), [&] {
      require(item.has_id() || item.has_label(), "the item has no id");
      require(item.has_name() || item.has_display_name(), "the item has no name");
      add_name(names, item.has_id() ? item.id() : item.label(),
               item.has_display_name() ? item.display_name() : item.name());
    });
  }
  return names;
}

}  // namespace besra::labels
