import pytest

from extender.errors import BadInput
from extender.settings import load_settings


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ("scheduling: {memory_check: observe}", "did you mean memoryCheck?"),
        ("scheduling: {memoryCheck: OBSERVE}", "did you mean observe?"),
        ("pools: {declared: {a: {capacityType: ondemand}}}", "did you mean on-demand?"),
        ("holdSeconds: 5", "it belongs elsewhere"),
        ("scheduling: {xyz: 1}", "at `$.scheduling`"),
    ],
)
def test_a_mistyped_setting_names_the_nearest_known_one(tmp_path, text, ending):
    (tmp_path / "settings.yaml").write_text(text)
    with pytest.raises(BadInput) as caught:
        load_settings(tmp_path / "settings.yaml")
    assert str(caught.value).endswith(ending)
