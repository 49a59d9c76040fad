#include "video/ffmpeg/net/login.hpp"

#include <random>

#include "core/text.hpp"
#include "video/ffmpeg/libav.hpp"

extern "C" {
#include <libavutil/base64.h>
#include <libavutil/md5.h>
}

namespace besra::video {
namespace {

std::string md5(std::string_view text) {
  std::array<std::uint8_t, 16> hash{};
  av_md5_sum(hash.data(), reinterpret_cast<const std::uint8_t*>(text.data()), text.size());
  return fmt::format("{:02x}", fmt::join(hash, ""));
}

/// Reads `name=value, name="value"`.
std::map<std::string, std::string> fields_of(std::string_view text) {
  std::map<std::string, std::string> fields;
  for (std::size_t sign = text.find('='); sign != text.npos; sign = text.find('=')) {
    const std::string name = lowercase(trim(text.substr(0, sign)));
    text = trim(text.substr(sign + 1));
    const bool is_quoted = text.starts_with('"');
    text.remove_prefix(is_quoted);
    const std::string_view value = text.substr(0, text.find(is_quoted ? '"' : ','));
    fields[name] = value;
    text.remove_prefix(std::min(text.find(',', value.size()), text.size() - 1) + 1);
  }
  return fields;
}

}  // namespace

std::string random_token() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

std::string base64(std::string_view bytes) {
  std::string text(AV_BASE64_SIZE(bytes.size()), '\0');
  av_base64_encode(text.data(), static_cast<int>(text.size()),
                   reinterpret_cast<const std::uint8_t*>(bytes.data()),
                   static_cast<int>(bytes.size()));
  text.pop_back();
  return text;
}

std::string authorization(std::string_view challenge, const Address& server,
                          std::string_view method, std::string_view target) {
  constexpr std::string_view kDigest = "digest ";
  if (!lowercase(challenge).starts_with(kDigest))
    return "Basic " + base64(server.user() + ":" + server.password());
  // RFC 2617, 3.2.2.
  auto fields = fields_of(challenge.substr(kDigest.size()));
  const std::string& nonce = fields["nonce"];
  const std::string& count = fields.try_emplace("nc", "00000001").first->second;
  const std::string own_nonce = random_token();
  const bool has_qop = fields.contains("qop");
  std::string secret =
      md5(fmt::format("{}:{}:{}", server.user(), fields["realm"], server.password()));
  if (lowercase(fields["algorithm"]) == "md5-sess")
    secret = md5(fmt::format("{}:{}:{}", secret, nonce, own_nonce));
  const std::string response = md5(fmt::format(
      "{}:{}{}:{}", secret, nonce, has_qop ? fmt::format(":{}:{}:auth", count, own_nonce) : "",
      md5(fmt::format("{}:{}", method, target))));
  std::string value =
      fmt::format(R"(Digest username="{}", realm="{}", nonce="{}", uri="{}", response="{}")",
                  server.user(), fields["realm"], nonce, target, response);
  for (const char* name : {"algorithm", "opaque"}) {
    if (!fields[name].empty()) value += fmt::format(R"(, {}="{}")", name, fields[name]);
  }
  return has_qop ? fmt::format(R"({}, qop="auth", cnonce="{}", nc={})", value, own_nonce, count)
                 : value;
}

}  // namespace besra::video
