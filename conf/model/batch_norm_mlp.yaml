# BatchNorm on the input, and before each ReLU. With SAC or TD3, also set agent.joint_batch=true.
kind: batch_norm_mlp
hidden: [256, 256, 256, 256]
unit_weights: true  # scales each unit's incoming weights to length 1 after each step
