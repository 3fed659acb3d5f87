/* The interface for custom hucc environments, in C or any language that can export a C function.
 *
 * You implement a single env. hucc runs many copies of it on its actor threads, and handles resets,
 * the time limit and checkpoints. Test your env with `hucc check`.
 *
 * Keep all mutable data in the state, as plain data without pointers, and take all random numbers
 * from the context. Several threads can then safely call your functions at once, and a run resumes
 * from a checkpoint bit for bit.
 */
#ifndef HUCC_ENV_H
#define HUCC_ENV_H

#include <stddef.h>
#include <stdint.h>

/* A library that was built against one version works with every later hucc. */
#define HUCC_ENV_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

/* The element types of arrays. */
enum {
  HUCC_FLOATS = 1,  /* float in [low, high]; the bounds may be infinite */
  HUCC_BYTES = 2,   /* uint8_t in [low, high]; treated as pixels if high is 255 */
  HUCC_CHOICES = 3, /* int64_t categories in [low, high] */
};

/* Describes one array of the observation, or the action. */
typedef struct {
  const char* name;  /* the array's key, required if the observation has several arrays */
  int32_t type;      /* HUCC_FLOATS, HUCC_BYTES or HUCC_CHOICES */
  uint32_t shape[4]; /* ends at the first 0, so {0} is a scalar */
  double low, high;
} hucc_array;

/* A numeric option that users can set in the config. */
typedef struct {
  const char* name; /* the config key, under env.args */
  double value;     /* the default value */
} hucc_setting;

/* hucc passes this to each of the env's functions. */
typedef struct hucc_context {
  const double* settings;                         /* the values, ordered as hucc_env.settings */
  double (*uniform)(struct hucc_context* itself); /* returns a random number in [0, 1) */
} hucc_context;

/* The result of one step. */
typedef struct {
  float reward;
  int32_t terminated; /* nonzero if the episode has ended; hucc applies the time limit itself */
} hucc_outcome;

/* Describes an env: its observations, action, settings and functions. */
typedef struct {
  uint32_t version; /* set this to HUCC_ENV_VERSION */

  const hucc_array* observations;
  size_t observation_count;
  hucc_array action; /* of type HUCC_FLOATS or HUCC_CHOICES */
  const hucc_setting* settings;
  size_t setting_count;
  size_t state_bytes;        /* sizeof the state, whose alignment must be at most 64 bytes */
  int32_t max_episode_steps; /* 0 means no time limit */

  /* Starts an episode. The state is all zeros before the first episode. After that, it holds
   * whatever the previous episode left in it. */
  void (*begin)(void* state, hucc_context* context);
  /* Applies one action. A HUCC_CHOICES action is always within its bounds, but a HUCC_FLOATS action
   * may be outside them. */
  hucc_outcome (*step)(void* state, const void* action, hucc_context* context);
  /* Writes the observation. arrays[i] is the buffer for observations[i], and every element of every
   * array must be written. */
  void (*observe)(const void* state, void* const* arrays, const hucc_context* context);

  /* Optional, for videos. Renders the state into `pixels`, an RGB image of shape [height, width, 3]
   * that is initially white. */
  void (*draw)(const void* state, uint8_t* pixels, const hucc_context* context);
  uint32_t height, width;
} hucc_env;

/* The only function that a library must export. The description that it returns, and everything
 * that the description points to, must stay valid while the library is loaded. */
__attribute__((visibility("default"))) const hucc_env* hucc_describe_env(void);

#ifdef __cplusplus
}
#endif

#endif /* HUCC_ENV_H */
