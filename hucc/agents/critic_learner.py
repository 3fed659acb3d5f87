"""What the learners of SAC and TD3 share. N is the number of critics, and B the batch size."""

import functools
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from hucc.agents.augmenting import AugmentingLearner
from hucc.agents.learner import MIN_PRIORITY
from hucc.agents.learner_context import Shown
from hucc.agents.parts.reward_scale import return_deviation
from hucc.agents.parts.shared_encoder import EncoderUpdate
from hucc.agents.parts.target_network import TargetNetwork
from hucc.agents.parts.value_heads import ScalarHead
from hucc.agents.sac.agent import Sac
from hucc.agents.sac.config import ActorCriticConfig
from hucc.agents.td3.agent import Td3
from hucc.core.devices import device_of
from hucc.core.errors import ConfigError
from hucc.core.tensors import Tensors
from hucc.models.batch_norm_mlp import BatchNormMlp
from hucc.models.copying import in_mode
from hucc.models.optimizers import frozen_parameters, minimize_mean
from hucc.models.originals import has_original_methods

AgentT = TypeVar("AgentT", bound=Sac | Td3)
ConfigT = TypeVar("ConfigT", bound=ActorCriticConfig)
_ENCODER_TRAINERS = {"critics": ["q"], "policy": ["pi"], "both": ["q", "pi"], "none": []}


class CriticLearner(AugmentingLearner[AgentT, ConfigT]):
    """Trains critics of continuous actions, which have Polyak-averaged targets.

    Actions are flat, and in [-1, 1]. A prediction is [N, B] for scalar critics. For the others it
    is [N, B, atoms], and holds logits or quantiles.

    Attributes:
        critics: The critics, as one module.
        target_critics: Their slow copy, which takes no gradients.
        target_encoder: The slow copy of the encoder, if there is one.
        critic_head: Turns the critics' predictions into values, targets and losses.
        policy_action: In `policy_loss`, the policy's action, [B, size], which carries gradients.
        taken_action: In `policy_loss`, the batch's action.
    """

    policy_action = Shown[Tensor]()
    taken_action = Shown[Tensor]()

    def __init__(self, agent: AgentT, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        super().__init__(agent, model, optimizers)
        self.critics = model["q"]
        # Only the built-in steps are sure to run the targets in training mode, to give them
        # statistics of their own. Otherwise theirs follow the critics'.
        is_built_in = has_original_methods(self, "update", "fit_critics", "critic_target")
        own_buffers = self.config.joint_batch and is_built_in
        self._target = TargetNetwork(self.critics, own_buffers=own_buffers)
        self._sets_modes = self.config.joint_batch or any(
            isinstance(each, BatchNormMlp) for each in self.critics.modules()
        )
        self.target_critics = self._target.network
        if self.config.encoder_width:
            self.target_encoder = self.add_target(model["encoder"])
        self.critic_head = self.config.build_head(device_of(self.critics))
        agent.actions.prepare(device_of(self.critics))
        if self.config.scale_rewards:
            self._reward_scale = self._return_deviation

    def observation(self, data: Tensors, step: int) -> Any:
        """Returns a batch's observations at one step of its window, as the networks take them.

        With an encoder, those are its features for step 0, and its target's for step 1. The former
        train it in the steps that `encoder_loss` names, and in a `minimize` that names it.
        `agent.layout.at` gives the env's own.
        """
        if encoder := self._encoder_update():
            return encoder.features(data, step, self._hucc.shown.get("fitted"))
        return super().observation(data, step)

    def minimize(self, losses: Tensor, *names: str) -> None:
        super().minimize(losses, *names)
        if "encoder" in names and (encoder := self._encoder_update()):
            encoder.forget()
            encoder.is_due = False

    def _backward(self, loss: Tensor, names: tuple[str, ...]) -> None:
        if "encoder" in names and (encoder := self._encoder_update()):
            encoder.backward(loss)
        else:
            super()._backward(loss, names)

    def critic_batches(self, data: Tensors, weights: Tensor) -> list[tuple[Tensors, Tensor]]:
        """Splits what `update` gets into a batch and its weights for each step of the critics.

        The rows are dealt out in turn, because the replay draws them in the order of their age.
        """
        self._hucc.scratch["is_split"] = True
        count, observed = self.config.policy_delay, self.agent.layout.fields
        # An observation's first axis is its window.
        return [
            (
                {
                    k: rows[:, i::count] if k in observed else rows[i::count]
                    for k, rows in data.items()
                },
                weights[i::count],
            )
            for i in range(count)
        ]

    def merged_priorities(self, priorities: Sequence[Tensor]) -> Tensor:
        """Returns the priorities of all batches, in the order of the rows that `update` got."""
        return torch.stack([*priorities], 1).flatten() if len(priorities) > 1 else priorities[0]

    def fit_critics(self, data: Tensors, weights: Tensor) -> Tensor:
        """Takes a step with the critics on one batch, and returns its priorities, [B]."""
        if encoder := self._encoder_update():
            encoder.forget()
        with self._showing(batch=data, fitted="q"):
            q, target = self._prediction_and_target(data)
            value = self.critic_head.value(q.detach())
            loss = self._checked("critic_loss", self.critic_loss(q, target), value) * weights
        self._take_step(loss, "q")
        self.log_metric("loss", loss)
        self.log_metric("q", value)
        return (value - self.critic_head.target_value(target)).abs().sum(0).add_(MIN_PRIORITY)

    def move_targets(self) -> None:
        """Moves each target network toward its online network, by 1 - `polyak`."""
        super().move_targets()
        self._move_target(self._target)

    def critic_target(self, data: Tensors) -> Tensor:
        """Returns each item's target. It is called without gradients.

        That is [B] for scalar critics, probabilities [B, atoms] for categorical ones, and any
        number of equally likely returns, [B, returns], for quantiles.
        """
        later, reward, discount = self.observation(data, 1), data["reward"], data["discount"]
        action, bonus = self._hucc.shown.get("next_action") or self.target_action(later)
        if self.config.joint_batch:
            _, q = self.joint_predictions(self.target_critics, data, action)
        else:
            q = self.critic_predictions(self.target_critics, later, action)
        if bonus is not None:
            reward = torch.addcmul(reward, discount, bonus)
        combined = self._checked_target("combine_critics", self.combine_critics(q), len(reward))
        return self.critic_head.target(reward, discount, combined)

    @abstractmethod
    def target_action(self, observation: Any) -> tuple[Tensor, Tensor | None]:
        """Returns the action to bootstrap from, and any bonus to add to its value, [B]."""

    def combine_critics(self, q: Tensor) -> Tensor:
        """Returns one prediction from those of the N target critics: that of the lowest value."""
        return self.critic_head.lowest(q)

    def critic_loss(self, q: Tensor, target: Tensor) -> Tensor:
        """Returns the losses of a prediction, [N, B]. For scalar critics, the squared errors."""
        return self.critic_head.loss(q, target)

    def q_values(self, critics: nn.Module, observation: Any, action: Tensor) -> Tensor:
        """Returns the expected returns, [N, B], by `critics` or `target_critics`."""
        return self.critic_head.value(self._run_critics(critics, observation, action))

    def critic_predictions(self, critics: nn.Module, observation: Any, action: Tensor) -> Tensor:
        """Returns the prediction of `critics` or `target_critics`."""
        if isinstance(self.critic_head, ScalarHead):
            return self.q_values(critics, observation, action)  # which a subclass may replace
        return self._run_critics(critics, observation, action)

    def joint_predictions(
        self, critics: nn.Module, data: Tensors, next_action: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the predictions for (s, a) and for (s', a'), from one pass in training mode."""
        if self.config.encoder_width:
            observations = torch.cat([self.observation(data, 0), self.observation(data, 1)])
        else:
            layout = self.agent.layout
            observations = layout.nest({name: data[name].flatten(0, 1) for name in layout.fields})
        actions = torch.cat([self.agent.actions.to_unit(data["action"]), next_action])
        with in_mode(critics, training=True):
            now, later = self.critic_predictions(critics, observations, actions).chunk(2, 1)
        return now, later

    def _checked_input(self, observation: Any) -> Any:
        """Returns it, unless it is the env's own where the networks take an encoder's features."""
        width = self.config.encoder_width
        if width and getattr(observation, "shape", ())[1:] != (width,):
            raise ConfigError(
                f"agent.encoder_width: the policy and the critics take [batch, {width}] features. "
                f"In {type(self).__name__}, get them with self.observation(data, step)."
            )
        return observation

    def _encoder_update(self) -> EncoderUpdate | None:
        """Returns the encoder's share of the update under way, if there is an encoder."""
        if not self.config.encoder_width:
            return None
        scratch: dict[str, EncoderUpdate] = self._hucc.scratch
        if "encoder" not in scratch:
            networks = self.model["encoder"], self.target_encoder
            trainers = _ENCODER_TRAINERS[self.config.encoder_loss]
            optimizer = self.optimizers["encoder"]
            scratch["encoder"] = EncoderUpdate(*networks, optimizer, self.agent.layout, trainers)
        return scratch["encoder"]

    def _end_update(self) -> None:
        if (encoder := self._hucc.scratch.get("encoder")) and encoder.is_due:
            step = "fit_critics" if self.config.encoder_loss == "critics" else "fit_policy"
            raise ConfigError(
                f"agent.encoder_loss: {self.config.encoder_loss} trains the encoder in hucc's own "
                f"{step}, which {type(self).__name__}.update has not run. Call that, or set "
                'agent.encoder_loss=none and train it with self.minimize(loss, "encoder").'
            )
        super()._end_update()

    def _take_step(self, losses: Tensor, name: str) -> None:
        if encoder := self._encoder_update():
            encoder.minimize(losses, name, self.optimizers[name])
        else:
            minimize_mean(losses, self.optimizers[name])

    def _move_target(self, target: TargetNetwork[Any]) -> None:
        target.move_toward_online(1 - self.config.polyak)

    def _run_critics(self, critics: nn.Module, observation: Any, action: Tensor) -> Tensor:
        observation = self._checked_input(observation)
        return self.critic_head.prediction(critics({"observation": observation, "action": action}))

    def _prediction_and_target(self, data: Tensors) -> tuple[Tensor, Tensor]:
        drawn = None
        with torch.no_grad():
            if self.config.joint_batch:  # both passes must have the same next action
                with self._running_statistics(self.model["pi"]):
                    drawn = self.target_action(self.observation(data, 1))
            with self._showing(next_action=drawn):
                target = self.critic_target(data)
        self._checked_target("critic_target", target, len(data["reward"]))
        if drawn:
            return self.joint_predictions(self.critics, data, drawn[0])[0], target
        taken = self.agent.actions.to_unit(data["action"])
        return self.critic_predictions(self.critics, self.observation(data, 0), taken), target

    def _checked_target(self, method: str, target: Tensor, size: int) -> Tensor:
        return self._checked(method, target, self.critic_head.target_shape(size, target))

    def _policy_values(self, observation: Any, action: Tensor) -> Tensor:
        """Returns the values of the policy's action, [N, B]. Only that action gets gradients."""
        if self.config.encoder_width:  # or it would learn features that the critics overrate
            observation = observation.detach()
        with frozen_parameters(self.optimizers["q"]), self._running_statistics(self.critics):
            return self.q_values(self.critics, observation, action)

    def _showing_actions(self, data: Tensors, action: Tensor) -> AbstractContextManager[None]:
        taken = functools.partial(self.agent.actions.to_unit, data["action"])
        return self._showing(policy_action=action, taken_action=taken)

    def _running_statistics(self, network: nn.Module) -> AbstractContextManager[None]:
        """A batch's own statistics would hide from the policy a shift of all its actions."""
        return in_mode(network, training=False) if self._sets_modes else nullcontext()

    def _return_deviation(self) -> float:
        return return_deviation(self.agent.wrapper_statistics[-1])

    def state_dict(self) -> dict[str, Any]:
        return {"target": self._target.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._target.load_state_dict(state["target"])
