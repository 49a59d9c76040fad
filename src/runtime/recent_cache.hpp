#pragma once

#include <algorithm>
#include <list>
#include <utility>

namespace besra {

/// Keeps the few entries that were used last, so a stream of new input shapes cannot fill memory.
template <class Key, class Entry>
class RecentCache {
 public:
  /// Makes room for at least this many.
  void reserve(std::size_t capacity) { capacity_ = std::max(capacity_, capacity); }

  /// The entry for `key`, from `make` if there is none. It is valid until the next call.
  template <class Make>
  Entry& get(const Key& key, Make&& make) {
    const auto found = std::ranges::find(entries_, key, &std::pair<Key, Entry>::first);
    if (found != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, found);
    } else {
      if (entries_.size() == capacity_) entries_.pop_back();
      entries_.emplace_front(key, make());
    }
    return entries_.front().second;
  }

  void clear() { entries_.clear(); }

  /// The entry that was used last, if any.
  const Entry* latest() const { return entries_.empty() ? nullptr : &entries_.front().second; }

 private:
  std::list<std::pair<Key, Entry>> entries_;
  std::size_t capacity_ = 8;
};

}  // namespace besra
