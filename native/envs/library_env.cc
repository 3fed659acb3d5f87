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
  const auto suits_type = [&](double bound) {
    const bool fits = array.type == HUCC_BYTES ? bound >= 0 && bound <= 255 : std::abs(bound) < 1e9;
    return array.type == HUCC_FLOATS || (fits && bound == std::floor(bound));
  };
  Require(array.low < array.high && suits_type(array.low) && suits_type(array.high),
          "gives " + what +
              " bounds that are invalid: low must be below high, and both must be valid values of "
              "its type");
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
  Require(env_->version >= 1, "sets no version. Set version to HUCC_ENV_VERSION");
  Require(env_->version <= HUCC_ENV_VERSION, "is for a newer hucc_env.h. Upgrade hucc");
  Require(env_->begin && env_->step && env_->observe, "lacks begin, step or observe");
  Require(env_->state_bytes >= 1 && env_->state_bytes <= 1 << 30,
          "needs state_bytes from 1 to 2^30");
  Require(env_->max_episode_steps >= 0, "has a negative max_episode_steps");
  Require(env_->observations && env_->observation_count >= 1 && env_->observation_count <= 256,
          "needs from 1 to 256 observations");
  Require(env_->settings || env_->setting_count == 0,
          "has a nonzero setting_count, but settings is null");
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
  Require(env_->action.type != HUCC_BYTES, "needs an action of type HUCC_FLOATS or HUCC_CHOICES");
  const Spec spec = ObservationSpec();
  for (std::size_t f = 0; f < spec.size(); ++f) {
    Require(Find(spec, spec[f].name) == f, "has two observations with the same name");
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
      api_(library_->env()),
      settings_(std::move(settings)),
      context_{
          {settings_.data(),
           [](hucc_context* context) { return static_cast<Context*>(context)->rng->Uniform(); }},
          &rng_},
      arrays_(api_.observation_count) {
  Require(settings_.size() == api_.setting_count,
          "there must be one value for each of the library's settings");
  const Spec& fields = buffers()->observation.spec();
  if (const auto mask = Find(fields, "obs.action_mask"); mask && api_.action.type == HUCC_CHOICES) {
    const auto choices = static_cast<std::size_t>(api_.action.high - api_.action.low) + 1;
    if (fields[*mask].elements() == choices * buffers()->action.spec()[0].elements()) mask_ = mask;
  }
  Reset(0);  // so that the library never steps or observes a state that it has not initialized
}

// Zeroes the state first, so that the result depends only on the seed and not on earlier episodes.
void LibraryEnv::Reset(std::uint64_t seed) {
  std::memset(state_.At(0), 0, size() * api_.state_bytes);
  EpisodicEnv::Reset(seed);
}

void LibraryEnv::Step() {
  const Batch& action = buffers()->action;
  if (api_.action.type == HUCC_CHOICES) {
    const auto [min_action, max_action] = std::ranges::minmax(
        std::span(actions<std::int64_t>(), size() * action.spec()[0].elements()));
    Require(static_cast<double>(min_action) >= api_.action.low &&
                static_cast<double>(max_action) <= api_.action.high,
            "an action is outside the env's choices");
    if (mask_) CheckMask();
  }
  StepAll(*this, [&](std::size_t env) {
    const hucc_outcome outcome = api_.step(state_.At(0, env), action.At(0, env), &context_);
    return Result{outcome.reward, outcome.terminated != 0};
  });
}

void LibraryEnv::CheckMask() const {
  const Batch& observation = buffers()->observation;
  const std::size_t elements = buffers()->action.spec()[0].elements();
  const std::size_t entry_bytes = observation.spec()[*mask_].dtype.bytes;
  const std::size_t element_bytes = observation.row_bytes(*mask_) / elements;
  const auto allows = [](const std::byte* entries, std::size_t bytes) {
    return std::any_of(entries, entries + bytes, [](std::byte b) { return b != std::byte{0}; });
  };
  for (std::size_t i = 0; i < size() * elements; ++i) {
    const std::byte* entries = observation.At(*mask_) + i * element_bytes;
    const auto choice = static_cast<std::size_t>(actions<std::int64_t>()[i] -
                                                 static_cast<std::int64_t>(api_.action.low));
    if (allows(entries + choice * entry_bytes, entry_bytes)) continue;
    throw std::invalid_argument(
        allows(entries, element_bytes)
            ? "the agent chose an action that the env's action mask forbids. Make its act and "
              "greedy obey observation['action_mask']"
            : "the env's action mask allows no action, although the episode has not ended. Allow "
              "at least one value of each element, such as a pass, or end the episode");
  }
}

void LibraryEnv::Observe(std::size_t env, Batch& target) const {
  for (std::size_t f = 0; f < arrays_.size(); ++f) arrays_[f] = target.At(f, env);
  api_.observe(state_.At(0, env), arrays_.data(), &context_);
}

std::string LibraryEnv::FindOverrun(std::size_t steps) {
  constexpr std::size_t kGuard = 4096;
  constexpr std::byte kCanary{0xa5};
  const Spec spec = Join(library_->ObservationSpec(), {state_.spec()[0]});
  Spec padded;
  for (const Field& field : spec) {
    padded.push_back(FieldOf<std::uint8_t>(field.name, {field.bytes() + kGuard}));
  }
  Batch memory(padded, 1);
  for (std::size_t f = 0; f < spec.size(); ++f)
    std::fill_n(memory.At(f) + spec[f].bytes(), kGuard, kCanary);
  const std::vector<void*> arrays(memory.columns().begin(), memory.columns().end());
  void* const state = arrays.back();
  bool ended = true;
  for (std::size_t step = 0; step < steps; ++step) {
    if (ended) api_.begin(state, &context_);
    api_.observe(state, arrays.data(), &context_);
    ended = api_.step(state, buffers()->action.At(0, step % size()), &context_).terminated;
    ended |= api_.max_episode_steps > 0 && (step + 1) % api_.max_episode_steps == 0;
  }
  for (std::size_t f = 0; f < spec.size(); ++f) {
    const std::byte* guard = memory.At(f) + spec[f].bytes();
    if (std::count(guard, guard + kGuard, kCanary) != kGuard) return spec[f].name;
  }
  return "";
}

Batch LibraryEnv::Draw() const {
  if (!api_.draw) return Batch({FieldOf<std::uint8_t>("pixels")}, 0);
  Batch picture({FieldOf<std::uint8_t>("pixels", {api_.height, api_.width, 3})}, 1);
  std::memset(picture.At(0), 255, picture.row_bytes(0));
  api_.draw(state_.At(0), reinterpret_cast<std::uint8_t*>(picture.At(0)), &context_);
  return picture;
}

}  // namespace hucc
