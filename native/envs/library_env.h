#pragma once

#include "envs/episodic_env.h"
#include "hucc_env.h"

namespace hucc {

// A user's shared library, which follows hucc_env.h. Loading it runs its code.
// Threads: any.
class EnvLibrary {
 public:
  // Throws std::invalid_argument, worded to follow the file's name, if it is no such library.
  explicit EnvLibrary(const std::string& path);

  const hucc_env& env() const { return *env_; }
  std::span<const hucc_array> observations() const {
    return {env_->observations, env_->observation_count};
  }
  std::span<const hucc_setting> settings() const { return {env_->settings, env_->setting_count}; }

  // One array is "obs", and each of several is "obs.NAME".
  Spec ObservationSpec() const;
  static Field ToField(std::string name, const hucc_array& array);

 private:
  std::unique_ptr<void, int (*)(void*)> handle_;
  const hucc_env* env_ = nullptr;
};

class LibraryEnv final : public EpisodicEnv {
 public:
  // With a `max_episode_steps` of 0 there is no time limit.
  LibraryEnv(std::size_t size, std::shared_ptr<const EnvLibrary> library,
             std::vector<double> settings, std::int32_t max_episode_steps);

  void Reset(std::uint64_t seed) override;
  void Step() override;
  void Begin(std::size_t env) override { rules_.begin(state_.At(0, env), &context_); }
  void Observe(std::size_t env, Batch& target) const override;
  // The first env as "pixels", which has no rows if the library cannot draw.
  Batch Draw() const;
  // Plays one env between guards. Names what the library wrote past the end of, or nothing.
  std::string FindOverrun(std::size_t steps);

 private:
  struct Context : hucc_context {
    Rng* rng;
  };

  const std::shared_ptr<const EnvLibrary> library_;
  const hucc_env rules_;
  const std::vector<double> settings_;
  Context context_;
  mutable std::vector<void*> arrays_;
};

}  // namespace hucc
