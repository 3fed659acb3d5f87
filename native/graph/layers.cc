#include "graph/operations.h"

namespace hucc::graph {

Operation MlpForward(std::shared_ptr<const Ensemble> ensemble, const Array& x, const Array& y,
                     std::shared_ptr<Ensemble::Pass> pass) {
  Require(x.shape.size() == 2, "an MLP's input must have two axes");
  const std::size_t rows = x.shape[0];
  const float* const inputs = x.Floats(rows * ensemble->member().inputs());
  float* const outputs = y.Floats(ensemble->size() * rows * ensemble->member().outputs());
  return [=] {
    if (pass) *pass = {};  // first, so that the new pass can reuse its memory
    Ensemble::Pass done = ensemble->Forward(inputs, outputs, rows, pass != nullptr);
    if (pass) *pass = std::move(done);
  };
}

Operation MlpBackward(std::shared_ptr<const Ensemble> ensemble, std::size_t rows,
                      std::shared_ptr<const Ensemble::Pass> pass, const Array& dy, const Array* dx,
                      const std::vector<Array>& gradients) {
  const Backprop& member = ensemble->member();
  const float* const of_outputs = dy.Floats(ensemble->size() * rows * member.outputs());
  float* const of_inputs = dx ? dx->Floats(rows * member.inputs()) : nullptr;
  const std::vector<std::size_t> sizes = ensemble->ParameterSizes();
  Require(gradients.empty() || gradients.size() == sizes.size(),
          "there must be one gradient for each weight and bias");
  std::vector<float*> of_parameters;
  for (const Array& each : gradients)
    of_parameters.push_back(each.Floats(sizes[of_parameters.size()]));
  return [=] { ensemble->Backward(*pass, of_outputs, of_inputs, of_parameters); };
}

}  // namespace hucc::graph
