"""The package as users get it: built as a wheel, and without its extras."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
WITHOUT = """
import sys
class Absent:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in {absent}:
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent())
import pandas as pd, fitdoctor
table = pd.DataFrame({{"x": [n * 7 % 13 for n in range(30)], "y": [n / 3 for n in range(30)]}})
{code}
"""


def test_the_wheel_holds_every_source_file_and_template(tmp_path):
    from hatchling.builders.wheel import WheelBuilder

    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    files = [path for path in (ROOT / "src").rglob("*.*") if "__pycache__" not in path.parts]
    wanted = {path.relative_to(ROOT / "src").as_posix() for path in files}
    assert wanted <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.parametrize(
    ("absent", "code", "extra"),
    [
        (["torch"], "import fitdoctor.torch", "torch"),
        (["torch"], "fitdoctor.fit(table, 'y', device='cuda')", "torch"),
        (["distributed"], "fitdoctor.fit(table, 'y', cluster='127.0.0.1:1')", "cluster"),
        (["lightning"], "import fitdoctor.torch.lightning", "lightning"),
    ],
)
def test_a_missing_extra_is_named(absent, code, extra):
    program = WITHOUT.format(absent=absent, code=code)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert f'pip install ".[{extra}]"' in result.stderr.splitlines()[-1]
