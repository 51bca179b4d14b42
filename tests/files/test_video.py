import ctypes.util
import sys
import tracemalloc

import gymnasium
import numpy as np
import psutil
import pytest

import fragile_plan as fp
from fragile_plan.errors import MissingExtraError
from fragile_plan.files import video
from fragile_plan.files.video import check_video_path, write_video

imageio_ffmpeg = pytest.importorskip("imageio_ffmpeg")
Image = pytest.importorskip("PIL.Image")
ImageSequence = pytest.importorskip("PIL.ImageSequence")

both_formats = pytest.mark.parametrize("suffix", ["gif", "mp4"])


def read(path):
    """Return a video's frames and its length in seconds."""
    if path.suffix.lower() == ".gif":
        with Image.open(path) as gif:
            shown = [
                (np.array(frame.convert("RGB")), frame.info["duration"])
                for frame in ImageSequence.Iterator(gif)
            ]
        frames, delays = zip(*shown, strict=True)
        assert min(delays) >= 20, "viewers slow shorter delays down"
        return np.array(frames), sum(delays) / 1000
    about, *frames = imageio_ffmpeg.read_frames(str(path))
    pixels = np.frombuffer(b"".join(frames), np.uint8)
    return pixels.reshape(-1, *about["size"][::-1], 3), about["duration"]


def fade(n_frames, height=16, width=24):
    """Yield frames that turn from blue to red, all in one array, as some renderers do."""
    frame = np.zeros((height, width, 3), np.uint8)
    for red in np.linspace(0, 255, n_frames).round():
        frame[...] = red, 40, 255 - red
        yield frame


def gap(a, b):
    return np.abs(np.asarray(a, dtype=int) - b).max()


@both_formats
@pytest.mark.parametrize("fps", [0.5, 30, 60, 125])
def test_a_video_plays_at_its_speed_from_first_frame_to_last(tmp_path, suffix, fps):
    path = tmp_path / f"fade.{suffix}"
    write_video(path, fade(90), fps)
    frames, seconds = read(path)
    assert seconds == pytest.approx(90 / fps, abs=0.025)
    assert len(frames) == (90 if suffix == "mp4" or fps <= 50 else 90 * 50 // fps)
    assert gap(frames[0], (0, 40, 255)) <= 8
    assert gap(frames[-1], (255, 40, 0)) <= (8 if suffix == "mp4" else 1)


@both_formats
@pytest.mark.parametrize("size", [(1, 1), (15, 23)])
def test_odd_sizes_are_neither_cut_nor_stretched(tmp_path, suffix, size):
    frame = np.full((*size, 3), 200, np.uint8)
    frame[8:, 12:] = 30
    write_video(tmp_path / f"odd.{suffix}", [np.asfortranarray(frame)], 10)
    (seen,), _ = read(tmp_path / f"odd.{suffix}")
    assert seen.shape[:2] == tuple(np.add(size, suffix == "mp4"))
    assert gap(seen[: size[0], : size[1]], frame) <= 12


def test_any_name_is_only_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("-y %03d: é/a%d.GIF", "-i.Mp4"):
        write_video(name, fade(3), 10)
        assert len(read(tmp_path / name)[0]) == 3
    assert len(list(tmp_path.rglob("*"))) == 3


@both_formats
def test_memory_stays_flat(tmp_path, suffix):
    seen = []

    def watched():
        for index, frame in enumerate(fade(1600, 128, 128)):
            if index in (400, 1599):
                children = psutil.Process().children()
                (encoder,) = [child for child in children if "ffmpeg" in child.name()]
                seen.append(encoder.memory_info().rss)
            yield frame

    tracemalloc.start()
    try:
        write_video(tmp_path / f"long.{suffix}", watched(), 50)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    between = 1200 * 128 * 128 * 3
    assert peak < between / 10
    assert seen[1] - seen[0] < between / 3


@both_formats
@pytest.mark.parametrize("failure", [ZeroDivisionError, KeyboardInterrupt])
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, suffix, failure):
    def failing():
        yield from fade(5)
        raise failure

    path = tmp_path / f"run.{suffix}"
    path.write_bytes(b"old")
    with pytest.raises(failure):
        write_video(path, failing(), 10)
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]
    assert not [child for child in psutil.Process().children() if "ffmpeg" in child.name()]


def test_a_failure_of_the_encoder_is_reported_in_its_words(tmp_path):
    too_wide = np.zeros((2, 70_000, 3), np.uint8)
    with pytest.raises(OSError, match=r"FFmpeg could not write the video \(status \d+\)\. \S"):
        write_video(tmp_path / "wide.mp4", [too_wide] * 20, 10)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("frames", "fps", "message"),
    [
        ([], 10, "no frames"),
        ([np.zeros((4, 4), np.uint8)], 10, r"Frame 0 has shape \(4, 4\)"),
        ([np.zeros((4, 4, 3))], 10, "float64"),
        ([np.zeros((n, 4, 3), np.uint8) for n in (4, 6)], 10, "Frame 1 .* one size"),
        ([np.zeros((4, 4, 3), np.uint8)], 0, "fps=0"),
    ],
)
def test_bad_frames_are_named(tmp_path, frames, fps, message):
    with pytest.raises(ValueError, match=message):
        write_video(tmp_path / "bad.gif", frames, fps)
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_written_is_refused_beforehand(tmp_path, monkeypatch):
    (tmp_path / "folder.gif").mkdir()
    for path, message in (
        ("run.avi", "gif or .mp4"),
        (None, "path=None"),
        ("folder.gif", "folder"),
    ):
        with pytest.raises(ValueError, match=message):
            check_video_path(path and tmp_path / path)
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[viz\]"$'):
        video.check_video_path("run.gif")


def stock_frames(stock, result):
    stock.reset(seed=result.seed)
    frames = [stock.render()]
    for action in np.repeat(result.actions, result.dts, axis=0):
        stock.step(action)
        frames.append(stock.render())
    return frames


def test_a_plan_is_drawn_as_gymnasium_draws_it(tmp_path):
    pytest.importorskip("pygame")
    result = fp.Swarm("CartPole-v1", n_walkers=8, max_steps=12, seed=0).run()
    result.render(tmp_path / "run.gif")
    frames, seconds = read(tmp_path / "run.gif")
    expected = stock_frames(gymnasium.make("CartPole-v1", render_mode="rgb_array"), result)
    assert seconds == pytest.approx(13 / 50)
    assert gap(frames, np.array(expected)) <= 2


def test_an_atari_game_is_drawn_in_real_time(tmp_path):
    gymnasium.register_envs(pytest.importorskip("ale_py"))
    result = fp.Swarm("ALE/Boxing-v5", n_walkers=2, max_steps=60, seed=0).run()
    result.render(tmp_path / "run.gif")
    frames, seconds = read(tmp_path / "run.gif")
    stock = gymnasium.make(
        "ALE/Boxing-v5", frameskip=1, repeat_action_probability=0, render_mode="rgb_array"
    )
    expected = stock_frames(stock, result)
    assert seconds == pytest.approx(len(expected) / 60, abs=0.025)
    assert gap(frames[-1], expected[-1]) <= 2


def test_mujoco_is_filmed_or_says_what_to_install(tmp_path, monkeypatch):
    pytest.importorskip("mujoco")
    if sys.platform != "linux":
        pytest.skip("Only Linux needs a renderer of its own for having no display.")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    env = fp.make_env("InvertedPendulum-v5", width=64, height=48)
    result = fp.Swarm(env, n_walkers=2, max_steps=4, seed=0).run()
    with monkeypatch.context() as bare:
        bare.setattr(ctypes.util, "find_library", lambda name: None)
        with pytest.raises(MissingExtraError, match="apt install libegl1"):
            result.render(tmp_path / "run.mp4")
    assert not list(tmp_path.iterdir())
    try:
        result.render(tmp_path / "run.mp4")
    except MissingExtraError as error:
        pytest.skip(str(error))
    frames, seconds = read(tmp_path / "run.mp4")
    assert frames.shape == (5, 48, 64, 3)
    assert seconds == pytest.approx(5 * 0.04)
    assert frames.std() > 5


class Line(fp.Environment):
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, batch_size=1, *, seed=None):
        return fp.StatesEnv(states=np.zeros((batch_size, 1)), observs=np.zeros((batch_size, 1)))

    def step(self, model_states, env_states):
        moves = model_states.actions * model_states.dt
        places = env_states.states + moves[:, None]
        return fp.StatesEnv(states=places, observs=places.copy(), rewards=moves)


class DrawnLine(Line):
    def draw(self, state):
        return np.full((4, 4, 3), 20 * state[0], np.uint8)


def test_an_environment_of_your_own_needs_only_draw(tmp_path):
    options = {"n_walkers": 32, "dt": 2, "max_steps": 4, "seed": 0}
    fp.Swarm(DrawnLine(), **options).run().render(tmp_path / "line.gif")
    assert gap(read(tmp_path / "line.gif")[0][:, 0, 0, 0], [0, 20, 40, 60, 80]) <= 1
    with pytest.raises(ValueError, match=r"Line cannot be drawn.*draw\(state\)"):
        fp.Swarm(Line(), **options).run().render(tmp_path / "none.gif")
