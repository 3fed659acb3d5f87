#pragma once

#include <optional>

#include "envs/episodic_env.h"
#include "hucc_env.h"

namespace hucc {

// A user's shared library that implements hucc_env.h. Loading the library runs its code.
// Threads: immutable, and therefore thread-safe.
class EnvLibrary {
 public:
  // Loads and validates the library. Throws std::invalid_argument if it cannot be loaded or its
  // description is invalid. The message is a sentence without a subject, and the caller prepends
  // the file's name.
  explicit EnvLibrary(const std::string& path);

  const hucc_env& env() const { return *env_; }
  std::span<const hucc_array> observations() const {
    return {env_->observations, env_->observation_count};
  }
  std::span<const hucc_setting> settings() const { return {env_->settings, env_->setting_count}; }

  // Returns the observation's fields: "obs" if there is one array, and otherwise "obs.NAME" for
  // each.
  Spec ObservationSpec() const;
  static Field ToField(std::string name, const hucc_array& array);

 private:
  std::unique_ptr<void, int (*)(void*)> handle_;
  const hucc_env* env_ = nullptr;
};

// A vector env that runs the env of an EnvLibrary.
class LibraryEnv final : public EpisodicEnv {
 public:
  // `settings` has one value for each of the library's settings, in order, or else this throws
  // std::invalid_argument. A `max_episode_steps` of 0 means no time limit.
  LibraryEnv(std::size_t size, std::shared_ptr<const EnvLibrary> library,
             std::vector<double> settings, std::int32_t max_episode_steps);

  void Reset(std::uint64_t seed) override;
  void Step() override;
  void ResetEnv(std::size_t env) override { api_.begin(state_.At(0, env), &context_); }
  void Observe(std::size_t env, Batch& target) const override;
  // Renders env 0 as one row of "pixels", [height, width, 3]. The result has no rows if the library
  // has no draw function.
  Batch Draw() const;
  // Checks for buffer overruns by running one env for `steps` steps, with guard bytes after each
  // buffer. Returns the name of a buffer that the library overran, or an empty string.
  std::string FindOverrun(std::size_t steps);

 private:
  struct Context : hucc_context {
    Rng* rng;
  };

  // Throws std::invalid_argument if the observation's mask forbids an env's action.
  void CheckMask() const;

  const std::shared_ptr<const EnvLibrary> library_;
  const hucc_env api_;
  const std::vector<double> settings_;
  Context context_;
  std::optional<std::size_t> mask_;  // the observation's field with an entry for each choice
  mutable std::vector<void*> arrays_;
};

}  // namespace hucc
