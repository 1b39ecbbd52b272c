import os
import re
import subprocess
import sys

import av

from streamface import demo


def test_demo_identifies_one_head_and_writes_only_the_video(tmp_path):
    process = subprocess.run(
        [sys.executable, "-m", "streamface", "demo"],
        cwd=tmp_path,
        env=os.environ | {"STREAMFACE_MODELS": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    assert f"left head: {demo.PERSON_NAME}," in process.stdout
    assert "right head: unknown" in process.stdout
    assert re.findall(r"Tracked in (\d+) of 200", process.stdout) == ["200", "200"]
    assert "Lee Perry-Smith" in process.stderr
    assert os.listdir(tmp_path) == ["streamface-demo.mp4"]
    with av.open(str(tmp_path / "streamface-demo.mp4")) as video:
        assert sum(1 for _ in video.decode(video=0)) == 200


def test_demo_files_total_less_than_one_megabyte():
    paths = demo.CLIP_PATH, demo.ENROLMENT_CLIP_PATH, demo.GROUND_TRUTH_PATH
    assert sum(path.stat().st_size for path in paths) < 1e6
