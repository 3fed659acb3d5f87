# ale-py's vector env. Needs the extra `atari`. Unless `args` says otherwise, an action repeats 4
# times, and an observation is the last 4 frames, each the maximum of two, grey and 84 x 84. A game
# starts with up to 30 no-ops, has its minimal set of actions, and is cut at 108,000 frames.
kind: atari
id: pong            # or MsPacman, or ALE/Breakout-v5
life_loss: true     # a lost life ends the episode for the learner; logs count whole games
clip_rewards: true  # the learner gets a reward's sign; logs count the score
sticky_actions: 0   # the chance that a frame repeats the last action
args: {}            # for AtariVectorEnv, such as +env.args.full_action_space=true
threads: 0          # emulator threads for each actor thread; 0 takes one a CPU
wrappers: []
eval: {}
