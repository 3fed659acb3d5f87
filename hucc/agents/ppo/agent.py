import functools

from hucc.agents.built_in import BuiltInAgent
from hucc.agents.ppo.config import PpoConfig
from hucc.agents.ppo.networks import POLICY_GAIN, VALUE_GAIN, LogStd, build_orthogonal
from hucc.agents.ppo.policy import NETWORKS, DistributionPolicy
from hucc.core.spaces import Spaces, unbounded
from hucc.models.tree import CustomSpec, JointSpec, Leaf, RecurrentSpec, SpacesTree
from hucc.replay.writers import Rollouts


class Ppo(BuiltInAgent[PpoConfig]):
    """The model has one entry, "actor_critic", whose modules share an optimiser.

    "pi" gives the distribution's parameters, and "v" the value. If they are shared, there is no
    "v", and the value is the last output of "pi". Continuous actions also have "log_std".
    """

    policy_part: DistributionPolicy

    def __init__(self, config: PpoConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.policy_part = DistributionPolicy(config, self.spaces)
        self.distribution = self.policy_part.distribution

    def model_spaces(self) -> SpacesTree:
        config, width = self.config, self.distribution.width
        policy: Leaf = self.policy_part.network
        if config.lstm_width:
            policy = RecurrentSpec(self.policy_part.network, config.lstm_width, config.lstm_layers)
        policy_head, value_head = (width, POLICY_GAIN), (1, VALUE_GAIN)
        if config.is_shared:
            modules = {"pi": self._initialized(policy, policy_head, value_head)}
        else:
            value = self._initialized(Spaces(self.spaces.observation, unbounded(1)), value_head)
            modules = {"pi": self._initialized(policy, policy_head), "v": value}
        if deviations := self.distribution.deviations:
            modules["log_std"] = CustomSpec(lambda _: LogStd(deviations, config.initial_log_std))
        return {NETWORKS: JointSpec(modules)}

    def writer(self) -> Rollouts:
        config = self.config
        return Rollouts(
            config.steps,
            config.minibatches,
            config.epochs,
            sequences=bool(config.lstm_width),
            refresh_targets=config.recompute_advantages,
        )

    def _initialized(self, spec: Leaf, *heads: tuple[int, float]) -> Leaf:
        if not self.config.orthogonal_init:
            return spec
        return CustomSpec(functools.partial(build_orthogonal, spec, heads))
