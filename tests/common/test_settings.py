import pytest

from dsml_lift.common.settings import Settings, settings_from

SIZES = [field for field in Settings.model_fields if field.startswith("max_") and field != "max_nesting"]


@pytest.mark.parametrize("field", SIZES)
@pytest.mark.parametrize(
    "written",
    ["8000000", "8,000,000", "8_000_000", "8 000 000", "8000000.0", "8MB", "8M", " 8 mb ", "0.008GB", 8_000_000],
)
def test_a_size_is_read_whole(field, written):
    assert getattr(settings_from({field: written}), field) == 8_000_000


@pytest.mark.parametrize(
    "written", ["8,5MB", "80,00", "8.000", "8.000.000", "8'000", "8MB or so", "8*1024", "8e6", "8 eggs", "0", "-1", ""]
)
def test_any_other_size_is_refused_by_name(written):
    with pytest.raises(ValueError, match=r"^dsml_max_held="):
        settings_from({"max_held": written})
