#include "formats/protobuf/message.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <climits>
#include <cstring>

#include "core/error.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"

namespace besra::protobuf {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

void check(bool well_formed) { require(well_formed, "the data is damaged or cut short"); }

void expect(bool holds, Key key, std::string_view kind) {
  require(holds, "'{}' is not {}", key.name, kind);
}

CodedInputStream stream_of(std::string_view bytes) {
  require(bytes.size() < INT_MAX, ErrorCode::kLimitExceeded, "a protobuf file holds at most 2 GiB");
  return CodedInputStream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                          static_cast<int>(bytes.size()));
}

template <class T>
T number_in(const Entry& entry, Key key) {
  std::string_view word = entry.word;
  if (std::is_floating_point_v<T> && word.ends_with('f') && !word.ends_with("inf")) {
    word.remove_suffix(1);
  }
  // As a double, so that what is too small for a float becomes 0.
  if (const auto value =
          to_number<std::conditional_t<std::is_floating_point_v<T>, double, T>>(word))
    return static_cast<T>(*value);
  fail(ErrorCode::kInvalidData, "'{}' needs a {}number, not '{}'", key.name,
       std::is_integral_v<T> ? "whole " : "", printable(word.substr(0, 60)));
}

}  // namespace

Message::Message() : Message(std::vector<Entry>{}) {}

Message::Message(std::vector<Entry> entries, int line)
    : entries_(std::make_shared<std::vector<Entry>>(std::move(entries))), line_(line) {}

Message Message::from_binary(std::string_view bytes) {
  std::vector<Entry> entries;
  CodedInputStream stream = stream_of(bytes);
  while (stream.CurrentPosition() < std::ssize(bytes)) {
    require(entries.size() < kMostFields, ErrorCode::kLimitExceeded,
            "a message is past the limit of {} fields", kMostFields);
    const std::uint32_t tag = stream.ReadTag();
    Entry& entry = entries.emplace_back(Entry{.number = WireFormatLite::GetTagFieldNumber(tag)});
    const auto type = WireFormatLite::GetTagWireType(tag);
    int start = stream.CurrentPosition();
    if (type == WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      int size = 0;
      check(entry.number > 0 && stream.ReadVarintSizeAsInt(&size) && stream.Skip(size));
      start = stream.CurrentPosition() - size;
      entry.form = Entry::kDelimited;
    } else {
      check(WireFormatLite::SkipField(&stream, tag));
      entry.form = type == WireFormatLite::WIRETYPE_VARINT ? Entry::kVarint : Entry::kFixed;
    }
    entry.bytes = bytes.substr(start, stream.CurrentPosition() - start);
  }
  return Message(std::move(entries));
}

std::vector<const Entry*> Message::find(Key key) const {
  std::vector<const Entry*> found;
  for (const Entry& entry : *entries_) {
    if (entry.number > 0 ? entry.number != key.number : entry.name != key.name) continue;
    entry.read = true;
    found.push_back(&entry);
  }
  return found;
}

bool Message::has_block(Key key) const { return has(key) && find(key).back()->block != nullptr; }

Message Message::message(Key key) const { return has(key) ? messages(key).back() : Message(); }

std::vector<Message> Message::messages(Key key) const {
  std::vector<Message> values;
  for (const Entry* entry : find(key)) {
    expect(entry->block || entry->form == Entry::kDelimited, key, "a message");
    values.push_back(entry->block ? *entry->block : from_binary(entry->bytes));
  }
  return values;
}

std::string_view Message::text(Key key, std::string_view fallback) const {
  return has(key) ? texts(key).back() : fallback;
}

std::vector<std::string_view> Message::texts(Key key) const {
  std::vector<std::string_view> values;
  for (const Entry* entry : find(key)) {
    expect(entry->form == Entry::kWord || entry->form == Entry::kDelimited, key, "a string");
    values.push_back(entry->form == Entry::kWord ? entry->word : entry->bytes);
  }
  return values;
}

std::int64_t Message::integer(Key key, std::int64_t fallback) const {
  const std::vector<std::int64_t> values = integers(key);
  return values.empty() ? fallback : values.back();
}

std::vector<std::int64_t> Message::integers(Key key) const {
  std::vector<std::int64_t> values;
  for (const Entry* entry : find(key)) {
    expect(entry->form != Entry::kFixed && !entry->block, key, "a whole number");
    if (entry->form == Entry::kWord) {
      const std::string word = lowercase(entry->word);
      const bool yes = word == "true" || word == "t";
      values.push_back(yes || word == "false" || word == "f"
                           ? static_cast<int>(yes)
                           : number_in<std::int64_t>(*entry, key));
    }
    CodedInputStream stream = stream_of(entry->bytes);
    while (stream.CurrentPosition() < std::ssize(entry->bytes)) {
      std::uint64_t value = 0;
      check(stream.ReadVarint64(&value));
      values.push_back(static_cast<std::int64_t>(value));
    }
  }
  return values;
}

bool Message::flag(Key key, bool fallback) const { return has(key) ? integer(key) != 0 : fallback; }

float Message::real(Key key, float fallback) const {
  const std::vector<float> values = reals(key);
  return values.empty() ? fallback : values.back();
}

template <class T>
std::vector<T> Message::reals(Key key) const {
  std::vector<T> values;
  for (const Entry* entry : find(key)) {
    const std::string_view bytes = entry->bytes;
    expect(entry->form != Entry::kVarint && !entry->block && bytes.size() % sizeof(T) == 0, key,
           "a number");
    if (entry->form == Entry::kWord) values.push_back(number_in<T>(*entry, key));
    if (bytes.empty()) continue;
    const std::size_t count = values.size();
    values.resize(count + bytes.size() / sizeof(T));
    std::memcpy(&values[count], bytes.data(), bytes.size());
  }
  return values;
}

template std::vector<float> Message::reals(Key) const;
template std::vector<double> Message::reals(Key) const;

int Message::choice(Key key, std::initializer_list<std::string_view> names, int fallback) const {
  if (!has(key)) return fallback;
  const std::string& word = find(key).back()->word;
  const bool named = !word.empty() && word.front() > '9';
  const std::int64_t index = named ? std::ranges::find(names, word) - names.begin() : integer(key);
  require(index >= 0 && index < std::ssize(names), ErrorCode::kUnsupported,
          "'{}' cannot be {}. Is the file damaged?", key.name,
          named ? printable(word) : std::to_string(index));
  return static_cast<int>(index);
}

std::vector<std::string_view> Message::unread() const {
  std::vector<std::string_view> names;
  for (const Entry& entry : *entries_) {
    if (!entry.read) {
      names.push_back(entry.name);
    } else if (entry.block) {
      std::ranges::copy(entry.block->unread(), std::back_inserter(names));
    }
  }
  return names;
}

}  // namespace besra::protobuf
