#include "formats/tflite/flat_table.hpp"

#include "core/error.hpp"

// The views are of binary data, and nothing here looks for a terminator.
// NOLINTBEGIN(bugprone-suspicious-stringview-data-usage)
namespace besra::tflite {
namespace {

using flatbuffers::uoffset_t;

void check(bool well_formed) { require(well_formed, "the TFLite data is damaged or cut short"); }

const std::uint8_t* raw(const char* place) { return reinterpret_cast<const std::uint8_t*>(place); }

flatbuffers::Verifier verifier_of(std::string_view buffer) {
  return {raw(buffer.data()), buffer.size()};
}

const char* follow(std::string_view buffer, const char* place) {
  const uoffset_t offset = verifier_of(buffer).VerifyOffset(place - buffer.data());
  check(offset != 0);
  return place + offset;
}

}  // namespace

FlatTable FlatTable::root(std::string_view buffer) {
  // Larger models keep their weights after the FlatBuffer.
  return {buffer.substr(0, FLATBUFFERS_MAX_BUFFER_SIZE - 1), buffer.data()};
}

FlatTable::FlatTable(std::string_view buffer, const char* place)
    : buffer_(buffer), table_(reinterpret_cast<const flatbuffers::Table*>(follow(buffer, place))) {
  flatbuffers::Verifier verifier = verifier_of(buffer);
  check(table_->VerifyTableStart(verifier));
}

std::string_view FlatTable::field(int slot, std::size_t size) const {
  const auto entry = static_cast<flatbuffers::voffset_t>(4 + 2 * slot);
  const std::uint8_t* place = table_ == nullptr ? nullptr : table_->GetAddressOf(entry);
  if (place == nullptr) return {};
  check(verifier_of(buffer_).Verify(place - raw(buffer_.data()), size));
  return {reinterpret_cast<const char*>(place), size};
}

std::string_view FlatTable::elements(int slot, std::size_t size) const {
  const std::string_view offset = field(slot, sizeof(uoffset_t));
  if (offset.empty()) return {};
  const char* vector = follow(buffer_, offset.data());
  check(verifier_of(buffer_).VerifyVectorOrString(raw(vector), size));
  return {vector + sizeof(uoffset_t), size * flatbuffers::ReadScalar<uoffset_t>(vector)};
}

FlatTable FlatTable::table(int slot) const {
  const std::string_view offset = field(slot, sizeof(uoffset_t));
  return offset.empty() ? FlatTable() : FlatTable(buffer_, offset.data());
}

std::vector<FlatTable> FlatTable::tables(int slot) const {
  const std::string_view offsets = elements(slot, sizeof(uoffset_t));
  std::vector<FlatTable> found;
  for (std::size_t at = 0; at < offsets.size(); at += sizeof(uoffset_t)) {
    found.push_back({buffer_, &offsets[at]});
  }
  return found;
}

}  // namespace besra::tflite
// NOLINTEND(bugprone-suspicious-stringview-data-usage)
