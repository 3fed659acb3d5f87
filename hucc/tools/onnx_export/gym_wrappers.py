"""Gymnasium's wrappers are Python code inside the env, which an exported model cannot hold."""

import gymnasium

from hucc.core.errors import ConfigError, HuccError
from hucc.core.schema import load_object
from hucc.envs.config import EnvConfig

# These pass observations and actions on as they are.
_TRANSPARENT = {
    *("TimeLimit", "Autoreset", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"),
    *("ClipReward", "NormalizeReward", "TransformReward"),
    *("HumanRendering", "RecordVideo", "RenderCollection"),
}
_HUCCS_OWN = {
    "FlattenObservation": "flatten",
    "FrameStackObservation": "frame_stack",
    "NormalizeObservation": "normalize",
    "RescaleAction": "rescale_action",
    "TimeAwareObservation": "time",
}


def refuse_gym_wrappers(env: EnvConfig) -> None:
    """Raises HuccError if one of them may change what the policy sees, or what its actions do."""
    wrappers = [*env.gym_wrappers, *env.for_evaluation().gym_wrappers]
    kinds = list(dict.fromkeys(each.kind for each in wrappers if not _is_transparent(each.kind)))
    if kinds:
        own = ", ".join(_HUCCS_OWN[kind] for kind in kinds if kind in _HUCCS_OWN)
        raise HuccError(
            f"--onnx: the model would lack {', '.join(kinds)} of env.wrappers, which may change "
            "observations or actions, so nothing was written. If your program will do their work, "
            f"pass --without-gym-wrappers. Otherwise train with hucc's own wrappers"
            f"{f' ({own})' if own else ''}, which are exported."
        )


def _is_transparent(kind: str) -> bool:
    if ":" not in kind:
        return kind in _TRANSPARENT
    try:
        wrapper = load_object(kind, "env.wrappers")
    except ConfigError:
        return False
    plain = gymnasium.Wrapper, gymnasium.RewardWrapper
    return all(
        getattr(wrapper, method, None) in [getattr(base, method) for base in plain]
        for method in ("reset", "step")
    )
