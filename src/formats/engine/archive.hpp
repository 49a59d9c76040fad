#pragma once

// Values to and from the manifest, which is a FlexBuffer. A struct is a map, with the keys that its
// Fields gives. An enum is one of its Names. A tensor points to a block of the file.

#include <flatbuffers/flexbuffers.h>

#include <map>
#include <optional>
#include <variant>

#include "core/tensor.hpp"
#include "formats/engine/container.hpp"

namespace besra::engine {

template <class T, template <class...> class Template>
constexpr bool kIsA = false;
template <class... Parts, template <class...> class Template>
constexpr bool kIsA<Template<Parts...>, Template> = true;

template <class T>
concept Map = requires { typename T::mapped_type; };

/// Specialised with `static void visit(T&, auto& field)`, which calls field(key, member) for each.
template <class T>
struct Fields;

/// Specialised with `kNames`, in the order of the values.
template <class Enum>
struct Names;

/// Specialised for vectors of plain numbers that are kept as one block, not as a list.
template <class T>
constexpr bool kIsPacked = false;

/// What is made where a pointer to T is read.
template <class T>
struct Concrete : std::type_identity<T> {};

class Writer {
 public:
  template <class T>
  void write(const T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      builder_.Bool(value);
    } else if constexpr (std::is_enum_v<T>) {
      builder_.String(Names<T>::kNames.at(static_cast<std::size_t>(value)));
    } else if constexpr (std::is_integral_v<T>) {
      builder_.Int(static_cast<int64_t>(value));
    } else if constexpr (std::is_floating_point_v<T>) {
      builder_.Double(value);
    } else if constexpr (std::is_same_v<T, std::string>) {
      builder_.String(value);
    } else if constexpr (std::is_same_v<T, Bytes>) {
      write(std::pair(container_.add(value.span), value.size()));
    } else if constexpr (kIsPacked<T>) {
      write(Bytes{std::as_bytes(std::span(value))});
    } else if constexpr (kIsA<T, std::optional> || kIsA<T, std::shared_ptr>) {
      value ? write(*value) : builder_.Null();
    } else if constexpr (kIsA<T, std::variant>) {
      std::visit([&](const auto& held) { write_list(value.index(), held); }, value);
    } else if constexpr (kIsA<T, std::pair>) {
      write_list(value.first, value.second);
    } else if constexpr (std::ranges::range<T>) {
      const std::size_t start = builder_.StartVector();
      for (const auto& item : value) write(item);
      builder_.EndVector(start, false, false);
    } else {
      const std::size_t start = builder_.StartMap();
      Fields<T>::visit(const_cast<T&>(value), *this);  // Writing changes no field.
      builder_.EndMap(start);
    }
  }

  void operator()(const char* key, const auto& value) {
    builder_.Key(key);
    write(value);
  }

  std::vector<std::byte> finish(std::uint32_t version) && {
    builder_.Finish();
    return std::move(container_).finish(std::as_bytes(std::span(builder_.GetBuffer())), version);
  }

 private:
  void write_list(const auto& first, const auto& second) {
    const std::size_t start = builder_.StartVector();
    write(first);
    write(second);
    builder_.EndVector(start, false, false);
  }

  flexbuffers::Builder builder_;
  ContainerWriter container_;
};

/// A place in the manifest. Reading checks every type, and names the keys that led to a wrong one.
class Reader {
 public:
  /// The manifest's root. `container` must outlive every reader.
  explicit Reader(const Container& container);

  template <class T>
  void read(T& value) const {
    if constexpr (std::is_same_v<T, bool>) {
      expect(at_.IsBool(), "true or false");
      value = at_.AsBool();
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(index_among(Names<T>::kNames));
    } else if constexpr (std::is_integral_v<T>) {
      expect(at_.IsInt() && std::in_range<T>(at_.AsInt64()), "a whole number in range");
      value = static_cast<T>(at_.AsInt64());
    } else if constexpr (std::is_floating_point_v<T>) {
      expect(at_.IsFloat(), "a number");
      value = static_cast<T>(at_.AsDouble());
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = text();
    } else if constexpr (std::is_same_v<T, Bytes>) {
      const auto [offset, size] = as<std::pair<std::uint64_t, std::uint64_t>>();
      value = container_->block(offset, size);
    } else if constexpr (kIsPacked<T>) {
      const auto block = as<Bytes>();
      spend(block.size());
      value.resize(block.size() / sizeof value[0]);
      expect(block.size() % sizeof value[0] == 0, "a whole number of items");
      std::ranges::copy(block.span, std::as_writable_bytes(std::span(value)).begin());
    } else if constexpr (kIsA<T, std::optional>) {
      value = at_.IsNull() ? std::nullopt : T(as<typename T::value_type>());
    } else if constexpr (kIsA<T, std::shared_ptr>) {
      using Held = typename Concrete<std::remove_const_t<typename T::element_type>>::type;
      value = std::make_shared<Held>(as<Held>());
    } else if constexpr (kIsA<T, std::variant>) {
      expect(size() == 2, "a pair");
      item(1).read_alternative(value, item(0).template as<std::size_t>());
    } else if constexpr (kIsA<T, std::pair>) {
      expect(size() == 2, "a pair");
      item(0).read(value.first);
      item(1).read(value.second);
    } else if constexpr (Map<T>) {
      for (std::size_t i = 0; i < size(); ++i) {
        value.insert(
            item(i).template as<std::pair<typename T::key_type, typename T::mapped_type>>());
      }
    } else if constexpr (std::ranges::range<T>) {
      if constexpr (kIsA<T, std::vector>) value.resize(size());
      expect(size() == value.size(), "a list of the right length");
      for (std::size_t i = 0; i < value.size(); ++i) item(i).read(value[i]);
    } else {
      expect(at_.IsMap(), "a map");
      Fields<T>::visit(value, *this);
    }
  }

  template <class T>
  T as() const {
    T value{};
    read(value);
    return value;
  }

  /// A key that is missing leaves its field at the default, so later releases can add fields.
  void operator()(const char* key, auto& value) const {
    const Reader member(*this, at_.AsMap()[key]);
    if (member.at_.IsNull()) return;
    try {
      member.read(value);
    } catch (const std::exception&) {
      rethrow_at(key);
    }
  }

 private:
  Reader(const Reader& parent, flexbuffers::Reference at);

  template <std::size_t Index = 0, class Variant>
  void read_alternative(Variant& value, std::size_t index) const {
    expect(index < std::variant_size_v<Variant>, "a kind that this Besra knows");
    if (index == Index) return read(value.template emplace<Index>());
    if constexpr (Index + 1 < std::variant_size_v<Variant>)
      read_alternative<Index + 1>(value, index);
  }

  static void expect(bool holds, const char* what);
  std::string_view text() const;
  std::size_t index_among(std::span<const char* const> names) const;
  std::size_t size() const;
  Reader item(std::size_t index) const { return {*this, at_.AsVector()[index]}; }
  void spend(std::size_t bytes) const;

  const Container* container_;
  flexbuffers::Reference at_;
  /// Parts of a FlexBuffer can be shared, so a small one could unpack to any size.
  std::shared_ptr<int64_t> bytes_left_;
};

template <class Archive>
constexpr bool kReads = std::is_same_v<std::remove_const_t<Archive>, Reader>;

template <>
struct Names<DType> {
  static constexpr std::array kNames = {"f32", "f16", "bf16", "f64", "i8",  "u8",  "i16",
                                        "u16", "i32", "u32",  "i64", "u64", "bool"};
};

/// A tensor over a block, which must have its size.
Tensor tensor_in(const TensorType& type, const Bytes& block);

template <>
struct Fields<Tensor> {
  template <class Archive>
  static void visit(Tensor& tensor, Archive& field) {
    TensorType type = type_of(tensor);
    Bytes data{{static_cast<const std::byte*>(tensor.data()), tensor.byte_size()}};
    field("dtype", type.dtype);
    field("shape", type.shape);
    field("data", data);
    if constexpr (kReads<Archive>) tensor = tensor_in(type, data);
  }
};

}  // namespace besra::engine
