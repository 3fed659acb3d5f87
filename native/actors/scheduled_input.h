#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "actors/actor.h"
#include "core/function.h"

namespace hucc {

// Calls a function with one of its inputs, such as "epsilon", taken from a schedule over the run's
// steps. The schedule is that of hucc/core/schedules.py, with its points in steps.
class ScheduledInput : public Function {
 public:
  struct Schedule {
    std::string kind;  // "linear", "cosine" or "steps"
    std::vector<double> at, values;
  };

  // Throws std::invalid_argument if the function has no float32 scalar input of this name, or if
  // the schedule is malformed.
  ScheduledInput(std::shared_ptr<Function> function, const std::string& name, Schedule schedule,
                 std::shared_ptr<const Progress> progress)
      : Function(Without(function->inputs(), name), function->outputs()),
        function_(std::move(function)),
        index_(IndexOf(function_->inputs(), FieldOf<float>(name))),
        schedule_(std::move(schedule)),
        progress_(std::move(progress)) {
    const auto& [kind, at, values] = schedule_;
    Require(kind == "linear" || kind == "cosine" || kind == "steps", "no such kind of schedule");
    Require(!at.empty() && at.size() == values.size() && std::ranges::is_sorted(at),
            "a schedule needs a value for each of its points, which must be in order");
  }

  void Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) override {
    column_.assign(rows, static_cast<float>(ValueAt(static_cast<double>(progress_->steps()))));
    inputs_.assign(in.begin(), in.end());
    inputs_.insert(inputs_.begin() + static_cast<std::ptrdiff_t>(index_), AsBytes(column_.data()));
    function_->Call(inputs_, out, rows, rng);
  }

 private:
  static Spec Without(Spec spec, const std::string& name) {
    spec.erase(spec.begin() + static_cast<std::ptrdiff_t>(IndexOf(spec, FieldOf<float>(name))));
    return spec;
  }

  double ValueAt(double step) const {
    const auto& [kind, at, values] = schedule_;
    const auto next = static_cast<std::size_t>(std::ranges::upper_bound(at, step) - at.begin());
    if (next == 0) return values[0];
    if (next == at.size() || kind == "steps") return values[next - 1];
    double share = (step - at[next - 1]) / (at[next] - at[next - 1]);
    if (kind == "cosine") share = (1 - std::cos(std::numbers::pi * share)) / 2;
    return values[next - 1] + share * (values[next] - values[next - 1]);
  }

  const std::shared_ptr<Function> function_;
  const std::size_t index_;
  const Schedule schedule_;
  const std::shared_ptr<const Progress> progress_;
  std::vector<float> column_;
  std::vector<const std::byte*> inputs_;
};

}  // namespace hucc
