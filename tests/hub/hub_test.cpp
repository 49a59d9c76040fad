#include "formats/hub/hub.hpp"

#include <unistd.h>

#include <cstdlib>

#include "besra/detector.hpp"
#include "formats/hub/digest.hpp"
#include "formats/hub/environment.hpp"
#include "formats/hub/retry.hpp"
#include "hub/mock_hub.hpp"
#include "onnx.pb.h"
#include "support/files.hpp"
#include "support/seeded_detr.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

std::string content_of(const fs::path& path) { return std::string(map_file(path).text()); }

class Hub : public testing::Test {
 protected:
  Hub() {
    for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH",
                             "HUGGING_FACE_HUB_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE",
                             "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_DISABLE_SYMLINKS"}) {
      ::unsetenv(name);
    }
    ::setenv("HF_HOME", home_.path().c_str(), 1);
    ::setenv("HF_ENDPOINT", (hub_.url() + "/").c_str(), 1);
    ::setenv("no_proxy", "127.0.0.1", 1);
    for (int i = 0; weights_.size() < 100'000; ++i) weights_ += std::to_string(i);
    serve({{"model.onnx", weights_}});
  }

  void serve(const std::map<std::string, std::string>& files) {
    hub_.change([&](auto& hub) { hub.files = files; });
  }

  /// The Range header of each download since the last call.
  std::vector<std::string> downloads() {
    std::vector<std::string> ranges;
    for (const auto& request : hub_.take_requests()) {
      if (request.to_storage) ranges.push_back(request.range);
    }
    return ranges;
  }

  static fs::path fetch() { return fetch_from_hub("hf:owner/name"); }

  TempFolder home_;
  MockHub hub_;
  std::string weights_;
  fs::path model_ = home_ / "hub/models--owner--name";
  fs::path snapshot_ = model_ / "snapshots" / std::string(40, 'a');
};

TEST_F(Hub, FillsTheCacheAsTheHubsClientDoesAndDownloadsOnce) {
  EXPECT_EQ(fetch(), snapshot_ / "model.onnx");
  EXPECT_EQ(content_of(fetch()), weights_);
  EXPECT_EQ(fs::read_symlink(fetch()).parent_path(), "../../blobs");
  EXPECT_EQ(content_of(model_ / "refs/main"), std::string(40, 'a'));
  EXPECT_THAT(downloads(), ElementsAre(""));

  hub_.change([](auto& hub) { hub.commit = std::string(40, 'b'); });
  EXPECT_EQ(fetch().parent_path().filename(), std::string(40, 'b'));
  EXPECT_THAT(downloads(), IsEmpty()) << "a new commit shares the unchanged file";
}

TEST_F(Hub, GivesADetectorThatEqualsTheLocalFolders) {
  const TempFolder folder;
  write_seeded_detr(folder.path(), kTinyDetr, 1);
  folder.write("preprocessor_config.json", R"({"size": {"shortest_edge": 48}})");
  std::map<std::string, std::string> files = {{"pytorch_model.bin", "unused"}};
  for (const auto& entry : fs::directory_iterator(folder.path())) {
    files[entry.path().filename()] = content_of(entry.path());
  }
  serve(files);
  const Detections found = Detector("hf:owner/name").detect(Image(80, 60), {.score = 0});
  const Detections expected = Detector(folder.path()).detect(Image(80, 60), {.score = 0});
  ASSERT_EQ(found.size(), 5);
  EXPECT_EQ(found[0].score, expected[0].score);
  EXPECT_THAT(found[0].label, testing::AnyOf("cat", "dog", "owl"));
  EXPECT_FALSE(fs::exists(snapshot_ / "pytorch_model.bin"));
}

TEST_F(Hub, TakesEveryShardOfACheckpointAndItsProcessor) {
  serve({{"config.json", R"({"model_type": "yolos"})"},
         {"processor_config.json", "{}"},
         {"model.safetensors.index.json",
          R"({"weight_map": {"x": "model-2.safetensors", "y": "model-1.safetensors"}})"},
         {"model-1.safetensors", "1"},
         {"model-2.safetensors", "2"},
         {"optimizer.safetensors", "3"}});
  EXPECT_EQ(content_of(fetch()), "1");
  EXPECT_EQ(content_of(snapshot_ / "model-2.safetensors"), "2");
  EXPECT_TRUE(fs::exists(snapshot_ / "processor_config.json"));
  EXPECT_FALSE(fs::exists(snapshot_ / "optimizer.safetensors"));
}

TEST_F(Hub, TakesAnOnnxFileWithItsSideFilesAndNoOther) {
  serve({{"onnx/model.onnx", "1"},
         {"onnx/model.onnx_data", "2"},
         {"onnx/model fp16.onnx", "3"},
         {"config.json", "{}"},
         {"../../escape.names", "4"}});
  EXPECT_EQ(content_of(fetch()), "1");
  EXPECT_EQ(content_of(snapshot_ / "onnx/model.onnx_data"), "2");
  EXPECT_EQ(content_of(snapshot_ / "config.json"), "{}");
  EXPECT_EQ(downloads().size(), 2);
  const std::string pinned = "hf:owner/name@" + std::string(40, 'a');
  EXPECT_EQ(content_of(fetch_from_hub(pinned + "/onnx/model fp16.onnx")), "3");
}

TEST_F(Hub, TakesTheFilesOfATokenizerThatAreRead) {
  serve({{"onnx/model.onnx", "1"},
         {"tokenizer.json", "2"},
         {"tokenizer_config.json", "3"},
         {"vocab.json", "4"},
         {"other/vocab.txt", "5"}});
  fetch();
  EXPECT_EQ(content_of(snapshot_ / "tokenizer.json"), "2");
  EXPECT_EQ(content_of(snapshot_ / "tokenizer_config.json"), "3");
  EXPECT_FALSE(fs::exists(snapshot_ / "vocab.json"));
  EXPECT_FALSE(fs::exists(snapshot_ / "other"));
}

TEST_F(Hub, TakesTheExternalDataThatTheModelNames) {
  const std::string long_name(200, 'w');  // Its length takes two bytes.
  onnx::ModelProto proto;
  for (const std::string& location : {std::string("./parts/w.bin"), long_name}) {
    auto& entry = *proto.mutable_graph()->add_initializer()->add_external_data();
    entry.set_key("location");
    entry.set_value(location);
  }
  serve({{"onnx/model.onnx", proto.SerializeAsString()},
         {"onnx/parts/w.bin", "1"},
         {"onnx/" + long_name, "2"},
         {"parts/w.bin", "3"}});
  fetch();
  EXPECT_EQ(content_of(snapshot_ / "onnx/parts/w.bin"), "1");
  EXPECT_EQ(content_of(snapshot_ / "onnx" / long_name), "2");
  EXPECT_EQ(downloads().size(), 3);
}

TEST_F(Hub, TakesBothFilesOfAModelThatHasTwo) {
  serve({{"caffe/deploy.prototxt", "1"},
         {"caffe/iter_1000.caffemodel", "2"},
         {"paddle/a.pdmodel", "3"},
         {"paddle/a.pdiparams", "4"},
         {"paddle/b.pdiparams", "5"},
         {"paddle/infer_cfg.yml", "6"}});
  fetch_from_hub("hf:owner/name/caffe/deploy.prototxt");
  fetch_from_hub("hf:owner/name/paddle/a.pdmodel");
  EXPECT_EQ(content_of(snapshot_ / "caffe/iter_1000.caffemodel"), "2");
  EXPECT_EQ(content_of(snapshot_ / "paddle/a.pdiparams"), "4");
  EXPECT_EQ(content_of(snapshot_ / "paddle/infer_cfg.yml"), "6");
  EXPECT_FALSE(fs::exists(snapshot_ / "paddle/b.pdiparams"));
}

TEST_F(Hub, GoesOnWhereADownloadStopped) {
  hub_.change([](auto& hub) { hub.cut = 1000; });
  EXPECT_THAT(fetch, fails_with("hf:owner/name: model.onnx: the download stopped at 4000 of"));
  EXPECT_THAT(downloads(), ElementsAre("", "1000-", "2000-", "3000-"));
  EXPECT_FALSE(fs::exists(snapshot_ / "model.onnx"));
  hub_.change([](auto& hub) { hub.cut = std::string::npos; });
  EXPECT_EQ(content_of(fetch()), weights_);
  EXPECT_THAT(downloads(), ElementsAre("4000-"));
}

TEST_F(Hub, StartsAgainWhereRangesAreNotServed) {
  hub_.change([](auto& hub) { hub.cut = 1000, hub.serves_ranges = false; });
  EXPECT_THAT(fetch, fails_with("stopped at 1000"));
  hub_.change([](auto& hub) { hub.cut = std::string::npos; });
  EXPECT_EQ(content_of(fetch()), weights_);
}

TEST_F(Hub, KeepsNoFileOfTheWrongSize) {
  hub_.change([](auto& hub) { hub.extra = "!"; });
  EXPECT_THAT(fetch, fails_with("sent more than"));
  hub_.change([](auto& hub) { hub.extra = ""; });
  EXPECT_EQ(content_of(fetch()), weights_);
}

TEST_F(Hub, KnowsTheHashesOfGitAndGitLfs) {
  const fs::path file = home_.write("a", "abc");
  for (const char* digest :
       {"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
        "f2ba8f84ab5c1bce84a7b441cb1959cfc7093b7f", "a9993e364706816aba3e25717850c26c9cd0d89d"}) {
    EXPECT_TRUE(hub::has_digest(file, digest)) << digest;
    EXPECT_FALSE(hub::has_digest(home_.write("b", "abd"), digest)) << digest;
  }
}

TEST_F(Hub, FetchesADamagedFileAgainAndNeverKeepsOne) {
  for (const std::string& content : {weights_, std::string("small")}) {
    fs::remove_all(model_);
    serve({{"model.onnx", content}});
    hub_.change([](auto& hub) { hub.damaged = 4; });
    EXPECT_THAT(fetch, fails_with("model.onnx: is damaged"));
    EXPECT_TRUE(fs::is_empty(model_ / "blobs"));
    EXPECT_EQ(content_of(fetch()), content);
    EXPECT_EQ(downloads().size(), 5);
  }
}

TEST_F(Hub, ChecksWhatAnEarlierRunLeft) {
  const fs::path blob = model_ / "blobs" / hub::sha256_of(weights_);
  home_.write(blob.string() + ".incomplete", "wrong");
  EXPECT_EQ(content_of(fetch()), weights_);
  EXPECT_THAT(downloads(), ElementsAre("5-", ""));

  fs::remove_all(snapshot_);
  home_.write(blob, std::string(weights_.size(), 'x'));
  EXPECT_EQ(content_of(fetch()), weights_);
}

TEST_F(Hub, TakesFilesFromAMirrorWhoseETagsAreNoHashes) {
  serve({{"model.onnx", "1"}, {"labels.txt", "2"}});
  hub_.change([](auto& hub) { hub.etag = "../5f/3-1", hub.lists_hashes = false; });
  EXPECT_EQ(content_of(fetch()), "1");
  EXPECT_EQ(content_of(snapshot_ / "labels.txt"), "2");
}

TEST_F(Hub, ChecksByTheListsHashesWhereETagsAreNone) {
  for (const std::string& content : {weights_, std::string("small")}) {
    fs::remove_all(model_);
    serve({{"model.onnx", content}});
    hub_.change([](auto& hub) { hub.etag = "5f-1", hub.damaged = 1; });
    EXPECT_EQ(content_of(fetch()), content);
    EXPECT_THAT(downloads(), ElementsAre("", ""));
  }
}

TEST_F(Hub, KeepsAFileWithoutAHashOnlyWhileNothingSpeaksAgainstIt) {
  for (const char* without_links : {"0", "1"}) {
    ::setenv("HF_HUB_DISABLE_SYMLINKS", without_links, 1);
    fs::remove_all(model_);
    const auto download_damaged = [&](const char* etag) {
      hub_.change([&](auto& hub) { hub.etag = etag, hub.lists_hashes = false, hub.damaged = 1; });
      EXPECT_NE(content_of(fetch()), weights_);
      EXPECT_NE(content_of(fetch()), weights_);
    };
    download_damaged("first");
    EXPECT_THROW(Detector("hf:owner/name"), Error);
    ::setenv("HF_HUB_OFFLINE", "1", 1);
    EXPECT_EQ(fs::file_size(fetch()), weights_.size());
    ::unsetenv("HF_HUB_OFFLINE");
    EXPECT_EQ(content_of(fetch()), weights_) << "after it failed to open";

    download_damaged("second");
    hub_.change([](auto& hub) { hub.lists_hashes = true; });
    EXPECT_EQ(content_of(fetch()), weights_) << "once there is a hash";
    downloads();
    EXPECT_THROW(Detector("hf:owner/name"), Error);
    fetch();
    EXPECT_THAT(downloads(), IsEmpty());
  }
}

TEST_F(Hub, TriesEachKindOfRequestAgainWhileTheHubIsBusy) {
  // The list, the look-up, the download, and the storage to which that leads.
  hub_.change([](auto& hub) { hub.next_statuses = {429, 503, 200, 408, 200, 500, 200, 502}; });
  EXPECT_EQ(content_of(fetch()), weights_);
}

TEST_F(Hub, DoesNotWaitForEver) {
  hub_.change([](auto& hub) { hub.status = 429; });
  EXPECT_THAT(fetch, fails_with("HTTP 429"));
  EXPECT_EQ(hub_.take_requests().size(), 6);
  hub_.change([](auto& hub) { hub.retry_after = "86400"; });
  EXPECT_THAT(fetch, fails_with("asks for a wait of 86400 s"));
  EXPECT_EQ(hub_.take_requests().size(), 1);
  hub_.change([](auto& hub) { hub.status = 404, hub.retry_after = "0"; });
  EXPECT_THAT(fetch, fails_with("HTTP 404"));
  EXPECT_EQ(hub_.take_requests().size(), 1);
}

TEST(Retries, WaitAsTheServerSays) {
  const auto wait = [](std::map<std::string, std::string> headers) {
    return hub::asked_wait({429, std::move(headers)}).value_or(hub::Seconds(-1)).count();
  };
  const std::string date = "Wed, 21 Oct 2015 07:28:30 GMT";
  EXPECT_EQ(wait({{"retry-after", "7"}}), 7);
  EXPECT_EQ(wait({{"retry-after", date}, {"date", "Wed, 21 Oct 2015 07:28:00 GMT"}}), 30);
  EXPECT_EQ(wait({{"retry-after", date}}), 0);
  EXPECT_EQ(wait({{"ratelimit", R"("api";r=0;t=55)"}}), 55);
  for (const char* text : {"", "soon", "-3", "nan"})
    EXPECT_EQ(wait({{"retry-after", text}}), -1) << text;
}

TEST_F(Hub, NamesNoSecret) {
  ::setenv("HF_TOKEN", "hunter2", 1);
  const std::string address = hub_.url().substr(std::string_view("http://").size());
  hub_.change([](auto& hub) { hub.status = 503; });
  for (const char* scheme : {"http://", ""}) {
    ::setenv("HF_ENDPOINT",
             fmt::format("{}me:hunter2@{}/hunter2?key=hunter2", scheme, address).c_str(), 1);
    EXPECT_THAT(fetch, testing::AllOf(fails_with(address), testing::Not(fails_with("hunter2"))));
  }
}

// Each opens the lock file for itself, so threads exclude each other exactly as processes do.
TEST_F(Hub, DownloadsOnceForCallersThatRace) {
  std::vector<std::jthread> callers(6);
  for (auto& caller : callers)
    caller = std::jthread([&] { EXPECT_EQ(content_of(fetch()), weights_); });
  callers.clear();
  EXPECT_THAT(downloads(), ElementsAre(""));
}

TEST_F(Hub, WithoutLinksMovesANewBlobAndCopiesAnOldOne) {
  const fs::path linked = fetch();
  ::setenv("HF_HUB_DISABLE_SYMLINKS", "1", 1);
  hub_.change([](auto& hub) { hub.commit = std::string(40, 'b'); });
  EXPECT_FALSE(fs::is_symlink(fetch()));
  EXPECT_EQ(content_of(fetch()), weights_);
  EXPECT_EQ(content_of(linked), weights_);

  fs::remove_all(model_);
  EXPECT_EQ(content_of(fetch()), weights_);
  EXPECT_TRUE(fs::is_empty(model_ / "blobs"));
  EXPECT_EQ(downloads().size(), 2);
}

TEST_F(Hub, AsksNothingWhenOffline) {
  ::setenv("HF_HUB_OFFLINE", "True", 1);
  EXPECT_THAT(fetch, fails_with("HF_HUB_OFFLINE is set"));
  ::setenv("HF_HUB_OFFLINE", "0", 1);
  const fs::path path = fetch();
  hub_.take_requests();
  ::setenv("HF_HUB_OFFLINE", "1", 1);
  EXPECT_EQ(fetch(), path);
  EXPECT_THAT(hub_.take_requests(), IsEmpty());
}

TEST_F(Hub, FallsBackOnTheLastWholeCopy) {
  const fs::path path = fetch();
  serve({{"model.onnx", weights_ + "new"}});
  hub_.change([](auto& hub) { hub.commit = std::string(40, 'b'), hub.cut = 10; });
  EXPECT_THAT(fetch, fails_with("the download stopped"));
  hub_.change([](auto& hub) { hub.status = 503; });
  EXPECT_EQ(fetch(), path);
  hub_.stop();
  EXPECT_EQ(fetch(), path);
  EXPECT_THAT([] { fetch_from_hub("hf:owner/other"); }, fails_with("cannot be reached"));
}

TEST_F(Hub, UsesAReadOnlyCacheAsItIs) {
  const fs::path path = fetch();
  hub_.change([](auto& hub) { hub.commit = std::string(40, 'b'); });
  constexpr auto kReadOnly = fs::perms(0555);
  const fs::path folders[] = {home_.path(), home_ / "hub", home_ / "hub/.locks", model_};
  for (const fs::path& folder : folders) fs::permissions(folder, kReadOnly);
  const uid_t user = ::geteuid();
  constexpr uid_t kNobody = 65534;
  ASSERT_EQ(::seteuid(user == 0 ? kNobody : user), 0) << "root may write anywhere";

  EXPECT_NO_THROW(EXPECT_EQ(fetch(), path));
  EXPECT_THAT([] { fetch_from_hub("hf:owner/name@v2"); }, fails_with("the cache is read-only"));

  ASSERT_EQ(::seteuid(user), 0);
  for (const fs::path& folder : folders) fs::permissions(folder, fs::perms::owner_all);
}

TEST_F(Hub, UsesTheCacheWhenRefusedButNotForARevisionThatIsGone) {
  const fs::path path = fetch();
  fs::copy_file(model_ / "refs/main", model_ / "refs/gone");
  EXPECT_THAT([] { fetch_from_hub("hf:owner/name@gone"); }, fails_with("no such revision"));
  for (const int status : {401, 403}) {
    hub_.change([&](auto& hub) { hub.status = status; });
    EXPECT_EQ(fetch(), path);
  }
}

TEST_F(Hub, SendsTheTokenToTheHubAlone) {
  home_.write("token", "stored\n");
  fetch();
  for (const auto& request : hub_.take_requests()) {
    EXPECT_EQ(request.authorization, request.to_storage ? "" : "Bearer stored") << request.path;
  }
  ::setenv("HF_TOKEN", "given", 1);
  EXPECT_EQ(hub::token(), "given");
  ::setenv("HF_TOKEN", "a\r\nHeader: b", 1);
  EXPECT_THAT(fetch, fails_with("line breaks"));
  ::setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", 1);
  EXPECT_EQ(hub::token(), "");
}

TEST_F(Hub, FollowsAbsoluteRedirectsWithTheTokenForItsOwnOriginAlone) {
  ::setenv("HF_TOKEN", "given", 1);
  serve({{"model.onnx", "1"}, {"config.json", "{}"}});
  for (const std::string& origin : {hub_.url(), hub_.storage_url()}) {
    fs::remove_all(model_);
    hub_.change([&](auto& hub) { hub.origin = origin; });
    fetch();
    EXPECT_EQ(content_of(snapshot_ / "config.json"), "{}");
    for (const auto& request : hub_.take_requests()) {
      EXPECT_EQ(request.authorization, request.to_storage ? "" : "Bearer given") << request.path;
    }
  }
}

TEST_F(Hub, FindsTheCacheByTheUsualVariables) {
  ::setenv("HF_HUB_CACHE", (home_ / "模型 é").c_str(), 1);
  EXPECT_THAT(fetch().string(), testing::StartsWith(home_ / "模型 é/models--owner--name/"));
  ::unsetenv("HF_HUB_CACHE");
  ::unsetenv("HF_HOME");
  ::setenv("XDG_CACHE_HOME", (home_ / "xdg").c_str(), 1);
  EXPECT_EQ(hub::cache(), home_ / "xdg/huggingface/hub");
}

TEST_F(Hub, SaysWhatIsWrong) {
  const auto fetching = [](const char* source) { return [=] { fetch_from_hub(source); }; };
  for (const char* source :
       {"hf:", "hf:name", "hf:../name", "hf:a/b?c", "hf:a/b@", "hf:a/b/../c"}) {
    EXPECT_THAT(fetching(source), fails_with("is named hf:OWNER/NAME")) << source;
  }
  EXPECT_THAT(fetching("hf:owner/other"), fails_with("does not exist, or is private"));
  EXPECT_THAT(fetching("hf:owner/name@v9"), fails_with("no such revision"));
  EXPECT_THAT(fetching("hf:owner/name/b.onnx"), fails_with("has no file b.onnx"));
  serve({{"a.onnx", "1"}, {"b.onnx", "2"}});
  EXPECT_THAT(fetch, fails_with("one of: a.onnx, b.onnx"));
  serve({{"config.json", R"({"model_type": "dab-detr"})"}, {"model.safetensors", "1"}});
  EXPECT_THAT(fetch, fails_with("is a 'dab-detr' model"));
  EXPECT_THAT(downloads(), IsEmpty());
  hub_.change([](auto& hub) { hub.commit = "../../elsewhere"; });
  EXPECT_THAT(fetch, fails_with("is not a commit"));
}

}  // namespace
}  // namespace besra::test
