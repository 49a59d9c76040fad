#include "core/url.hpp"

#include <gtest/gtest.h>

namespace besra {
namespace {

TEST(PublicName, KeepsTheAddressAndEverydayPaths) {
  for (const char* url :
       {"rtsp://camera-1/stream", "rtsp://10.0.0.5:554/Streaming/Channels/101",
        "rtsp://[fe80::1]:554/h264Preview_01_main", "http://host/axis-cgi/mjpg/video.cgi",
        "https://cdn.example/live/index.m3u8", "udp://239.0.0.1:1234", "file:///data/door.mp4",
        "rtsp://host/", "photos/a@b.jpg"}) {
    EXPECT_EQ(public_name(url), url);
  }
}

TEST(PublicName, LeavesOutUsersQueriesAndOtherPaths) {
  const std::pair<const char*, const char*> cases[] = {
      {"rtsp://admin:hunter2@host:554/stream", "rtsp://host:554/stream"},
      {"rtsp://admin:hun@ter2@host/stream", "rtsp://host/stream"},
      {"rtsp://admin:hun/ter2@host/stream", "rtsp://host/stream"},
      {"rtsp://admin:hun#te?r2@host/stream", "rtsp://host/stream"},
      {"rtsp://admin:1234/5@host/stream", "rtsp://***"},
      {"rtsp://admin:hun@ter/2@host/stream", "rtsp://***"},
      {"rtsp://admin:P@ss.w0rd#1@host/stream", "rtsp://***"},
      {"rtsp://john.doe:2024#x@host/stream", "rtsp://***"},
      {"rtsp://admin:hunter2", "rtsp://***"},
      {"http://10.0.0.5/video?password=hun@ter2", "http://10.0.0.5/video"},
      {"http://host/v.mp4?token=hunter2#t=5", "http://host/v.mp4"},
      {"rtsp://host/user=admin&password=hunter2&channel=1", "rtsp://host/***"},
      {"rtsp://host/admin/video123/main", "rtsp://host/***"},
      {"rtmp://host/live/a1b2-c3d4", "rtmp://host/live/***"},
      {"rtsp://host/stream;pw=1", "rtsp://host/***"},
      {"rtsp://host/1234", "rtsp://host/***"},
      {"srt://host:9000?passphrase=hunter2", "srt://host:9000"},
      {"async:https://hunter2@host/film.mp4", "async:https://host/film.mp4"}};
  for (const auto& [url, name] : cases) {
    EXPECT_EQ(public_name(url), name);
    EXPECT_EQ(public_name(name), name);
  }
}

TEST(PublicName, IsGivenToAUrlThatIsNoLongerOne) {
  EXPECT_EQ(public_name_of_missing("rtsp:/admin:hunter2@host/stream"), "rtsp://host/stream");
  EXPECT_EQ(public_name_of_missing("admin:hunter2@host/stream"), "host/stream");
  EXPECT_EQ(public_name_of_missing("host:80/v.mp4?token=hunter2"), "host:80/v.mp4");
  for (const char* name : {"photos/what?.jpg", "hf:owner/name@v1", "a/12:30@gate.jpg", "C:/a.jpg"})
    EXPECT_EQ(public_name_of_missing(name), name);
}

TEST(WithoutSecrets, RewritesEachUrlOfAText) {
  EXPECT_EQ(
      without_secrets("Opening 'https://u:p@a.example/x9Yz7/1.ts?k=v' for\n http://b/?k=v: no"),
      "Opening 'https://a.example/***' for\n http://b/: no");
  EXPECT_EQ(without_secrets("no URL: here..."), "no URL: here...");
}

}  // namespace
}  // namespace besra
