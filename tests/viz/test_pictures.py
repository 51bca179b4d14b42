import pytest


def test_the_script_for_the_readme_writes_a_film(tmp_path):
    for module in ("ale_py", "matplotlib", "imageio_ffmpeg"):
        pytest.importorskip(module)
    from PIL import Image

    from benchmarks import pictures

    pictures.main(["--quick", "--out", str(tmp_path / "hero.gif")])
    with Image.open(tmp_path / "hero.gif") as gif:
        assert (gif.n_frames, gif.size, gif.info["duration"]) == (5, (880, 396), 50)
