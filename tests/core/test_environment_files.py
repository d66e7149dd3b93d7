from fractions import Fraction

import pytest

from commbench import CommbenchError
from commbench.core.catalog import load_environment


def load(tmp_path, content):
    (tmp_path / "mine.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_environment(tmp_path / "mine.toml")


def test_a_file_as_windows_saves_it_equals_a_clean_one(tmp_path):
    typed = '\ufeffextends = "CDL_8×2"\r\nprofile = "cdl-c"\r\ndelay_spread_ns = 300\r\nbs_pattern = 38.901\r\n'
    environment = load(tmp_path, typed + 'ue_polarisation = "v"\r\n')
    assert environment.fingerprint == load_environment("cdl-8x2-v0").fingerprint
    assert (environment.id, environment.base, environment.standard) == ("mine", "cdl-8x2-v0", False)


@pytest.mark.parametrize("ratio", ['"1/8"', '"1 / 8"', "0.125"])
def test_a_ratio_is_a_fraction_or_a_decimal(tmp_path, ratio):
    environment = load(tmp_path, f'extends = "rayleigh-2x2"\nbandwidth_ratio = {ratio}\nimages = "CIFAR-10"')
    assert (environment.bandwidth_ratio, environment.images) == (Fraction(1, 8), "cifar10")


def test_a_folder_is_relative_to_the_file(tmp_path):
    assert load(tmp_path, 'extends = "rayleigh-2x2"\nimages = "photos"').images == str(tmp_path.resolve() / "photos")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('extends = "cdl-8x2"\ndelay_spread = 100', "Did you mean 'delay_spread_ns'"),
        ('extends = "cdl-8x2"\ndelay_spread_ns = 3e-7', "delay_spread_ns.*not seconds"),
        ('extends = "cdl-8x2"\ncarrier_ghz = 4e9', "carrier_ghz"),
        ('extends = "cdl-8x2"\nsubcarriers = 12', "delay_taps"),
        ('extends = "cdl-8x2"\nbs_rows = 256\nbs_columns = 256', "limit"),
        ('extends = "cdl-8x2"\nstandard = true', "cannot be set"),
        ('extends = "uma-32x4"\ndelay_spread_ns = 100', "delay_spread_ns applies to the model cdl"),
        ('extends = "uma-32x4"\nmodel = "cdl"', "needs a profile"),
        ('extends = "uma-32x4"\nsubbands = 12', "whole blocks"),
        ('extends = "cdl-8x2"\ntest_samples = 100_000_000', "test_samples.*10000000"),
        ('extends = "cdl-8x2"\nsubcarriers = 1_000_000', "subcarriers.*16384"),
        ('extends = "rayleigh-2x2"\nnum_tx = 1_000', "num_tx.*64"),
        ('extends = "rayleigh-2x2"\nimages = "photos"\nimage_size = [50_000, 50_000]', "image_size.*8192"),
        ('extends = "rayleigh-2x2"\nbandwidth_ratio = "1/0"', "bandwidth_ratio.*fraction"),
        ('extends = "cdl8x2"', "Did you mean 'cdl-8x2'"),
        ('extends = "mine.toml"', "extends itself"),
        ("profile = C", "not valid TOML"),
        ('profile = "C"', "extends"),
        ('extends = "cdl-8x2"'.encode("utf-16"), "UTF-8"),
        ('extends = "rayleigh-2x2"\nbandwidth_ratio = 12', "bandwidth_ratio.*uses over source values"),
        ('extends = "rayleigh-2x2"\nreceiver_error_db = -20', "receiver_error_db.*write 20"),
        ('extends = "rayleigh-2x2"\nsnr_db = [nan]', "snr_db"),
        ('extends = "rayleigh-2x2"\ntrain_images = "kodak"', "test set"),
    ],
)
def test_a_mistake_is_named(tmp_path, content, words):
    with pytest.raises(CommbenchError, match=words):
        load(tmp_path, content)


def test_another_model_or_task_keeps_only_what_still_applies(tmp_path):
    environment = load(tmp_path, 'extends = "cdl-8x2"\nmodel = "UMi"\ntask = "eigenvectors"\nsubbands = 4\nlayers = 2')
    assert (environment.model, environment.profile, environment.channel_shape) == ("umi", (), (2, 8, 624))


def get_known_keys(error):
    return set(str(error.value).partition("Known: ")[2].removesuffix(".").split(", "))


def test_unknown_setting_lists_only_settable_keys():
    with pytest.raises(CommbenchError) as error:
        load_environment("rayleigh-2x2", {"papr_db": 3})
    assert {"num_tx", "receiver_error_db", "seed"} <= get_known_keys(error)
    internal_keys = {"about", "arguments", "base", "format", "id", "overridden", "standard", "test_fingerprint"}
    assert not internal_keys & get_known_keys(error)


def test_unknown_key_in_a_file_lists_the_keys_of_a_file(tmp_path):
    with pytest.raises(CommbenchError) as error:
        load(tmp_path, 'extends = "rayleigh-2x2"\npapr_db = 3')
    assert {"num_tx", "about", "test_fingerprint"} <= get_known_keys(error)
    assert not {"arguments", "base", "id", "overridden", "standard"} & get_known_keys(error)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"train_snr_db": 10}, "train_snr_db = 10: write a list of 2 values in brackets, such as [10, 10]."),
        ({"train_snr_db": [10]}, "train_snr_db = [10]: write a list of 2 values in brackets."),
        ({"image_size": "64x64"}, "image_size = '64x64': write a list of 2 values in brackets."),
    ],
)
def test_error_for_a_pair_shows_its_syntax(settings, expected):
    with pytest.raises(CommbenchError) as error:
        load_environment("rayleigh-2x2", settings)
    assert str(error.value) == f"rayleigh-2x2: {expected}"
