"""A real model needs the `models` extra, and the error says so."""

from support import python

WITHOUT_THE_EXTRA = """
import sys
sys.modules["pydantic_ai"] = None
import perdure
from perdure import loop
try:
    loop.run(".", model="anthropic:any")
except perdure.MissingExtra as error:
    print(error)
"""


def test_a_model_without_its_extra_names_the_install_command(home):
    (home / "task.toml").write_text('goal = "Write a.txt"\ndone = ["file a.txt"]\n')
    assert 'pip install ".[models]"' in python(WITHOUT_THE_EXTRA, home).out
