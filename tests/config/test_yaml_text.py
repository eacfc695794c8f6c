import pytest
from helpers import load_config_text
from hypothesis import given
from hypothesis import strategies as st

from cifar10 import InputError
from cifar10.config import Config

TOKENS = [*Config.model_fields, "steps", "transforms", "groups", "name", "Cutout", "extends", "1e3"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_are_accepted(encoding):
    assert load_config_text("# é\r\nrun:\r\n\r\n  seed: 4\r\n".encode(encoding)).run.seed == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("run:\n  seed: 1\n  seed: 2", "line 3: seed is set twice"),
        ("run: {seed: 1}\nrun.seed: 2", "run.seed is set twice"),
        ("extends: custom.yaml", "extends itself"),
        ("- 1", "key: value"),
        ("run:\n\tseed: 1", "spaces"),
        ("a: !!python/object/apply:os.mkdir [x]", "constructor"),
        ("a: &a [*a]", "values"),
        ("[" * 5000, "levels"),
        (
            "a: &a [1,1,1,1,1,1,1,1,1,1]\nb: &b [" + "*a," * 99 + "]\nc: [" + "*b," * 99 + "]",
            "values",
        ),
        (b"\x80", "UTF-8"),
        (f"a: &a {'x' * 900_000}\nb: [{'*a,' * 9000}]", "characters"),
    ],
    ids=range(11),
)
def test_invalid_config_file_is_rejected(text, message):
    with pytest.raises(InputError, match=f"custom.yaml.*{message}"):
        load_config_text(text)


@given(st.lists(st.sampled_from([*TOKENS, *"[]{},.-&*'", ": ", "\n", "\n  ", "0"])).map("".join))
def test_arbitrary_text_yields_config_or_input_error(text):
    try:
        assert isinstance(load_config_text(text), Config)
    except InputError as error:
        assert str(error)
