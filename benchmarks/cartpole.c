/* CartPole written against hucc_env.h, to compare its speed with the built-in CartPole. */
#include <hucc_env.h>
#include <math.h>

enum { X, SPEED, ANGLE, SPIN, SIZE };

static void begin(void* state, hucc_context* context) {
  for (int i = 0; i < SIZE; ++i) ((double*)state)[i] = 0.1 * context->uniform(context) - 0.05;
}

static hucc_outcome step(void* state, const void* action, hucc_context* context) {
  (void)context;
  double* s = state;
  const double force = 20.0 * (double)*(const int64_t*)action - 10;
  const double sine = sin(s[ANGLE]), cosine = cos(s[ANGLE]);
  const double push = (force + 0.05 * s[SPIN] * s[SPIN] * sine) / 1.1;
  const double turn =
      (9.8 * sine - cosine * push) / (0.5 * (4.0 / 3 - 0.1 * cosine * cosine / 1.1));
  s[X] += 0.02 * s[SPEED];
  s[SPEED] += 0.02 * (push - 0.05 * turn * cosine / 1.1);
  s[ANGLE] += 0.02 * s[SPIN];
  s[SPIN] += 0.02 * turn;
  return (hucc_outcome){1, fabs(s[X]) > 2.4 || fabs(s[ANGLE]) > 0.20943951};
}

static void observe(const void* state, void* const* arrays, const hucc_context* context) {
  (void)context;
  for (int i = 0; i < SIZE; ++i) ((float*)arrays[0])[i] = (float)((const double*)state)[i];
}

const hucc_env* hucc_describe_env(void) {
  static const hucc_array observation = {"obs", HUCC_FLOATS, {SIZE}, -INFINITY, INFINITY};
  static const hucc_env env = {
      .version = HUCC_ENV_VERSION,
      .observations = &observation,
      .observation_count = 1,
      .action = {"action", HUCC_CHOICES, {0}, 0, 1},
      .state_bytes = SIZE * sizeof(double),
      .max_episode_steps = 500,
      .begin = begin,
      .step = step,
      .observe = observe,
  };
  return &env;
}
