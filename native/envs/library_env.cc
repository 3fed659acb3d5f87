#include "envs/library_env.h"

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

namespace hucc {
namespace {

void CheckArray(const hucc_array& array, const std::string& what) {
  Require(array.type >= HUCC_FLOATS && array.type <= HUCC_CHOICES,
          "gives " + what + " no type. Use HUCC_FLOATS, HUCC_BYTES or HUCC_CHOICES");
  const auto is_whole = [&](double bound) {
    const bool fits = array.type == HUCC_BYTES ? bound >= 0 && bound <= 255 : std::abs(bound) < 1e9;
    return array.type == HUCC_FLOATS || (fits && bound == std::floor(bound));
  };
  Require(array.low < array.high && is_whole(array.low) && is_whole(array.high),
          "gives " + what + " bounds that don't rise, or don't suit its type");
  double elements = 1;
  for (std::size_t size : EnvLibrary::ToField("", array).shape)
    elements *= static_cast<double>(size);
  Require(elements <= 1e8, "gives " + what + " more than 1e8 elements");
}

}  // namespace

EnvLibrary::EnvLibrary(const std::string& path)
    : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL), dlclose) {
  if (!handle_) throw std::invalid_argument(std::string("cannot be loaded: ") + dlerror());
  const auto describe =
      reinterpret_cast<decltype(&hucc_describe_env)>(dlsym(handle_.get(), "hucc_describe_env"));
  Require(describe && (env_ = describe()), "doesn't describe an env with hucc_describe_env");
  Require(env_->version >= 1, "sets no version. Give it HUCC_ENV_VERSION");
  Require(env_->version <= HUCC_ENV_VERSION, "is for a newer hucc_env.h. Upgrade hucc");
  Require(env_->begin && env_->step && env_->observe, "lacks begin, step or observe");
  Require(env_->state_bytes >= 1 && env_->state_bytes <= 1 << 30,
          "needs state_bytes from 1 to 2^30");
  Require(env_->max_episode_steps >= 0, "has a negative max_episode_steps");
  Require(env_->observations && env_->observation_count >= 1 && env_->observation_count <= 256,
          "needs from 1 to 256 observations");
  Require(env_->settings || env_->setting_count == 0, "counts settings that it doesn't list");
  Require(!env_->draw || (std::min(env_->height, env_->width) >= 1 &&
                          std::max(env_->height, env_->width) <= 8192),
          "needs a height and a width from 1 to 8,192 to draw");
  for (const hucc_setting& setting : settings())
    Require(setting.name, "has a setting with no name");
  for (const hucc_array& array : observations()) {
    Require(array.name || observations().size() == 1, "has an observation with no name");
    CheckArray(array, "an observation");
  }
  CheckArray(env_->action, "its action");
  Require(env_->action.type != HUCC_BYTES, "needs an action of floats or of choices");
  const Spec spec = ObservationSpec();
  for (std::size_t f = 0; f < spec.size(); ++f) {
    Require(Find(spec, spec[f].name) == f, "has two observations of one name");
  }
}

Field EnvLibrary::ToField(std::string name, const hucc_array& array) {
  const DType dtype = array.type == HUCC_FLOATS  ? kDTypeOf<float>
                      : array.type == HUCC_BYTES ? kDTypeOf<std::uint8_t>
                                                 : kDTypeOf<std::int64_t>;
  return {std::move(name), dtype, {array.shape, std::ranges::find(array.shape, 0u)}};
}

Spec EnvLibrary::ObservationSpec() const {
  Spec spec;
  for (const hucc_array& array : observations()) {
    spec.push_back(
        ToField(observations().size() > 1 ? std::string("obs.") + array.name : "obs", array));
  }
  return spec;
}

LibraryEnv::LibraryEnv(std::size_t size, std::shared_ptr<const EnvLibrary> library,
                       std::vector<double> settings, std::int32_t max_episode_steps)
    : EpisodicEnv(library->ObservationSpec(),
                  {EnvLibrary::ToField("action", library->env().action)},
                  {FieldOf<std::uint8_t>("state", {library->env().state_bytes})}, size,
                  max_episode_steps > 0 ? max_episode_steps : kNoLimit),
      library_(std::move(library)),
      rules_(library_->env()),
      settings_(std::move(settings)),
      context_{{settings_.data(),
                [](hucc_context* itself) { return static_cast<Context*>(itself)->rng->Uniform(); }},
               &rng_},
      arrays_(rules_.observation_count) {
  Require(settings_.size() == rules_.setting_count, "give a value for each setting");
  Reset(0);  // so that the library never sees a state that it did not begin
}

// From zeros, so that a seed means the same whatever came before.
void LibraryEnv::Reset(std::uint64_t seed) {
  std::memset(state_.At(0), 0, size() * rules_.state_bytes);
  EpisodicEnv::Reset(seed);
}

void LibraryEnv::Step() {
  const Batch& action = buffers()->action;
  if (rules_.action.type == HUCC_CHOICES) {
    const auto [least, most] = std::ranges::minmax(
        std::span(actions<std::int64_t>(), size() * action.spec()[0].elements()));
    Require(static_cast<double>(least) >= rules_.action.low &&
                static_cast<double>(most) <= rules_.action.high,
            "an action is outside the env's choices");
  }
  StepEach(*this, [&](std::size_t env) {
    const hucc_outcome outcome = rules_.step(state_.At(0, env), action.At(0, env), &context_);
    return Result{outcome.reward, outcome.terminated != 0};
  });
}

void LibraryEnv::Observe(std::size_t env, Batch& target) const {
  for (std::size_t f = 0; f < arrays_.size(); ++f) arrays_[f] = target.At(f, env);
  rules_.observe(state_.At(0, env), arrays_.data(), &context_);
}

std::string LibraryEnv::FindOverrun(std::size_t steps) {
  constexpr std::size_t kGuard = 4096;
  constexpr std::byte kMark{0xa5};
  const Spec spec = Join(library_->ObservationSpec(), {state_.spec()[0]});
  Spec padded;
  for (const Field& field : spec) {
    padded.push_back(FieldOf<std::uint8_t>(field.name, {field.bytes() + kGuard}));
  }
  Batch memory(padded, 1);
  for (std::size_t f = 0; f < spec.size(); ++f)
    std::fill_n(memory.At(f) + spec[f].bytes(), kGuard, kMark);
  const std::vector<void*> arrays(memory.columns().begin(), memory.columns().end());
  void* const state = arrays.back();
  bool ended = true;
  for (std::size_t step = 0; step < steps; ++step) {
    if (ended) rules_.begin(state, &context_);
    rules_.observe(state, arrays.data(), &context_);
    ended = rules_.step(state, buffers()->action.At(0, step % size()), &context_).terminated;
    ended |= rules_.max_episode_steps > 0 && (step + 1) % rules_.max_episode_steps == 0;
  }
  for (std::size_t f = 0; f < spec.size(); ++f) {
    const std::byte* guard = memory.At(f) + spec[f].bytes();
    if (std::count(guard, guard + kGuard, kMark) != kGuard) return spec[f].name;
  }
  return "";
}

Batch LibraryEnv::Draw() const {
  if (!rules_.draw) return Batch({FieldOf<std::uint8_t>("pixels")}, 0);
  Batch picture({FieldOf<std::uint8_t>("pixels", {rules_.height, rules_.width, 3})}, 1);
  std::memset(picture.At(0), 255, picture.row_bytes(0));
  rules_.draw(state_.At(0), reinterpret_cast<std::uint8_t*>(picture.At(0)), &context_);
  return picture;
}

}  // namespace hucc
