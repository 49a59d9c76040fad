#pragma once

// The messages of the KServe v2 protocol, with its binary tensor extension.

#include "besra/frame.hpp"
#include "besra/model_info.hpp"
#include "http/module.hpp"

namespace besra::serve {

/// Every model has this one version.
constexpr std::string_view kModelVersion = "1";

http::Response server_metadata();
http::Response model_metadata(const std::string& name, const ModelInfo& info);

struct InferRequest {
  struct Output {
    std::size_t index;
    bool is_binary;
  };

  std::optional<std::string> id;
  std::vector<Input> inputs;  ///< In the model's order.
  std::vector<Output> outputs;
};

InferRequest read_infer_request(const http::Request& request, std::string_view body,
                                const ModelInfo& info);
http::Response infer_response(const std::string& name, const ModelInfo& info,
                              const InferRequest& request, const std::vector<Tensor>& outputs);

}  // namespace besra::serve
