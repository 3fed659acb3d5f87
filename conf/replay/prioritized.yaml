capacity: 100_000      # items
batch_size: 256
warmup: 1000           # items before learning starts
samples_per_insert: 16 # enforced by making the faster side wait; null lets both run freely
updates_per_step: null # the same ratio in gradient steps per env step; either key replaces the other
alpha: 0.6             # items are drawn in proportion to priority^alpha
beta: 0.4              # importance weights are (size * probability)^-beta
beta_updates: null     # updates over which beta rises to 1; null keeps it constant
prefetch: 2            # batches sampled ahead; 0 samples and prepares them on the learner's thread
dataset: null          # episodes to learn from: a file of hucc collect, or minari:ID
dataset_share: 1       # of each batch; at 1 no env is stepped for training, and a step is an update
