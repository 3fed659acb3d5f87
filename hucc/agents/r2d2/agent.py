from hucc.agents.built_in import BuiltInAgent
from hucc.agents.r2d2.config import R2d2Config
from hucc.agents.r2d2.policy import RecurrentEpsilonGreedy
from hucc.core.errors import ConfigError
from hucc.core.spaces import OWN_CARDS_KEY, Spaces
from hucc.models.tree import RecurrentSpec, SpacesTree
from hucc.replay.writers import Sequences, Writer

_CARD_CLASSES = 3


class R2d2(BuiltInAgent[R2d2Config]):
    """A team's players share one network, and each has its own state and epsilon.

    Attributes:
        seat: The layout of one player's observation.
    """

    policy_part: RecurrentEpsilonGreedy

    def __init__(self, config: R2d2Config, spaces: Spaces) -> None:
        self.side_channels = (OWN_CARDS_KEY,) if config.aux_weight else ()
        super().__init__(config, spaces)
        self.policy_part = RecurrentEpsilonGreedy(config, spaces)
        self.seat, self.head = self.policy_part.seat, self.policy_part.head
        self._cards = self.layout.fields.get(f"obs.{OWN_CARDS_KEY}")
        if config.aux_weight and not self._cards:
            raise ConfigError(
                f"agent.aux_weight: needs the observation key `{OWN_CARDS_KEY}`, which this env "
                "does not have. Set agent.aux_weight=0, or use env=hanabi."
            )

    def model_spaces(self) -> SpacesTree:
        config, guesses = self.config, self._cards.shape[-1] * _CARD_CLASSES if self._cards else 0
        network = self.policy_part.network
        return {"q": RecurrentSpec(network, config.lstm_width, config.lstm_layers, guesses)}

    def writer(self) -> Writer:
        config, policy = self.config, self.policy_part
        return Sequences(
            config.length,
            config.gamma,
            config.burn_in,
            config.n_step,
            config.priority_max,
            config.rescale,
            state={"hidden": policy.hidden} if config.stored_state else {},
            players=policy.players,
            apart=bool(policy.players) and not config.vdn,
        )
