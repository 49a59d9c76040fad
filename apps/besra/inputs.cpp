#include "inputs.hpp"

#include <algorithm>
#include <set>

#include "arguments.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "image/folder.hpp"
#include "url_stem.hpp"
#include "video/source.hpp"

namespace besra::cli {
namespace {

Input single_input(const NamedInput& given) {
  const video::Source source = video::source_at(given.location);
  Input input{given.location, source.name, video::may_be_video(given.location),
              !given.name.empty()};
  if (input.is_named) {
    input.source = input.stem = given.name;
  } else if (source.kind == video::Source::Kind::kUrl) {
    input.stem = stem_of_url(source);
  } else {
    input.stem = fs::path(given.location).stem();
    input.origin = fs::absolute(given.location).parent_path();
  }
  return input;
}

void add_folder(const NamedInput& given, const InputSearch& search, std::vector<Input>& inputs) {
  const fs::path folder = given.location;
  FolderContents contents = list_folder(folder, search.recursive);
  std::erase_if(contents.subfolders, search.is_output);
  warn_of_the_rest(folder, contents);
  std::vector<fs::path> files = std::move(contents.pictures);
  std::ranges::move(contents.videos, std::back_inserter(files));
  if (const std::size_t drawn = std::erase_if(files, search.is_output); drawn > 0) {
    log_at(LogLevel::kInfo, "{}: {} files that Besra has drawn are left out", given.location,
           drawn);
  }
  require(!files.empty(), "{}: this folder holds no pictures and no videos", given.location);
  const fs::path origin = fs::absolute(folder);
  for (const fs::path& file : files) {
    const fs::path within = given.name / file.lexically_relative(folder);
    inputs.push_back({file, given.name.empty() ? file : within, video::may_be_video(file),
                      !given.name.empty(), origin, within.parent_path(), file.stem(), true});
  }
}

/// A camera is not opened twice, and one that is down is not waited for here.
int count_streams(const Input& input, const VideoOptions& options) try {
  const bool is_file =
      input.is_video && video::source_at(input.location).kind == video::Source::Kind::kFile;
  return is_file && options.streams.empty() ? count_video_streams(input.location, options) : 1;
} catch (const Error&) {
  return 1;  // Reading it will say why.
}

}  // namespace

std::vector<Input> with_every_stream(const std::vector<Input>& inputs,
                                     const VideoOptions& options) {
  std::vector<Input> result;
  for (const Input& input : inputs) {
    const int count = count_streams(input, options);
    if (count <= 1) result.push_back(input);
    for (int stream = 0; count > 1 && stream < count; ++stream) {
      result.push_back(input);
      result.back().stream = stream;
      result.back().stem += fmt::format(".stream{}", stream);
    }
  }
  return result;
}

std::vector<Input> find_inputs(const std::vector<std::string>& words, const InputSearch& search) {
  std::vector<Input> inputs;
  std::set<std::string> names;
  for (const std::string& word : words) {
    const NamedInput given(word);
    require(given.name.empty() || names.insert(given.name).second, ErrorCode::kInvalidArgument,
            "two inputs are named '{}'", given.name);
    try {
      require(!word.empty(), ErrorCode::kIo, "an input's name is empty");
      if (std::error_code ignored; fs::is_directory(given.location, ignored)) {
        add_folder(given, search, inputs);
      } else if (fs::path(word).stem().string().ends_with("-drawn") && search.is_output(word)) {
        // As a shell's *.jpg names it in a second run.
        log_at(LogLevel::kInfo, "{}: was drawn by Besra, and is left out", word);
      } else {
        inputs.push_back(single_input(given));
      }
    } catch (const Error& error) {
      search.on_error(error.what());
    }
  }
  return inputs;
}

}  // namespace besra::cli
