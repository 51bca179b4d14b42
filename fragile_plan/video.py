"""Writing frames to a video file."""

import os
from collections.abc import Iterable

import numpy as np

from fragile_plan.errors import import_extra


def write_video(path: str | os.PathLike[str], frames: Iterable[np.ndarray], fps: float) -> None:
    """Stream ``frames``, each (height, width, 3) uint8, to a ``.gif`` or ``.mp4`` file."""
    ffmpeg = import_extra("imageio_ffmpeg", "viz", "Writing a video")
    writer = None
    for frame in frames:
        if writer is None:
            writer = ffmpeg.write_frames(os.fspath(path), frame.shape[1::-1], fps=fps)
            writer.send(None)
        writer.send(np.ascontiguousarray(frame))
    if writer is not None:
        writer.close()


def check_video_path(path: str | os.PathLike[str]) -> None:
    """Refuse a video that could not be written, before the work of making it."""
    import_extra("imageio_ffmpeg", "viz", "Writing a video")
