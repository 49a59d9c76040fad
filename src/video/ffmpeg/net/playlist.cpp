#include "video/ffmpeg/net/playlist.hpp"

#include <pugixml.hpp>
#include <sstream>

#include "core/text.hpp"
#include "video/ffmpeg/libav.hpp"

namespace besra::video {
namespace {

constexpr std::string_view kHlsSignature = "#EXTM3U";

std::string mapped(std::string_view url, const UrlMap& map) {
  const std::string_view bare = trim(url);
  const std::string start = lowercase(bare.substr(0, bare.find("//")));
  const bool names_host =
      start.size() < bare.size() && (start.empty() || start == "http:" || start == "https:");
  return names_host ? map(bare) : std::string(url);
}

/// A line is a URL, or a tag that may have one as its attribute URI.
std::string mapped_hls(std::string_view text, const UrlMap& map) {
  constexpr std::string_view kAttribute = "URI=";
  std::string result;
  for (const std::string_view line : split_lines(text)) {
    if (!line.starts_with('#')) {
      result += mapped(line, map);
    } else if (std::size_t start = line.find(kAttribute); start == line.npos) {
      result += line;
    } else {
      start += kAttribute.size();
      const bool is_quoted = line.substr(start).starts_with('"');
      start += is_quoted;
      const std::string_view rest = line.substr(start);
      const std::string_view url = rest.substr(0, rest.find(is_quoted ? '"' : ','));
      result.append(line.substr(0, start)).append(mapped(url, map)).append(rest.substr(url.size()));
    }
    result += '\n';
  }
  return result;
}

/// FFmpeg takes names in any case, and of any namespace.
std::string plain_name(std::string_view name) { return lowercase(name.substr(name.find(':') + 1)); }

class DashMapper final : public pugi::xml_tree_walker {
 public:
  explicit DashMapper(const UrlMap& map) : map_(map) {}

  bool for_each(pugi::xml_node& node) override {
    if (plain_name(node.parent().name()) == "baseurl")
      node.set_value(mapped(node.value(), map_).c_str());
    for (pugi::xml_attribute& attribute : node.attributes()) {
      // A template may start with a representation's id.
      if (is_one_of(plain_name(attribute.name()), {"id", "initialization", "media", "sourceurl"}))
        attribute.set_value(mapped(attribute.value(), map_).c_str());
    }
    return true;
  }

 private:
  const UrlMap& map_;
};

}  // namespace

bool may_be_playlist(std::string_view start) {
  const std::string_view text = trim(without_byte_order_mark(start));
  return text.starts_with(kHlsSignature) || text.starts_with('<') || text.empty();
}

std::string with_urls_mapped(std::string text, const UrlMap& map) {
  if (text.starts_with(kHlsSignature)) return mapped_hls(text, map);
  pugi::xml_document document;
  if (!document.load_buffer(text.data(), text.size()) ||
      plain_name(document.document_element().name()) != "mpd") {
    return text;
  }
  DashMapper mapper(map);
  document.traverse(mapper);
  std::ostringstream result;
  document.save(result, "", pugi::format_raw);
  return std::move(result).str();
}

}  // namespace besra::video
