"""Videos of evaluation episodes, in which each frame is captioned with its step and reward."""

import io
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hucc.config import Config
from hucc.core.errors import HuccError
from hucc.core.seeding import derive_seed
from hucc.envs.wrappers.chain import WrapperStack
from hucc.evaluation.policy import Policy
from hucc.evaluation.scoring import longest_episode

_MAX_FRAMES, _WIDTH, _CAPTION, _FRAME_MS = 200, 360, 20, 40


def record_episode(policy: Policy, config: Config, wrapping: WrapperStack) -> list[Image.Image]:
    """Plays the evaluation's first episode, and returns its frames.

    A long episode is subsampled to every second frame, every fourth frame, and so on.
    """
    frames: list[Image.Image] = []
    with closing(config.env.for_evaluation().build_for_video()) as bare:
        envs = wrapping.wrap(bare, training=False)
        observation = envs.reset(derive_seed(config.seed, "eval", 0))
        policy.reset()
        total, reward, stride = 0.0, 0.0, 1
        for step in range(longest_episode(envs, config)):
            picture = envs.render() if step % stride == 0 else None
            observation, rewards, terminated, truncated, _ = envs.step(policy(observation))
            reward, total = float(rewards[0]), total + float(rewards[0])
            caption = f"step {step + 1}   reward {reward:.3g}   return {total:.5g}"
            if picture is not None:
                frames.append(_captioned(shown := picture, caption))
            if len(frames) > _MAX_FRAMES:
                frames, stride = frames[::2], 2 * stride
            if terminated[0] or truncated[0]:
                break
    return [*frames, _captioned(shown, caption)]


def encode_gif(frames: list[Image.Image]) -> bytes:
    content = io.BytesIO()
    small = [frame.quantize(64, Image.Quantize.FASTOCTREE) for frame in frames]
    durations = [_FRAME_MS] * (len(frames) - 1) + [1000]
    small[0].save(
        content, "GIF", save_all=True, append_images=small[1:], duration=durations, loop=0
    )
    return content.getvalue()


def save_video(frames: list[Image.Image], path: Path) -> None:
    """Writes a GIF, or uses ffmpeg for any other format that the file extension names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".gif":
        path.write_bytes(encode_gif(frames))
        return
    try:
        from imageio_ffmpeg import write_frames
    except ImportError:
        raise HuccError(
            f"{path}: this format needs the extra video. Use a .gif file, or run this in hucc's "
            "folder: pip install '.[video]'"
        ) from None
    with closing(
        write_frames(str(path), frames[0].size, fps=1000 / _FRAME_MS, macro_block_size=2)
    ) as writer:
        writer.send(None)
        for frame in frames:
            writer.send(frame.tobytes())


def _captioned(picture: np.ndarray, caption: str) -> Image.Image:
    image = Image.fromarray(picture).convert("RGB")
    height = max(2, image.height * _WIDTH // image.width // 2 * 2)
    frame = Image.new("RGB", (_WIDTH, height + _CAPTION), "#222")
    frame.paste(image.resize((_WIDTH, height), Image.Resampling.BILINEAR), (0, _CAPTION))
    ImageDraw.Draw(frame).text((6, 3), caption, "white", ImageFont.load_default(12))
    return frame
