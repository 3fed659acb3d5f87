/* The mountain car task (Moore, 1990). The car is too weak to climb the hill ahead, so it must
 * first gain momentum by reversing up the hill behind it. With the default settings, this env is
 * identical to Gymnasium's MountainCar-v0. Build it with:
 *
 *   cc -O2 -shared -fPIC -I"$(hucc check --include)" mountain_car.c -o mountain_car.so -lm
 */
#include <hucc_env.h>
#include <math.h>
#include <string.h>

typedef struct {
  double position, velocity;
} Car;

enum { FORCE, GOAL };
static const hucc_setting settings[] = {{"force", 0.001}, {"goal", 0.5}};
static const double kLeft = -1.2, kRight = 0.6, kFastest = 0.07, kGravity = 0.0025;
enum { HEIGHT = 180, WIDTH = 360 };

static double clamp(double x, double low, double high) {
  return x < low ? low : x > high ? high : x;
}

static void begin(void* state, hucc_context* context) {
  *(Car*)state = (Car){-0.6 + 0.2 * context->uniform(context), 0};
}

static hucc_outcome step(void* state, const void* action, hucc_context* context) {
  Car* car = state;
  const double push = (double)(*(const int64_t*)action - 1) * context->settings[FORCE];
  const double pull = -kGravity * cos(3 * car->position);
  car->velocity = clamp(car->velocity + (push + pull), -kFastest, kFastest);
  car->position = clamp(car->position + car->velocity, kLeft, kRight);
  if (car->position == kLeft && car->velocity < 0) car->velocity = 0;
  return (hucc_outcome){-1, car->position >= context->settings[GOAL] && car->velocity >= 0};
}

static void observe(const void* state, void* const* arrays, const hucc_context* context) {
  (void)context;
  const Car* car = state;
  float* seen = arrays[0];
  seen[0] = (float)car->position;
  seen[1] = (float)car->velocity;
}

static void draw(const void* state, uint8_t* pixels, const hucc_context* context) {
  (void)context;
  for (int column = 0; column < WIDTH; ++column) {
    const double x = kLeft + (kRight - kLeft) * column / WIDTH;
    const int ground = (int)(HEIGHT * (0.55 - 0.4 * sin(3 * x)));
    const int is_car = fabs(x - ((const Car*)state)->position) < 0.04;
    for (int row = ground - 14 * is_car; row < HEIGHT; ++row) {
      memcpy(pixels + 3 * (row * WIDTH + column), row < ground ? "\xee\x77\x33" : "\x99\x99\x99",
             3);
    }
  }
}

const hucc_env* hucc_describe_env(void) {
  static const hucc_array observation = {"obs", HUCC_FLOATS, {2}, -1.2, 0.6};
  static const hucc_env env = {
      .version = HUCC_ENV_VERSION,
      .observations = &observation,
      .observation_count = 1,
      .action = {"action", HUCC_CHOICES, {0}, 0, 2},
      .settings = settings,
      .setting_count = sizeof settings / sizeof *settings,
      .state_bytes = sizeof(Car),
      .max_episode_steps = 200,
      .begin = begin,
      .step = step,
      .observe = observe,
      .draw = draw,
      .height = HEIGHT,
      .width = WIDTH,
  };
  return &env;
}
