#include "formats/kaldi/kaldi.hpp"

#include "core/text.hpp"
#include "formats/kaldi/networks.hpp"

namespace besra {

Model read_kaldi(const Bytes& bytes) {
  using namespace kaldi;
  Stream stream(bytes.text());
  stream.start_object();
  if (stream.next_token() == "<TransitionModel>") stream.skip_past("</TransitionModel>");
  const std::string_view opening = stream.token();
  if (opening == "<Nnet3>")
    return {.format = "Kaldi nnet3", .network = import_nnet3(read_nnet3(stream))};
  require(opening == "<Nnet>", ErrorCode::kUnsupported,
          "is a Kaldi file that holds {} and no neural network", printable(opening.substr(0, 40)));
  require(stream.next_token() != "<NumComponents>", ErrorCode::kUnsupported,
          "is a Kaldi nnet2 model. Besra reads nnet1 and nnet3");
  try {
    return {.format = "Kaldi nnet1", .network = import_nnet1(stream)};
  } catch (const std::exception&) {
    rethrow_at(stream.place());
  }
}

}  // namespace besra
