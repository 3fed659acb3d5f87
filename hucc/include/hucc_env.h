/* An environment of your own for hucc, in C or in any language that can export a C function.
 *
 * You write the rules for one env. hucc runs many of them on its actor threads, and adds the
 * resets, the time limit and the checkpoints. Check yours with `hucc check`.
 *
 * Keep all that changes in the state, as plain data without pointers, and take all randomness from
 * the context. Then any number of threads may call you at once, and a run resumes to the bit.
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

enum {
  HUCC_FLOATS = 1,  /* float, from low to high, which may be infinite */
  HUCC_BYTES = 2,   /* uint8_t, from low to high; up to 255, they are pixels */
  HUCC_CHOICES = 3, /* int64_t, each a category from low to high */
};

typedef struct {
  const char* name; /* its key, if the observation has several arrays */
  int32_t type;
  uint32_t shape[4]; /* ends at the first 0, so {0} is a single number */
  double low, high;
} hucc_array;

typedef struct {
  const char* name; /* under env.args */
  double value;     /* its default */
} hucc_setting;

typedef struct hucc_context {
  const double* settings;                         /* in the order that the env lists them */
  double (*uniform)(struct hucc_context* itself); /* a random number in [0, 1) */
} hucc_context;

typedef struct {
  float reward;
  int32_t terminated;
} hucc_outcome;

typedef struct {
  uint32_t version; /* HUCC_ENV_VERSION */

  const hucc_array* observations;
  size_t observation_count;
  hucc_array action;
  const hucc_setting* settings;
  size_t setting_count;
  size_t state_bytes;        /* the size of a type that is aligned to at most 64 bytes */
  int32_t max_episode_steps; /* 0 is no limit */

  /* Starts an episode. The state is zeros at first, and later what the last episode left. */
  void (*begin)(void* state, hucc_context* context);
  /* Choices are within their bounds. Floats may not be. */
  hucc_outcome (*step)(void* state, const void* action, hucc_context* context);
  /* Writes every element of every array. */
  void (*observe)(const void* state, void* const* arrays, const hucc_context* context);

  /* Optional, for videos: paints [height, width, 3] bytes of RGB, which start white. */
  void (*draw)(const void* state, uint8_t* pixels, const hucc_context* context);
  uint32_t height, width;
} hucc_env;

/* The one function to export. What it points to must live as long as the library does. */
__attribute__((visibility("default"))) const hucc_env* hucc_describe_env(void);

#ifdef __cplusplus
}
#endif

#endif /* HUCC_ENV_H */
