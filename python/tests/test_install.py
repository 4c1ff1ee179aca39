import subprocess
import sys

import pytest
from conftest import CHECKOUT, PROGRAMS

SOURCES = {
    "wheel": lambda: ["--no-index", *(PROGRAMS.parent / "wheels").glob("*-abi3-*.whl")],
    "git": lambda: [f"git+{CHECKOUT.as_uri()}#subdirectory=python"],
}


@pytest.mark.parametrize("source", SOURCES)
def test_it_installs_alone_and_works_in_a_clean_environment(bench, source):
    python = bench.directory / "env/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bench.directory / "env"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", python]
    subprocess.run([*pip, "install", *SOURCES[source]()], check=True, cwd=bench.directory)
    assert subprocess.check_output([*pip, "list", "--format=freeze"], text=True) == "jobset-barrier==0.1.0\n"

    program = """
        assert os.path.exists(os.path.dirname(jb.__file__) + "/py.typed")
        print(jb.wait("hello", value=jb.__file__.encode()).decode())
        """
    for seat in bench.gang(program, python=python):
        assert str(bench.directory / "env") in seat.succeeds()
