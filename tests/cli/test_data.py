import json

import numpy as np
from helpers import create_image_set, create_tinted_images, run_cli, write_npz
from PIL import Image

import data_utils


def test_data_convert_info_and_show():
    write_npz("set.npz", x_test=create_tinted_images(72)[0][35:])
    run_cli("data", "convert", "set.npz", "--format", "folders", "--output", "folders")
    report = json.loads(run_cli("data", "info", "folders", "--json").stdout)
    assert report["counts"] == {"train": [24, 24, 24], "test": [13, 12, 12]}
    assert (report["official"], len(report["test_images_in_train"])) == (False, 37)
    assert "green" in run_cli("data", "info", "set.npz").stdout
    data_utils.save(create_image_set(("$\\bad{$", "猫")), "odd.npz", "npz")
    run_cli("data", "show", "odd.npz", "--grey", "--recipe", "tutorial")
    figure = np.asarray(Image.open("data.png"))
    assert figure[..., 0].std() > 10
    assert (figure[..., 0] == figure[..., 2]).all()
