import numpy as np
import pytest

import hucc
from hucc.evaluation.policy import fastest_form


@pytest.fixture
def policy():
    with hucc.setup_training(hucc.compose("experiment=cartpole_apex", "device=cpu")) as setup:
        yield setup.policy


def test_the_kernels_choose_the_actions_that_torch_does(policy):
    observations = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
    fast = fastest_form(policy, len(observations))
    assert fast is not policy
    assert fast(observations).tolist() == policy(observations).tolist()


def test_a_model_with_a_hook_is_scored_in_torch(policy):
    policy.model["q"].layers[0].register_forward_hook(lambda *_: None)
    assert fastest_form(policy, 4) is policy
