capacity: 100_000      # items
batch_size: 256
warmup: 1000           # items before learning starts
samples_per_insert: 16 # held by making the faster side wait; null lets both run freely
alpha: 0.6             # items are drawn in proportion to priority^alpha
beta: 0.4              # and weighted by (size * probability)^-beta
beta_updates: null     # over which beta rises to 1
prefetch: 2            # batches drawn ahead on a thread; 0 draws and prepares on the learner's
