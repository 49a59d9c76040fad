#pragma once

// Protobuf messages in their binary or their text form, read without generated classes. Weights
// stay in the file, fields that only a fork knows do no harm, and the text form needs no
// reflection, whose library takes longer to load than a small model does.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace besra::protobuf {

/// A field, by its name in the text form and its number in the binary one.
struct Key {
  constexpr Key(const char* field_name, int field_number = 0)  // NOLINT(*-explicit-*)
      : name(field_name), number(field_number) {}

  std::string_view name;
  int number;
};

struct Entry;

/// Of a field that is given twice, the last counts. A missing message is an empty one. Texts stay
/// valid for as long as the outermost message and its file do.
class Message {
 public:
  Message();
  explicit Message(std::vector<Entry> entries, int line = 0);
  static Message from_binary(std::string_view bytes);
  static Message from_text(std::string_view text);

  /// Where it starts in a text file; else 0.
  int line() const { return line_; }
  bool has(Key key) const { return !find(key).empty(); }
  /// Whether the text form has the field as a block.
  bool has_block(Key key) const;

  Message message(Key key) const;
  std::vector<Message> messages(Key key) const;
  /// A string, bytes, or in the text form an enum's name.
  std::string_view text(Key key, std::string_view fallback = {}) const;
  std::vector<std::string_view> texts(Key key) const;
  std::int64_t integer(Key key, std::int64_t fallback = 0) const;
  std::vector<std::int64_t> integers(Key key) const;
  bool flag(Key key, bool fallback = false) const;
  float real(Key key, float fallback = 0) const;
  /// T is float or double, as in the schema.
  template <class T = float>
  std::vector<T> reals(Key key) const;
  /// The value of an enum whose `names` count from 0.
  int choice(Key key, std::initializer_list<std::string_view> names, int fallback = 0) const;

  /// The text form's fields that nobody has asked for, here and in the messages that were.
  std::vector<std::string_view> unread() const;

 private:
  std::vector<const Entry*> find(Key key) const;

  std::shared_ptr<const std::vector<Entry>> entries_;
  int line_ = 0;
};

/// One occurrence of a field.
struct Entry {
  enum Form { kVarint, kFixed, kDelimited, kWord, kBlock };

  Form form = kWord;
  int number = 0;
  std::string_view name;
  std::string_view bytes;  ///< The binary forms, as they lie in the file.
  std::string word;
  std::shared_ptr<const Message> block;
  mutable bool read = false;
};

/// The most fields that one binary message, or a whole text file, may have.
constexpr std::size_t kMostFields = std::size_t{1} << 22;

}  // namespace besra::protobuf
